package store

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
)

// refusingDisk can do nothing with the files whose names end in a suffix, as when their inodes are corrupt.
type refusingDisk struct {
	Disk
	suffix string
	errno  atomic.Uintptr // 0: it works
}

func (f *fixture) refuse(suffix string, errno syscall.Errno) *refusingDisk {
	d := &refusingDisk{Disk: OSDisk(), suffix: suffix}
	d.errno.Store(uintptr(errno))
	f.faults.Disk = d
	return d
}

func (d *refusingDisk) try(path string, operation func() error) error {
	if errno := d.errno.Load(); errno != 0 && strings.HasSuffix(path, d.suffix) {
		return &fs.PathError{Op: "use", Path: path, Err: syscall.Errno(errno)}
	}
	return operation()
}

func (d *refusingDisk) Open(path string, create bool) (file File, err error) {
	err = d.try(path, func() (err error) {
		file, err = d.Disk.Open(path, create)
		return err
	})
	return file, err
}

func (d *refusingDisk) Remove(path string) error {
	return d.try(path, func() error { return d.Disk.Remove(path) })
}

func (d *refusingDisk) Rename(from, to string) error {
	return d.try(from, func() error { return d.Disk.Rename(from, to) })
}

// expectDrainFrees empties the list "queue", and checks that the log then shrinks and works on.
func (f *fixture) expectDrainFrees() {
	f.t.Helper()
	for range 2 {
		f.durably(func(tx *Tx) { tx.Drop(tx.List("queue")) })
		f.fill(400, 100, "queue")
		f.durably(func(tx *Tx) { tx.Drop(tx.List("queue")) })
		f.idle()
		if paths := f.segmentPaths(); len(paths) > 3 {
			f.t.Fatalf("a drain has left %q", paths)
		}
		f.fill(3, 100, "queue")
		found := f.damage()
		f.reopen()
		f.expect("queue", 3, 100)
		if now := f.damage(); !slices.Equal(now, found) {
			f.t.Fatalf("a restart took the damage from %+v to %+v", found, now)
		}
	}
}

func (f *fixture) fillSegments() {
	for range 30 {
		f.fill(1, 500, "queue")
	}
}

func TestAFileThatCannotBeOpenedCostsOnlyItsBodies(t *testing.T) {
	for _, errno := range []syscall.Errno{syscall.EIO, syscall.EBADMSG} {
		for _, name := range []string{"1.log", "2.log", "4.log", "1.copy", "4.copy"} {
			withStore(t, 4<<10, func(t *testing.T, f *fixture) {
				f.fillSegments()
				check(t, f.Close())
				f.removeAll("index.db")
				paths, hit := f.segmentPaths(), filepath.Join(f.dir, "000000000"+name)
				if len(paths) != 4 {
					t.Fatalf("the log is %q", paths)
				}
				check(t, os.Truncate(hit, 0))
				absent := f.absentBodies(30, 500)
				f.refuse("000000000"+name, errno)
				f.open()
				if lost, found := f.lostOf("queue", 30, 500), f.damage(); !slices.Equal(lost, absent) || len(found) != min(len(absent), 1) {
					t.Fatalf("%s, %v: lost %v and not %v; found %+v", name, errno, lost, absent, found)
				}
				f.expectDrainFrees()
			})
		}
	}
}

func TestAFolderInPlaceOfAFileIsDamage(t *testing.T) {
	withStore(t, 4<<10, func(t *testing.T, f *fixture) {
		f.fillSegments()
		check(t, f.Close())
		for _, path := range []string{f.segmentPaths()[1], f.indexPath()} {
			check(t, errors.Join(os.Remove(path), os.MkdirAll(filepath.Join(path, "inner"), 0o700)))
		}
		report, err := Verify(f.dir)
		check(t, err)
		f.open()
		if lost := f.lostOf("queue", 30, 500); len(lost) == 0 || len(lost) > 8 || !slices.Equal(lost, report.Damaged["queue"]) {
			t.Fatalf("lost %v, and Verify said %+v", lost, report)
		}
		f.expectDrainFrees()
	})
}

func TestACorruptFileMetWhileOpenIsDamage(t *testing.T) {
	withStore(t, 4<<10, func(t *testing.T, f *fixture) {
		f.fillSegments()
		check(t, f.Close())
		disk := f.refuse("0000000002.log", 0)
		f.open()
		disk.errno.Store(uintptr(syscall.EBADMSG))
		check(t, f.Export(t.Context(), discard))
		if lost := f.lostOf("queue", 30, 500); len(lost) == 0 || len(lost) > 8 || len(f.damage()) != 1 || f.Health().Err != nil {
			t.Fatalf("lost %v, found %+v, health %+v", lost, f.damage(), f.Health())
		}
		f.expectDrainFrees()
	})
}

func discard(_ string, _ int64, content io.Reader) error {
	_, err := io.Copy(io.Discard, content)
	return err
}

