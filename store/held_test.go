package store

import (
	"testing"
	"testing/synctest"
)

func TestWhatWaitsBehindASlowSyncCountsAsHeld(t *testing.T) {
	withStore(t, 0, func(t *testing.T, f *fixture) {
		defer f.faults.holdSyncs()()
		f.Update(func(tx *Tx) {
			tx.Put("first", nil)
			tx.AfterSync(func(*Tx) {})
		})
		synctest.Wait()
		const size = 100_000
		f.Update(func(tx *Tx) { tx.Append(tx.List("queue"), Entry{Key: 1, Body: tx.Write(make([]byte, size))}) })
		synctest.Wait()
		if written, held := f.Health().LiveBytes, f.HeldBytes(); written >= size || held < size {
			t.Errorf("%d bytes are written, and %d count as held", written, held)
		}
	})
}
