package store

import (
	"os"
	"slices"
	"testing"
	"time"
)

// The file was written by the first release of format 1. It must stay readable, so never regenerate it.
func TestFormat1StaysReadable(t *testing.T) {
	withStore(t, 0, func(t *testing.T, f *fixture) {
		f.closeUnsaved()
		check(t, os.WriteFile(f.segmentPaths()[0], readFile(t, "testdata/format1.segment"), 0o600))
		f.removeAll("*.copy")
		f.open()
		f.expect("a", 5, 8)
		f.expect("b", 1, 8)
		f.Update(func(tx *Tx) {
			if value, _ := tx.Get("kept"); string(value) != "value" || !slices.Equal(tx.Keys(""), []string{"kept"}) {
				t.Errorf("keys are %v, and the value is %q", tx.Keys(""), value)
			}
			if e, _ := tx.Next(tx.List("a"), 6<<16); e.Key != 8<<16 || e.Mark != 64 || e.Born != -8*time.Second {
				t.Errorf("got %+v", e)
			}
		})
	})
}
