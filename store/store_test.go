package store

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/store/internal/record"
)

func TestCallbacksShareOneSyncAndRunInOrder(t *testing.T) {
	withStore(t, 0, func(t *testing.T, f *fixture) {
		release, before := f.faults.holdSyncs(), f.faults.syncs.Load()
		var order []int
		for i := range 100 {
			f.Update(func(tx *Tx) {
				if i%2 == 0 {
					tx.Put("key", []byte{byte(i)})
				}
				tx.AfterSync(func(*Tx) { order = append(order, i) })
			})
			synctest.Wait()
		}
		if len(order) > 0 {
			t.Errorf("%d callbacks ran before the fsync ended", len(order))
		}
		release()
		synctest.Wait()
		if syncs := f.faults.syncs.Load() - before; len(order) != 100 || !slices.IsSorted(order) || syncs != 2 {
			t.Fatalf("%d fsyncs, want 2; order %v", syncs, order)
		}
	})
}

func TestUnawaitedRecordIsWrittenAtOnceAndSyncedSoon(t *testing.T) {
	withStore(t, 0, func(t *testing.T, f *fixture) {
		writes, syncs := f.faults.writes.Load(), f.faults.syncs.Load()
		f.Update(func(tx *Tx) { tx.Put("key", nil) })
		synctest.Wait()
		if f.faults.writes.Load() == writes || f.faults.syncs.Load() != syncs {
			t.Fatal("want a write and no fsync yet")
		}
		time.Sleep(lazySyncDelay)
		synctest.Wait()
		if f.faults.syncs.Load() != syncs+1 {
			t.Fatal("want one fsync by now")
		}
	})
}

func TestIdleStoreAndEmptyUpdatesDoNothing(t *testing.T) {
	withStore(t, 0, func(t *testing.T, f *fixture) {
		f.durably(func(tx *Tx) { tx.Put("key", nil) })
		f.idle()
		writes, syncs := f.faults.writes.Load(), f.faults.syncs.Load()
		f.durably(func(tx *Tx) {
			tx.Now()
			tx.Delete("absent")
			tx.Remove(tx.List("empty"), 1)
			tx.Drop(tx.List("empty"))
		})
		time.Sleep(24 * time.Hour)
		if f.faults.writes.Load() != writes || f.faults.syncs.Load() != syncs {
			t.Fatal("the disk was used")
		}
		f.Update(func(*Tx) {
			if !f.maintainerIdle {
				t.Error("the maintainer is still ticking")
			}
		})
	})
}

func TestWaitRoomBlocksWhileTooMuchIsUnsynced(t *testing.T) {
	withStore(t, 64<<10, func(t *testing.T, f *fixture) {
		release := f.faults.holdSyncs()
		f.Update(func(tx *Tx) { tx.Append(tx.List("queue"), Entry{Key: 1, Body: tx.Write(make([]byte, 40<<10))}) })
		expectNoRoom(f)
		release()
		check(t, f.WaitRoom(t.Context()))
	})
}

func expectNoRoom(f *fixture) {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), time.Minute)
	defer cancel()
	if err := f.WaitRoom(ctx); !errors.Is(err, context.DeadlineExceeded) {
		f.t.Errorf("WaitRoom = %v, want it to block", err)
	}
}

func TestFullDiskPausesAndResumes(t *testing.T) {
	withStore(t, 4<<10, func(t *testing.T, f *fixture) {
		f.fill(100, 100, "queue")
		f.faults.full.Store(true)
		confirmed := 0
		for key := uint64(101); key <= 200; key++ {
			f.Update(func(tx *Tx) {
				tx.Append(tx.List("queue"), Entry{Key: key, Body: tx.Write(bodyFor(key, 100))})
				tx.AfterSync(func(*Tx) { confirmed++ })
			})
			synctest.Wait()
		}
		expectNoRoom(f)
		f.expect("queue", 200, 100)
		if health := f.Health(); !health.Full || health.Err != nil || confirmed != 0 {
			t.Fatalf("health %+v with %d confirmed", health, confirmed)
		}
		f.faults.full.Store(false)
		check(t, f.WaitRoom(t.Context()))
		synctest.Wait()
		if f.Health().Full || confirmed != 100 {
			t.Fatalf("health %+v with %d confirmed", f.Health(), confirmed)
		}
		f.kill()
		f.open()
		f.expect("queue", 200, 100)
	})
}

