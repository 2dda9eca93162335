package store

import (
	"bytes"
	"fmt"
	"sync"
	"testing"
)

// This test has real time, real fsyncs and no bubble, so the goroutines interleave as they do in a node.
func TestConcurrentUpdatesDuringCompaction(t *testing.T) {
	const writers, messages, kept = 6, 1500, 40
	f := &fixture{t: t}
	dir, options := t.TempDir(), Options{SegmentBytes: 128 << 10}
	var err error
	f.Store, err = Open(dir, options)
	check(t, err)
	f.fill(300, 200, "slow")
	var group sync.WaitGroup
	for writer := range writers {
		group.Go(func() {
			for key := uint64(1); key <= messages && f.WaitRoom(t.Context()) == nil; key++ {
				f.Update(func(tx *Tx) {
					list := tx.List(fmt.Sprint(writer))
					tx.Append(list, Entry{Key: key, Body: tx.Write(bodyFor(key, 200))})
					if oldest, _ := tx.Next(list, 0); list.Len() > kept {
						if data, err := tx.Read(oldest.Body); err != nil || !bytes.Equal(data, bodyFor(key-kept, 200)) {
							t.Errorf("writer %d, key %d: wrong body (error %v)", writer, oldest.Key, err)
						}
						tx.Remove(list, oldest.Key)
					}
				})
			}
		})
	}
	group.Wait()
	check(t, f.Close())
	f.Store, err = Open(dir, options)
	check(t, err)
	defer func() { check(t, f.Close()) }()
	f.expect("slow", 300, 200)
	for writer := range writers {
		f.expect(fmt.Sprint(writer), kept, 200)
	}
}

func TestEndHooksFollowEveryUpdateAndCallback(t *testing.T) {
	s, err := Open(t.TempDir(), Options{})
	check(t, err)
	defer func() { check(t, s.Close()) }()
	var owed, steps string
	done := make(chan string, 1)
	s.Update(func(tx *Tx) {
		tx.OnEnd(func(*Tx) { steps, owed = steps+owed, "" })
		tx.Put("key", nil)
		owed = "update "
		tx.AfterSync(func(*Tx) { owed = "callback" })
		tx.AfterSync(func(*Tx) { done <- steps })
	})
	if got := <-done; got != "update callback" {
		t.Fatalf("the hook had seen %q", got)
	}
}
