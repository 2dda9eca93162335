package store

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
)

// lostOf checks that a list has every key up to count, and returns those whose bodies are damaged.
func (f *fixture) lostOf(name string, count, size int) (lost []uint64) {
	f.t.Helper()
	f.Update(func(tx *Tx) {
		for key := uint64(1); key <= uint64(count); key++ {
			e, _ := tx.Next(tx.List(name), key-1)
			if data, err := tx.Read(e.Body); e.Key == key && data == nil && errors.Is(err, ErrDamaged) {
				lost = append(lost, key)
			} else if e.Key != key || !bytes.Equal(data, bodyFor(key, size)) {
				f.t.Fatalf("got key %d (error %v), want message %d", e.Key, err, key)
			}
		}
	})
	return lost
}

func (f *fixture) damage() (found []Damage) {
	f.Update(func(tx *Tx) { found = tx.Damage() })
	return found
}

// absentBodies lists the keys whose bodies are nowhere in the segments, by plain search.
func (f *fixture) absentBodies(count, size int) (absent []uint64) {
	var all []byte
	for _, path := range f.segmentPaths() {
		all = append(all, readFile(f.t, path)...)
	}
	for key := uint64(1); key <= uint64(count); key++ {
		if !bytes.Contains(all, bodyFor(key, size)) {
			absent = append(absent, key)
		}
	}
	return absent
}

func TestAFlippedBitCostsAtMostOneBody(t *testing.T) {
	withStore(t, 256, func(t *testing.T, f *fixture) {
		for range 5 {
			f.fill(2, 20, "queue")
		}
		check(t, f.Close())
		f.removeAll("index.db")
		folder := f.contents()
		for name, whole := range folder {
			for offset := 0; offset < len(whole) && name != ballastName; offset++ {
				flipped := []byte(whole)
				flipped[offset] ^= 1 << (offset % 8)
				f.putBack(folder)
				check(t, os.WriteFile(filepath.Join(f.dir, name), flipped, 0o600))
				f.open()
				lost, found := f.lostOf("queue", 10, 20), f.damage()
				if inLog := strings.HasSuffix(name, ".log"); len(lost) > len(found) || inLog != (len(found) == 1) || inLog && found[0].Incomplete {
					t.Fatalf("%s, byte %d: lost %v, found %+v", name, offset, lost, found)
				}
				f.closeUnsaved()
			}
		}
	})
}

func TestARuinedSegmentCostsExactlyItsBodies(t *testing.T) {
	const count, size = 400, 100
	withStore(t, 4<<10, func(t *testing.T, f *fixture) {
		f.durably(func(tx *Tx) { tx.Put("early", []byte("kept")) })
		for range count / 10 {
			f.fill(10, size, "queue", "twin")
		}
		check(t, f.Close())
		folder, paths := f.contents(), f.segmentPaths()
		for kind, ruin := range map[string]func(path string) error{
			"missing": os.Remove,
			"empty":   func(path string) error { return os.Truncate(path, 0) },
			"short":   func(path string) error { return os.Truncate(path, 40) },
			"zeros":   func(path string) error { return os.WriteFile(path, make([]byte, len(readFile(t, path))), 0o600) },
		} {
			for i, path := range []string{paths[0], paths[0], paths[2], paths[2], paths[len(paths)-1], paths[len(paths)-1]} {
				f.putBack(folder)
				if check(t, ruin(path)); i%2 == 0 {
					check(t, os.WriteFile(f.indexPath(), make([]byte, 9000), 0o600))
				}
				name, want, before := fmt.Sprint(kind, i), f.absentBodies(count, size), f.contents()
				report, err := Verify(f.dir)
				if check(t, err); !slices.Equal(report.Damaged["twin"], want) || len(report.Damage) != 1 || (report.Index != nil) != (i%2 == 0) || !maps.Equal(before, f.contents()) {
					t.Fatalf("%s: Verify gave %+v, want the keys %v and no change", name, report, want)
				}
				for life := range 2 {
					f.open()
					f.fill(1, size, "later")
					f.idle()
					if lost, found := f.lostOf("queue", count, size), f.damage(); !slices.Equal(lost, want) || len(found) != 1 || found[0].Incomplete {
						t.Fatalf("%s: lost %v, want %v; found %+v", name, lost, want, found)
					}
					f.Update(func(tx *Tx) {
						if value, _ := tx.Get("early"); string(value) != "kept" || len(tx.Damaged(tx.List("twin"))) != len(want) {
							t.Fatalf("%s: the value is %q, and %d are damaged", name, value, len(tx.Damaged(tx.List("twin"))))
						}
					})
					f.expect("later", life+1, size)
					check(t, f.Close())
					f.removeAll("index.db")
				}
			}
		}
	})
}