func TestFullDiskStopsTheStoreBeforeMemoryRunsOut(t *testing.T) {
	for name, update := range map[string]func(tx *Tx){
		"records":   func(tx *Tx) { tx.Put("key", make([]byte, 64)) },
		"callbacks": func(tx *Tx) { tx.AfterSync(func(*Tx) {}) },
	} {
		t.Run(name, func(t *testing.T) {
			withStore(t, 0, func(t *testing.T, f *fixture) {
				f.fill(5, 8, "queue")
				f.faults.full.Store(true)
				f.Update(func(tx *Tx) {
					f.limits.heldBytes = 32 << 10
					tx.Drop(tx.List("queue"))
				})
				synctest.Wait()
				updates := 0
				for ; updates < 1000 && f.Health().Err == nil; updates++ {
					f.Update(update)
				}
				if err := f.Close(); updates < 100 || err == nil || !strings.Contains(err.Error(), "free some space") {
					t.Fatalf("after %d updates: %v", updates, err)
				}
				f.faults.full.Store(false)
				f.open()
				f.expect("queue", 5, 8)
			})
		})
	}
}

// Otherwise one message could take the space that acknowledgements need, or be too large to carry forward.
func TestReserveOfARoomyDiskCoversTheLargestMessageTwice(t *testing.T) {
	l := newLimits(0, 4<<30)
	if left := l.reserveBytes - l.unsyncedBytes - largeMessageBytes; left < l.segmentBytes+largeMessageBytes+l.stepBytes {
		t.Fatalf("only %d bytes are left after the largest message", left)
	}
}

func TestCloseDoesNotWaitForSpace(t *testing.T) {
	withStore(t, 0, func(t *testing.T, f *fixture) {
		f.fill(5, 8, "queue")
		f.faults.full.Store(true)
		f.Update(func(tx *Tx) { tx.Drop(tx.List("queue")) })
		if start := time.Now(); f.Close() == nil || time.Since(start) > 0 {
			t.Fatal("want an error at once")
		}
		f.open()
		f.expect("queue", 5, 8)
	})
}

func TestReserveBlocksNewWorkButNotRemovals(t *testing.T) {
	withStore(t, 4<<10, func(t *testing.T, f *fixture) {
		f.faults.freeBytes.Store(f.limits.reserveBytes - 1)
		f.fill(100, 100, "queue")
		expectNoRoom(f)
		f.durably(func(tx *Tx) { tx.Trim(tx.List("queue"), 100) })
		f.faults.freeBytes.Store(0)
		check(t, f.WaitRoom(t.Context()))
	})
}

func TestUseAfterClose(t *testing.T) {
	withStore(t, 0, func(t *testing.T, f *fixture) {
		ran := false
		f.Update(func(tx *Tx) {
			tx.Put("before", nil)
			tx.AfterSync(func(*Tx) { ran = true })
		})
		check(t, f.Close())
		f.Update(func(tx *Tx) {
			tx.Put("after", nil)
			tx.Append(tx.List("queue"), Entry{Key: 1, Body: tx.Write(bodyFor(1, 8))})
		})
		f.expect("queue", 1, 8)
		if err := f.WaitRoom(t.Context()); !errors.Is(err, ErrClosed) || !ran || f.Health().Err != nil {
			t.Fatalf("WaitRoom = %v, callback ran = %v, health %+v", err, ran, f.Health())
		}
		f.reopen()
		f.Update(func(tx *Tx) {
			if keys := tx.Keys(""); !slices.Equal(keys, []string{"before"}) {
				t.Errorf("keys are %v", keys)
			}
		})
	})
}

