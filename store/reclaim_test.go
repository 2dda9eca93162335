package store

import (
	"fmt"
	"os"
	"testing"
	"time"
)

func (f *fixture) expectFolderUnder(limitBytes int64) {
	f.t.Helper()
	f.idle()
	if size := f.folderBytes(); size > limitBytes || size != f.Health().DiskBytes {
		f.t.Fatalf("the folder has %d bytes, want at most %d; health %+v", size, limitBytes, f.Health())
	}
}

func (f *fixture) rebuildIndex() {
	f.t.Helper()
	check(f.t, f.Close())
	check(f.t, os.Remove(f.indexPath()))
	f.open()
}

func TestDrainReturnsSpace(t *testing.T) {
	withStore(t, 0, func(_ *testing.T, f *fixture) {
		f.fill(5000, 8<<10, "queue")
		f.idle()
		f.Update(func(tx *Tx) { tx.Trim(tx.List("queue"), 5000) })
		f.expectFolderUnder(256 << 10)
	})
}

func TestTheRestOfAFastDrainIsNotCopied(t *testing.T) {
	withStore(t, 0, func(t *testing.T, f *fixture) {
		f.fill(2000, 8<<10, "queue")
		f.idle()
		logged := func() (total int64) {
			f.Update(func(*Tx) { total = f.log.Total() })
			return total
		}
		before := logged()
		for through := uint64(400); through <= 2000; through += 400 {
			f.Update(func(tx *Tx) { tx.Trim(tx.List("queue"), through) })
			time.Sleep(tickInterval - time.Millisecond)
		}
		f.expectFolderUnder(256 << 10)
		if copied := logged() - before; copied > 256<<10 {
			t.Errorf("the drain added %d bytes to the log", copied)
		}
	})
}

func TestADrainThatStopsPartWayReturnsSpace(t *testing.T) {
	withStore(t, 0, func(_ *testing.T, f *fixture) {
		f.fill(2000, 8<<10, "queue")
		f.idle()
		f.Update(func(tx *Tx) { tx.Trim(tx.List("queue"), 1600) })
		f.expectFolderUnder(6 << 20)
	})
}

func TestDrainOfTransientEntriesReturnsSpace(t *testing.T) {
	withStore(t, 0, func(_ *testing.T, f *fixture) {
		f.Update(func(tx *Tx) {
			tx.Append(tx.List("queue"), Entry{Key: 1, Transient: true, Body: tx.Write(make([]byte, 4<<20))})
		})
		f.idle()
		f.Update(func(tx *Tx) { tx.Remove(tx.List("queue"), 1) })
		f.expectFolderUnder(256 << 10)
	})
}

func TestStragglersDoNotPinSegmentsAndStayShared(t *testing.T) {
	withStore(t, 256<<10, func(_ *testing.T, f *fixture) {
		var slow []string
		for i := range 50 {
			slow = append(slow, fmt.Sprint("slow/", i))
		}
		for range 40 {
			f.fill(1, 8<<10, slow...)
			f.fill(500, 1<<10, "fast")
		}
		f.Update(func(tx *Tx) { tx.Drop(tx.List("fast")) })
		// Unshared, the stragglers alone would take 16,000 KiB.
		f.expectFolderUnder(1500 << 10)
		f.rebuildIndex()
		for _, name := range slow {
			f.expect(name, 40, 8<<10)
		}
	})
}

func TestSteadyFlowPastASlowListUsesBoundedSpace(t *testing.T) {
	withStore(t, 64<<10, func(t *testing.T, f *fixture) {
		f.fill(3000, 100, "slow")
		for range 100 {
			f.fill(100, 1<<10, "fast")
			f.durably(func(tx *Tx) { tx.Drop(tx.List("fast")) })
			time.Sleep(time.Millisecond)
			if health := f.Health(); health.DiskBytes > 2<<20 {
				t.Fatalf("health %+v", health)
			}
		}
		f.rebuildIndex()
		f.expect("slow", 3000, 100)
	})
}

func TestIndexShrinksAfterADrain(t *testing.T) {
	withStore(t, 0, func(t *testing.T, f *fixture) {
		f.fill(2000, 4, "kept")
		f.durably(func(tx *Tx) {
			list, body := tx.List("queue"), tx.Write(nil)
			for key := uint64(1); key <= 200_000; key++ {
				tx.Append(list, Entry{Key: key, Mark: key * key * 0x9e3779b97f4a7c15, Body: body})
			}
		})
		f.reopen()
		if size := f.index.FileBytes(); size < indexSlackBytes {
			t.Fatalf("the index has only %d bytes", size)
		}
		f.Update(func(tx *Tx) { tx.Drop(tx.List("queue")) })
		f.expectFolderUnder(512 << 10)
		f.expect("kept", 2000, 4)
		f.kill()
		f.open()
		f.expect("kept", 2000, 4)
	})
}

func TestCompactionComesToRest(t *testing.T) {
	withStore(t, 1<<10, func(t *testing.T, f *fixture) {
		for i := range 100 {
			f.fill(1, 0, fmt.Sprintf("%0300d", i))
			f.durably(func(tx *Tx) { tx.Put(fmt.Sprint(i), nil) })
		}
		f.faults.freeBytes.Store(f.limits.reserveBytes - 1) // which makes it most eager
		f.idle()
		writes := f.faults.writes.Load()
		f.idle()
		if f.faults.writes.Load() != writes {
			t.Fatal("the store is still copying")
		}
	})
}

func TestWideFanOutDoesNotPinTheSegmentsOfABusyStore(t *testing.T) {
	withStore(t, 64<<10, func(t *testing.T, f *fixture) {
		var absent []string
		for i := range 100 {
			absent = append(absent, fmt.Sprint(i))
		}
		// The absent lists need about 600 KiB of the 16 MiB written, and the store is never quiet.
		for range 80 {
			f.fill(1, 2<<10, absent...)
			f.fill(100, 2<<10, "fast")
			f.durably(func(tx *Tx) { tx.Drop(tx.List("fast")) })
			time.Sleep(time.Millisecond)
		}
		if health := f.Health(); health.DiskBytes > 3<<20 {
			t.Fatalf("health %+v", health)
		}
		f.rebuildIndex()
		f.expect("99", 80, 2<<10)
	})
}
