package store

import (
	"bytes"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// testDisk is the real file system without its slow syncs, and with faults to switch on.
type testDisk struct {
	Disk
	full, syncFails atomic.Bool
	readOnly        atomic.Bool
	syncs, writes   atomic.Int64
	freeBytes       atomic.Int64 // 0: plenty
	gate            atomic.Pointer[chan struct{}]
	still           sync.RWMutex // held by whoever copies the folder
}

func (d *testDisk) change(fn func() error) error {
	if d.readOnly.Load() {
		return syscall.EROFS
	}
	d.still.RLock()
	defer d.still.RUnlock()
	return fn()
}

func (d *testDisk) Open(path string, create bool) (file File, err error) {
	if d.readOnly.Load() {
		file, err = d.Disk.Open(path, false)
		return testFile{file, d}, err
	}
	err = d.change(func() error {
		file, err = d.Disk.Open(path, create)
		return err
	})
	return testFile{file, d}, err
}

func (d *testDisk) Remove(path string) error {
	return d.change(func() error { return d.Disk.Remove(path) })
}

func (d *testDisk) Rename(from, to string) error {
	return d.change(func() error { return d.Disk.Rename(from, to) })
}

func (d *testDisk) SyncDir(string) error                 { return nil }
func (d *testDisk) IndexFile(path string) (string, bool) { return path, false }

func (d *testDisk) ChangeIndex(_ string, change func() error) error {
	if d.full.Load() {
		return syscall.ENOSPC
	}
	return d.change(change)
}

func (d *testDisk) Space(string) (int64, int64, error) {
	if free := d.freeBytes.Load(); free != 0 {
		return free, 1 << 40, nil
	}
	return 1 << 39, 1 << 40, nil
}

type testFile struct {
	File
	disk *testDisk
}

func (f testFile) WriteAt(data []byte, offset int64) (n int, err error) {
	f.disk.writes.Add(1)
	err = f.disk.change(func() error {
		if f.disk.full.Load() {
			n, _ = f.File.WriteAt(data[:len(data)/2], offset)
			return syscall.ENOSPC
		}
		n, err = f.File.WriteAt(data, offset)
		return err
	})
	return n, err
}

func (f testFile) Sync() error {
	f.disk.syncs.Add(1)
	if gate := f.disk.gate.Load(); gate != nil {
		<-*gate
	}
	if f.disk.syncFails.Load() {
		return syscall.EIO
	}
	return nil
}

// holdSyncs makes every fsync wait until the result is called.
func (d *testDisk) holdSyncs() (release func()) {
	gate := make(chan struct{})
	d.gate.Store(&gate)
	return func() {
		d.gate.Store(nil)
		close(gate)
	}
}

// fixture is an open store in a bubble.
type fixture struct {
	*Store
	t            *testing.T
	dir          string
	faults       *testDisk
	segmentBytes int64
}

func withStore(t *testing.T, segmentBytes int64, test func(t *testing.T, f *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, dir: t.TempDir(), faults: &testDisk{Disk: OSDisk()}, segmentBytes: segmentBytes}
		f.open()
		defer func() { _ = f.Close() }()
		test(t, f)
	})
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (f *fixture) tryOpen() error {
	s, err := Open(f.dir, Options{Disk: f.faults, SegmentBytes: f.segmentBytes})
	if err == nil {
		f.Store = s
	}
	return err
}

func (f *fixture) open() {
	f.t.Helper()
	check(f.t, f.tryOpen())
}

func (f *fixture) reopen() {
	f.t.Helper()
	check(f.t, f.Close())
	f.open()
}

// kill closes the store and moves to a copy of its folder as SIGKILL would have left it.
func (f *fixture) kill() {
	f.t.Helper()
	copied := filepath.Join(f.t.TempDir(), "data")
	f.faults.still.Lock()
	err := os.CopyFS(copied, os.DirFS(f.dir))
	f.faults.still.Unlock()
	check(f.t, err)
	check(f.t, f.Close())
	check(f.t, os.RemoveAll(f.dir))
	f.dir = copied
}

// commitTo runs an update and waits until it is on disk.
func commitTo(t testing.TB, s *Store, fn func(tx *Tx)) {
	t.Helper()
	synced := make(chan struct{})
	s.Update(func(tx *Tx) {
		fn(tx)
		tx.AfterSync(func(*Tx) { close(synced) })
	})
	select {
	case <-synced:
	case <-s.Failed():
		t.Fatal(s.Health().Err)
	}
}

func (f *fixture) durably(fn func(tx *Tx)) {
	f.t.Helper()
	commitTo(f.t, f.Store, fn)
}

// idle lets enough virtual time pass for the store to come to rest.
func (f *fixture) idle() {
	time.Sleep(10 * time.Second)
	synctest.Wait()
}

func (f *fixture) indexPath() string { return filepath.Join(f.dir, "index.db") }

func (f *fixture) segmentPaths() []string {
	paths, err := filepath.Glob(filepath.Join(f.dir, "*.log"))
	check(f.t, err)
	return paths
}

// alterByte adds one to a byte of the oldest segment.
func (f *fixture) alterByte(offset int) {
	path := f.segmentPaths()[0]
	data := readFile(f.t, path)
	data[offset]++
	check(f.t, os.WriteFile(path, data, 0o600))
}

func (f *fixture) contents() map[string]string {
	entries, err := os.ReadDir(f.dir)
	check(f.t, err)
	contents := map[string]string{}
	for _, entry := range entries {
		contents[entry.Name()] = string(readFile(f.t, filepath.Join(f.dir, entry.Name())))
	}
	return contents
}

func (f *fixture) folderBytes() (total int64) {
	for _, data := range f.contents() {
		total += int64(len(data))
	}
	return total
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return data
}

func bodyFor(key uint64, size int) []byte {
	return bytes.Repeat([]byte{byte(key), byte(key >> 8), byte(key >> 16), 0xfe}, size/4)
}

// fill appends count entries, whose bodies follow from their keys, to each list.
func (f *fixture) fill(count, size int, lists ...string) {
	f.t.Helper()
	for ; count > 0; count -= 100 {
		f.durably(func(tx *Tx) {
			for range min(count, 100) {
				key := tx.List(lists[0]).Last() + 1
				body := tx.Write(bodyFor(key, size))
				for _, name := range lists {
					tx.Append(tx.List(name), Entry{Key: key, Body: body})
				}
			}
		})
	}
}

// expect checks that a list has count entries as fill made them.
func (f *fixture) expect(name string, count, size int) {
	f.t.Helper()
	f.Update(func(tx *Tx) {
		list, seen := tx.List(name), 0
		for e, ok := tx.Next(list, 0); ok; e, ok = tx.Next(list, e.Key) {
			if data, err := tx.Read(e.Body); err != nil || !bytes.Equal(data, bodyFor(e.Key, size)) {
				f.t.Fatalf("list %s, key %d: wrong body (error %v)", name, e.Key, err)
			}
			seen++
		}
		if seen != count || list.Len() != count {
			f.t.Fatalf("list %s: walked %d entries and Len is %d, want %d", name, seen, list.Len(), count)
		}
	})
}

func (f *fixture) removeAll(pattern string) {
	paths, err := filepath.Glob(filepath.Join(f.dir, pattern))
	check(f.t, err)
	for _, path := range paths {
		check(f.t, os.Remove(path))
	}
}

// putBack makes the folder what contents found.
func (f *fixture) putBack(contents map[string]string) {
	f.removeAll("*")
	for name, data := range contents {
		check(f.t, os.WriteFile(filepath.Join(f.dir, name), []byte(data), 0o600))
	}
}
