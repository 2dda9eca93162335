package lanes

import (
	"bytes"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/store"
)

// syncTime is virtual, so nothing becomes durable until a test lets time pass.
const syncTime = time.Millisecond

// memoryDisk keeps a log in memory, and knows how much of it would outlast a power cut.
type memoryDisk struct {
	indexDir string
	readTime atomic.Int64

	mutex sync.Mutex
	files map[string]*memoryFile
}

type memoryFile struct {
	disk          *memoryDisk
	data, durable []byte
}

// afterPowerCut is a new disk with only what was synced. Its index is rebuilt from the log.
func (d *memoryDisk) afterPowerCut(indexDir string) *memoryDisk {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	next := &memoryDisk{indexDir: indexDir, files: map[string]*memoryFile{}}
	for name, file := range d.files {
		next.files[name] = &memoryFile{next, bytes.Clone(file.durable), file.durable}
	}
	return next
}

func (d *memoryDisk) Lock(string) (io.Closer, error)              { return io.NopCloser(nil), nil }
func (d *memoryDisk) SyncDir(string) error                        { return nil }
func (d *memoryDisk) Space(string) (int64, int64, error)          { return 0, 0, nil }
func (d *memoryDisk) ChangeIndex(_ string, do func() error) error { return do() }

func (d *memoryDisk) IndexFile(path string) (string, bool) {
	return filepath.Join(d.indexDir, filepath.Base(path)), false
}

func (d *memoryDisk) List(string) ([]string, error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return slices.Sorted(maps.Keys(d.files)), nil
}

func (d *memoryDisk) Open(path string, create bool) (store.File, error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	name := filepath.Base(path)
	if d.files[name] == nil {
		if !create {
			return nil, fs.ErrNotExist
		}
		d.files[name] = &memoryFile{disk: d}
	}
	return d.files[name], nil
}

func (d *memoryDisk) Remove(path string) error {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	delete(d.files, filepath.Base(path))
	return nil
}

func (f *memoryFile) Close() error { return nil }

func (f *memoryFile) ReadAt(p []byte, offset int64) (int, error) {
	time.Sleep(time.Duration(f.disk.readTime.Load()))
	f.disk.mutex.Lock()
	defer f.disk.mutex.Unlock()
	return bytes.NewReader(f.data).ReadAt(p, offset)
}

func (f *memoryFile) WriteAt(p []byte, offset int64) (int, error) {
	f.disk.mutex.Lock()
	defer f.disk.mutex.Unlock()
	f.data = append(f.data, make([]byte, max(0, int(offset)+len(p)-len(f.data)))...)
	return copy(f.data[offset:], p), nil
}

func (f *memoryFile) Size() (int64, error) {
	f.disk.mutex.Lock()
	defer f.disk.mutex.Unlock()
	return int64(len(f.data)), nil
}

func (f *memoryFile) Truncate(size int64) error {
	f.disk.mutex.Lock()
	defer f.disk.mutex.Unlock()
	f.data = f.data[:size]
	return nil
}

func (f *memoryFile) Sync() error {
	time.Sleep(syncTime)
	f.disk.mutex.Lock()
	defer f.disk.mutex.Unlock()
	f.durable = bytes.Clone(f.data)
	return nil
}

func (d *memoryDisk) Rename(from, to string) error {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.files[filepath.Base(to)] = d.files[filepath.Base(from)]
	delete(d.files, filepath.Base(from))
	return nil
}
