package store

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// A lane cuts a large message into pieces, and then nothing refers to the whole.
func TestLargeBodyIsStoredOnlyIfAnEntryRefersToIt(t *testing.T) {
	withStore(t, 0, func(t *testing.T, f *fixture) {
		const size = 100 << 10
		f.durably(func(tx *Tx) {
			for key := uint64(1); key <= 20; key++ {
				want := bodyFor(key, size)
				body := tx.Write(want[:10], want[10:])
				expectBody := func() {
					if got, err := tx.Read(body); err != nil || body.Size() != size || !bytes.Equal(got, want) {
						t.Fatalf("body %d reads back wrongly (error %v)", key, err)
					}
				}
				expectBody()
				tx.Append(tx.List("small"), Entry{Key: key, Body: tx.Write(bodyFor(key, 8))})
				if key%4 == 0 {
					tx.Append(tx.List("a"), Entry{Key: key, Body: body})
					tx.Append(tx.List("b"), Entry{Key: key, Body: body})
					expectBody()
				}
			}
		})
		if written := f.logBytes.Load(); written > 5*size+2000 {
			t.Errorf("the log has %d bytes for five bodies of %d", written, size)
		}
		f.kill()
		f.open()
		f.expect("small", 20, 8)
		f.expect("a", 5, size)
		f.expect("b", 5, size)
	})
}

func TestReadersOfALargeBodyShareOneCopy(t *testing.T) {
	withStore(t, 0, func(t *testing.T, f *fixture) {
		var queues []string
		for i := range 300 {
			queues = append(queues, fmt.Sprint("queue/", i))
		}
		f.fill(3, 300<<10, queues...)
		f.reopen()
		f.idle()
		countCopies := func(copies map[*byte]bool) {
			f.Update(func(tx *Tx) {
				for _, name := range queues {
					for e, ok := tx.Next(tx.List(name), 0); ok; e, ok = tx.Next(tx.List(name), e.Key) {
						data, err := tx.Read(e.Body)
						check(t, err)
						copies[&data[0]] = true
					}
				}
			})
		}
		copies := map[*byte]bool{}
		if countCopies(copies); len(copies) != 3 {
			t.Fatalf("3 bodies were read into %d buffers", len(copies))
		}
		f.idle()
		if countCopies(copies); len(copies) != 6 {
			t.Fatal("an idle store kept large bodies in memory")
		}
	})
}

// One nack can dead-letter gigabytes, which no single record could hold.
func TestUpdateLargerThanASegmentIsSpreadOutAndStaysAtomic(t *testing.T) {
	withStore(t, 4<<10, func(t *testing.T, f *fixture) {
		f.durably(func(tx *Tx) {
			tx.Put("moved", nil)
			for key := uint64(1); key <= 30; key++ {
				tx.Append(tx.List("queue"), Entry{Key: key, Body: tx.Write(bodyFor(key, 1000))})
			}
		})
		f.rebuildIndex()
		f.expect("queue", 30, 1000)
		check(t, f.Close())
		paths := f.segmentPaths()
		if len(paths) < 4 {
			t.Fatalf("the update lies in %d segments", len(paths))
		}

		// As if the power had gone before its end was written.
		for _, path := range append(paths[2:], f.indexPath()) {
			check(t, os.Remove(path))
			f.removeAll(strings.TrimSuffix(filepath.Base(path), ".log") + ".copy")
		}
		f.open()
		f.expect("queue", 0, 0)
		f.Update(func(tx *Tx) {
			if keys := tx.Keys(""); len(keys) > 0 {
				t.Errorf("half an update left the keys %v", keys)
			}
		})
	})
}