func TestLostChangesAreReportedAsSuch(t *testing.T) {
	withStore(t, 4<<10, func(t *testing.T, f *fixture) {
		for range 40 {
			f.fill(10, 100, "queue")
		}
		check(t, f.Close())
		folder := f.contents()
		for _, pattern := range []string{"0000000001.*", "0000000003.*"} {
			f.putBack(folder)
			f.removeAll(pattern)
			f.removeAll("index.db")
			left := 400 - len(f.absentBodies(400, 100))
			f.open()
			f.Update(func(tx *Tx) {
				for _, e := range tx.Damaged(tx.List("queue")) { // its record began in the lost segment
					tx.Remove(tx.List("queue"), e.Key)
				}
				if found := tx.Damage(); !tx.Incomplete() || !found[0].Incomplete {
					t.Errorf("without %s: found %+v", pattern, found)
				}
				// A record of ten may also end there.
				if got := tx.List("queue").Len(); got > left || got < left-10 {
					t.Errorf("without %s: %d are left, of %d whose bodies are", pattern, got, left)
				}
				left = tx.List("queue").Len()
			})
			f.expect("queue", left, 100)
			check(t, f.Close())
		}
	})
}

func TestDamageFoundWhileOpenIsSetAside(t *testing.T) {
	withStore(t, 0, func(t *testing.T, f *fixture) {
		f.fill(3, 400, "queue")
		f.idle()
		f.alterByte(600)
		for range 2 {
			if lost := f.lostOf("queue", 3, 400); !slices.Equal(lost, []uint64{2}) || len(f.damage()) != 1 {
				t.Fatalf("lost %v, found %+v", lost, f.damage())
			}
			f.idle()
			f.reopen()
		}
		if _, kept := f.contents()["0000000001.log.damaged"]; !kept {
			t.Error("the damaged segment was not kept")
		}
	})
}

func TestIndexRuinedWhileOpenIsRebuilt(t *testing.T) {
	for name, from := range map[string]int64{"pages": 8192, "all": 0, "cut": -1} {
		t.Run(name, func(t *testing.T) {
			withStore(t, 0, func(t *testing.T, f *fixture) {
				f.fill(5000, 4, "queue")
				f.reopen()
				file, err := os.OpenFile(f.indexPath(), os.O_WRONLY, 0)
				if check(t, err); from < 0 {
					err = file.Truncate(0)
				} else {
					_, err = file.WriteAt(make([]byte, int64(len(readFile(t, f.indexPath())))-from), from)
				}
				check(t, errors.Join(err, file.Close()))
				f.expect("queue", 5000, 4)
				f.idle()
				check(t, f.Close())
				if report, err := Verify(f.dir); err != nil || report.Index != nil || report.Entries != 5000 || f.contents()["index.db"] == "" {
					t.Fatalf("got %+v, %v", report, err)
				}
			})
		})
	}
}

