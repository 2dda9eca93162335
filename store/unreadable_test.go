package store

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
)

// wornDisk cannot read the start of some files, or cut any short.
type wornDisk struct {
	Disk
	suffix     string
	badBytes   atomic.Int64
	errno      syscall.Errno // 0: EIO
	cannotTrim bool
}

type wornFile struct {
	File
	disk *wornDisk
	path string
}

func (d *wornDisk) Open(path string, create bool) (File, error) {
	file, err := d.Disk.Open(path, create)
	return wornFile{file, d, path}, err
}

func (f wornFile) ReadAt(data []byte, offset int64) (int, error) {
	if strings.HasSuffix(f.path, f.disk.suffix) && offset < f.disk.badBytes.Load() {
		return 0, cmp.Or(f.disk.errno, syscall.EIO)
	}
	return f.File.ReadAt(data, offset)
}

func (f wornFile) Truncate(size int64) error {
	if f.disk.cannotTrim {
		return syscall.ENOSPC
	}
	return f.File.Truncate(size)
}

func TestAnUnreadableStartOfASegmentCostsOnlyItsBodies(t *testing.T) {
	for name, test := range map[string]struct {
		badBytes int64
		restart  bool
		errno    syscall.Errno
		lost     []uint64
	}{
		"one sector while open":     {4 << 10, false, syscall.EIO, []uint64{1, 2}},
		"one sector at a start":     {4 << 10, true, syscall.EIO, []uint64{1, 2}},
		"the file at a start":       {math.MaxInt64, true, syscall.EIO, []uint64{1, 2, 3, 4}},
		"a checksum while open":     {4 << 10, false, syscall.EBADMSG, []uint64{1, 2}},
		"a checksum at a start":     {4 << 10, true, syscall.EBADMSG, []uint64{1, 2}},
		"every checksum while open": {math.MaxInt64, false, syscall.EBADMSG, []uint64{1, 2, 3, 4}},
	} {
		t.Run(name, func(t *testing.T) {
			withStore(t, 0, func(t *testing.T, f *fixture) {
				worn := &wornDisk{Disk: OSDisk(), suffix: "0000000001.log", errno: test.errno}
				check(t, f.Close())
				f.faults.Disk = worn
				f.open()
				f.fill(4, 3000, "queue")
				f.idle()
				if worn.badBytes.Store(test.badBytes); test.restart {
					f.reopen()
				}
				if lost := f.lostOf("queue", 4, 3000); !slices.Equal(lost, test.lost) || len(f.damage()) != 1 || f.Health().Err != nil {
					t.Fatalf("lost %v, found %+v, health %+v", lost, f.damage(), f.Health())
				}
			})
		})
	}
}

func TestAStartThatCanReadNothingChangesNothing(t *testing.T) {
	withStore(t, 4<<10, func(t *testing.T, f *fixture) {
		f.fill(100, 100, "queue")
		check(t, f.Close())
		f.removeAll("index.db")
		worn, before := &wornDisk{Disk: OSDisk()}, f.contents()
		worn.badBytes.Store(math.MaxInt64)
		f.faults.Disk = worn
		if err := f.tryOpen(); !errors.Is(err, syscall.EIO) || !maps.Equal(before, f.contents()) {
			t.Fatalf("got %v, want the disk's error and no change", err)
		}
		worn.badBytes.Store(0)
		f.open()
		f.expect("queue", 100, 100)
	})
}

func TestATornTailThatCannotBeCutIsNeverWrittenOver(t *testing.T) {
	withStore(t, 0, func(t *testing.T, f *fixture) {
		f.durably(func(tx *Tx) { tx.Put("first", nil) })
		f.Update(func(*Tx) {
			// In one batch, neither of the next two records vouches for the other.
			for _, key := range []string{"torn", "stale"} {
				f.tx.Put(key, nil)
				f.endRecord()
			}
		})
		f.durably(func(*Tx) {})
		f.kill()
		f.removeAll("*.copy")
		path := f.segmentPaths()[0]
		check(t, os.WriteFile(path, []byte(strings.Replace(string(readFile(t, path)), "torn", "\x00\x00\x00\x00", 1)), 0o600))
		before := readFile(t, path)

		f.faults.Disk = &wornDisk{Disk: OSDisk(), cannotTrim: true}
		f.open()
		f.durably(func(tx *Tx) { tx.Put("next", nil) })
		if !slices.Equal(before, readFile(t, path)) {
			t.Error("a record was written ahead of one from before the crash")
		}
		f.kill()
		f.open()
		f.Update(func(tx *Tx) {
			if keys := tx.Keys(""); !slices.Equal(keys, []string{"first", "next"}) || len(tx.Damage()) > 0 {
				t.Errorf("got the keys %q, and found %+v", keys, tx.Damage())
			}
		})
	})
}