func TestAFaultThatMayPassWritesNothingOff(t *testing.T) {
	for _, errno := range []syscall.Errno{syscall.EMFILE, syscall.EACCES, syscall.ENOMEM, syscall.EIO} {
		withStore(t, 4<<10, func(t *testing.T, f *fixture) {
			f.fillSegments()
			check(t, f.Close())
			suffix := "2.log"
			if errno == syscall.EIO {
				suffix = "" // the whole disk is unavailable
			}
			disk, before := f.refuse(suffix, errno), f.contents()
			if err := f.tryOpen(); !errors.Is(err, errno) || !maps.Equal(before, f.contents()) {
				t.Fatalf("a start gave %v, want %v and no change", err, errno)
			}
			disk.errno.Store(0)
			f.open()
			disk.errno.Store(uintptr(errno))
			if err := f.Export(t.Context(), discard); !errors.Is(err, errno) {
				t.Errorf("a copy gave %v, want %v", err, errno)
			}
			f.Update(func(tx *Tx) {
				entry, _ := tx.Next(tx.List("queue"), 10)
				if _, err := tx.Read(entry.Body); !errors.Is(err, errno) || errors.Is(err, ErrDamaged) {
					t.Errorf("a read gave %v, want %v", err, errno)
				}
			})
			disk.errno.Store(0)
			_ = f.Close() // it has failed
			f.open()
			if f.expect("queue", 30, 500); len(f.damage()) > 0 {
				t.Fatalf("%v was taken for %+v", errno, f.damage())
			}
		})
	}
}

func TestADiskThatIsAwayIsNotReadAsZeros(t *testing.T) {
	withStore(t, 0, func(t *testing.T, f *fixture) {
		f.fill(3000, 8, "queue")
		check(t, f.Close())
		worn := &wornDisk{Disk: OSDisk()}
		f.faults.Disk = worn
		f.open()
		worn.badBytes.Store(math.MaxInt64)
		if err := f.Export(t.Context(), discard); !errors.Is(err, syscall.EIO) {
			t.Errorf("a copy gave %v", err)
		}
		check(t, os.WriteFile(f.indexPath(), make([]byte, len(readFile(t, f.indexPath()))), 0o600))
		f.Update(func(tx *Tx) {
			for _, key := range []uint64{1, 1000} { // as the list's owner would
				entry, _ := tx.Next(tx.List("queue"), key-1)
				if entry.Key == key && entry.Body.at.Offset() == 0 {
					tx.Remove(tx.List("queue"), key)
				}
			}
		})
		worn.badBytes.Store(0)
		_ = f.Close() // it has failed
		f.open()
		f.expect("queue", 3000, 8)
	})
}

func TestAFreedSegmentThatComesBackRevivesNothing(t *testing.T) {
	for _, index := range []string{"present", "missing", "as old"} {
		withStore(t, 4<<10, func(t *testing.T, f *fixture) {
			f.fill(2, 8, "gone")
			f.fillSegments()
			f.reopen()
			old := f.segmentPaths()[0]
			content, oldIndex := readFile(t, old), readFile(t, f.indexPath())
			f.durably(func(tx *Tx) { tx.Drop(tx.List("gone")) })
			f.expectDrainFrees()
			check(t, f.Close())
			if check(t, os.WriteFile(old, content, 0o600)); index == "missing" {
				f.removeAll("index.db")
			} else if index == "as old" {
				check(t, os.WriteFile(f.indexPath(), oldIndex, 0o600))
			}
			f.open()
			f.expect("gone", 0, 8)
			if f.expect("queue", 3, 100); len(f.damage()) > 0 {
				t.Fatalf("found %+v", f.damage())
			}
			f.expectDrainFrees()
			f.expect("gone", 0, 8)
		})
	}
}

// scarceDisk can open only one segment at a time, as when the process has run out of descriptors.
type scarceDisk struct {
	Disk
	scarce, taken atomic.Bool
}

type scarceFile struct {
	File
	disk *scarceDisk
}

func (d *scarceDisk) Open(path string, create bool) (File, error) {
	if !d.scarce.Load() {
		return d.Disk.Open(path, create)
	} else if d.taken.Swap(true) {
		return nil, syscall.EMFILE
	}
	file, err := d.Disk.Open(path, create)
	return scarceFile{file, d}, err
}

func (f scarceFile) Close() error {
	f.disk.taken.Store(false)
	return f.File.Close()
}

func TestAReaderWithoutDescriptorsReusesItsOwn(t *testing.T) {
	withStore(t, 4<<10, func(t *testing.T, f *fixture) {
		f.fillSegments()
		check(t, f.Close())
		disk := &scarceDisk{Disk: OSDisk()}
		f.faults.Disk = disk
		f.open()
		f.idle()
		disk.scarce.Store(true)
		f.expect("queue", 30, 500)
		disk.scarce.Store(false)
	})
}

func TestAStoreOnAReadOnlyDiskIsDrainedAndResumes(t *testing.T) {
	withStore(t, 4<<10, func(t *testing.T, f *fixture) {
		f.fillSegments()
		f.kill()
		f.faults.readOnly.Store(true)
		f.open()
		f.expect("queue", 30, 500)
		f.Update(func(tx *Tx) { tx.Trim(tx.List("queue"), 20) })
		if f.idle(); !errors.Is(f.Health().Failing, syscall.EROFS) {
			t.Fatalf("health %+v", f.Health())
		}
		f.faults.readOnly.Store(false)
		f.fill(1, 500, "queue")
		f.kill()
		f.open()
		f.expect("queue", 11, 500)
	})
}