func TestFailedSyncIsMadeGoodInANewFile(t *testing.T) {
	withStore(t, 0, func(t *testing.T, f *fixture) {
		f.fill(10, 8, "queue")
		path := f.segmentPaths()[0]
		// A second name for the file, through which to drop its unsynced pages as a kernel would.
		old, synced := filepath.Join(t.TempDir(), "old"), f.log.End().Offset()
		check(t, os.Link(path, old))
		f.faults.syncFails.Store(true)
		confirmed, served := false, false
		f.Update(func(tx *Tx) {
			tx.Append(tx.List("queue"), Entry{Key: 11, Body: tx.Write(bodyFor(11, 8))})
			tx.AfterSync(func(*Tx) { confirmed = true })
			tx.AfterSyncOrStall(func(*Tx) { served = true })
		})
		synctest.Wait()
		check(t, os.Truncate(old, synced))
		f.idle()
		expectNoRoom(f)
		f.expect("queue", 11, 8)
		if health := f.Health(); confirmed || !served || !health.Full || !errors.Is(health.Failing, syscall.EIO) || health.Err != nil {
			t.Fatalf("confirmed %v, served %v, health %+v", confirmed, served, health)
		}
		f.faults.syncFails.Store(false)
		check(t, f.WaitRoom(t.Context()))
		if synctest.Wait(); !confirmed || f.Health().Failing != nil {
			t.Fatalf("confirmed %v, health %+v", confirmed, f.Health())
		}
		f.fill(1, 8, "queue")
		f.kill()
		f.open()
		f.expect("queue", 12, 8)
	})
}

func TestExportIsOneMomentWhileWorkGoesOn(t *testing.T) {
	withStore(t, 4<<10, func(t *testing.T, f *fixture) {
		for range 30 {
			f.fill(10, 100, "queue")
		}
		copied := t.TempDir()
		check(t, f.Export(t.Context(), func(name string, size int64, content io.Reader) error {
			f.durably(func(tx *Tx) { tx.Trim(tx.List("queue"), 1000) })
			f.fill(1, 100, "later")
			f.idle()
			data, err := io.ReadAll(content)
			if int64(len(data)) != size {
				t.Errorf("%s has %d bytes, not %d", name, len(data), size)
			}
			return errors.Join(err, os.WriteFile(filepath.Join(copied, name), data, 0o600))
		}))
		if f.idle(); len(f.segmentPaths()) > 3 {
			t.Errorf("%d segments stay pinned", len(f.segmentPaths()))
		}
		check(t, f.Close())
		f.dir = copied
		f.open()
		f.expect("queue", 300, 100)
		if f.expect("later", 0, 100); len(f.damage()) > 0 {
			t.Errorf("found %+v", f.damage())
		}
	})
}

func TestARemovedLastSegmentTakesNoMoreRecords(t *testing.T) {
	withStore(t, 0, func(t *testing.T, f *fixture) {
		f.removeAll("*.log")
		f.fill(1, 8, "before")
		f.idle()
		f.fill(1, 8, "after")
		f.reopen()
		f.expect("after", 1, 8)
	})
}

func TestVerifyNamesASpoiledCopy(t *testing.T) {
	withStore(t, 4<<10, func(t *testing.T, f *fixture) {
		f.fill(400, 100, "queue")
		check(t, f.Close())
		check(t, os.Truncate(filepath.Join(f.dir, "0000000002.copy"), 40))
		if report, err := Verify(f.dir); err != nil || !slices.Equal(report.Copies, []string{"0000000002.copy"}) || len(report.Damage) > 0 {
			t.Fatalf("got %+v, %v", report, err)
		}
	})
}

func TestMovesMayUseHalfTheReserve(t *testing.T) {
	withStore(t, 0, func(t *testing.T, f *fixture) {
		for _, quarters := range []int64{3, 1, 3} {
			f.faults.freeBytes.Store(f.limits.reserveBytes / 4 * quarters)
			f.fill(1, 8, "queue")
			if f.idle(); f.HasRoom() || f.HasHeadroom() != (quarters == 3) {
				t.Errorf("with %d quarters of the reserve, room is %v and headroom %v", quarters, f.HasRoom(), f.HasHeadroom())
			}
		}
	})
}