func TestPanicStoresNothingOfItsUpdate(t *testing.T) {
	withStore(t, 0, func(t *testing.T, f *fixture) {
		f.fill(3, 8, "queue")
		func() {
			defer func() { _ = recover() }()
			f.Update(func(tx *Tx) {
				tx.Remove(tx.List("queue"), 1)
				tx.Append(tx.List("queue"), Entry{Key: 3})
			})
		}()
		if f.Close() == nil {
			t.Fatal("appending a key out of order did not stop the store")
		}
		f.open()
		f.expect("queue", 3, 8)
	})
}

func TestSecondOpenFailsAtOnce(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "data")
	first, err := Open(dir, Options{})
	check(t, err)
	if _, err := Open(dir, Options{}); !errors.Is(err, ErrLocked) {
		t.Errorf("got %v, want ErrLocked", err)
	}
	check(t, first.Close())
	second, err := Open(dir, Options{})
	check(t, err)
	check(t, second.Close())
}

func TestNewerFormatIsRefusedUntouched(t *testing.T) {
	withStore(t, 0, func(t *testing.T, f *fixture) {
		f.fill(3, 8, "queue")
		check(t, f.Close())
		check(t, os.Remove(filepath.Join(f.dir, "lock")))
		f.alterByte(8)
		f.alterByte(28) // or else the checksum would show that only the version is damaged
		before := f.contents()
		if err := f.tryOpen(); !errors.Is(err, ErrNewerFormat) || !maps.Equal(before, f.contents()) {
			t.Fatalf("got %v, want ErrNewerFormat and no change", err)
		}
	})
}

func TestAgeContinuesAcrossRestarts(t *testing.T) {
	withStore(t, 0, func(t *testing.T, f *fixture) {
		f.fill(1, 8, "queue")
		time.Sleep(time.Hour)
		f.kill()
		time.Sleep(2 * time.Hour)
		f.open()
		expectAge := func(low, high time.Duration) {
			f.Update(func(tx *Tx) {
				if age := tx.Now(); age < low || age > high {
					t.Errorf("age is %v, want %v to %v", age, low, high)
				}
			})
		}
		expectAge(3*time.Hour, 3*time.Hour)
		// With a gap that cannot be believed, the time that the store was up still counts.
		time.Sleep(time.Hour)
		f.kill()
		time.Sleep(2 * maxDowntime)
		f.open()
		expectAge(4*time.Hour-clockInterval, 4*time.Hour)
	})
}

func TestImplausibleWallClockAddsNoAge(t *testing.T) {
	in := func(year int) time.Time { return time.Date(year, 12, 31, 0, 0, 0, 0, time.UTC) }
	for _, c := range [][2]time.Time{{in(1970), in(1971)}, {in(1999), in(2000).AddDate(0, -6, 0)}, {in(2031), in(2030)}, {in(2030), in(2040)}} {
		if got := resumeClock(record.Clock{AgeMillis: 5, WallMillis: c[0].UnixMilli()}, c[1]).base; got != 5*time.Millisecond {
			t.Errorf("from %v to %v: age is %v", c[0], c[1], got)
		}
	}
}

func TestHealthShowsAHangInAnyWriteOfTheLog(t *testing.T) {
	for name, prepare := range map[string]func(f *fixture){
		"its copy": func(f *fixture) { f.fill(1, 8, "queue") },
		"a rewrite": func(f *fixture) {
			f.faults.syncFails.Store(true)
			f.Update(func(tx *Tx) { tx.Put("key", nil) })
			time.Sleep(time.Second)
		},
	} {
		withStore(t, 0, func(t *testing.T, f *fixture) {
			prepare(f)
			synctest.Wait()
			release := f.faults.holdSyncs()
			time.Sleep(time.Minute)
			hung := f.Health().Waiting
			f.faults.syncFails.Store(false)
			release()
			if f.idle(); hung < 50*time.Second || f.Health().Waiting != 0 {
				t.Errorf("%s: it waited %v, and afterwards %v", name, hung, f.Health().Waiting)
			}
		})
	}
}
