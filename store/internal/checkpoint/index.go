// Package checkpoint keeps the catalog's snapshots in a bbolt file. The file
// is only a cache of the log, so anything doubtful about it is reported as
// ErrCorrupt, and the store then removes and rebuilds it.
package checkpoint

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync/atomic"
	"time"

	"go.etcd.io/bbolt"

	"github.com/ferrymq/ferry/store/internal/record"
)

// FileName is the name of the bbolt file in the store's folder.
const FileName = "index.db"

const (
	pageBytes   = 4096
	growthBytes = 256 << 10
)

// ErrCorrupt reports a file that cannot be trusted.
var ErrCorrupt = errors.New("the index file is unusable")

var (
	summariesBucket = []byte("summaries")
	runsBucket      = []byte("runs")
	markBucket      = []byte("mark")
	markKey         = []byte("mark")
)

// Disk is the part of a file system that the index needs.
type Disk interface {
	IndexFile(path string) (realPath string, fsync bool)
	ChangeIndex(path string, change func() error) error
	Remove(path string) error
	SyncDir(dir string) error
}

// Index is the bbolt file, which is created by the first Save. Run and
// FileBytes may be called during a Save; nothing else may overlap.
type Index struct {
	disk      Disk
	path      string
	realPath  string
	fsync     bool
	db        atomic.Pointer[bbolt.DB]
	file      *os.File
	panicked  atomic.Bool // bbolt may then hold its locks permanently
	fileBytes atomic.Int64
	totals    totals
}

// New returns the index of a folder without touching it.
func New(disk Disk, dir string) *Index {
	x := &Index{disk: disk, path: filepath.Join(dir, FileName)}
	x.realPath, x.fsync = disk.IndexFile(x.path)
	return x
}

// FileBytes returns the size of the file.
func (x *Index) FileBytes() int64 { return x.fileBytes.Load() }

// ItemBytes returns the size of what the file holds.
func (x *Index) ItemBytes() int64 { return x.totals.bytes }

// guard turns the panics and memory faults of bbolt on a damaged file into ErrCorrupt.
func guard(fn func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", ErrCorrupt, cause)
		}
	}()
	return fn()
}

func (x *Index) open() error {
	var file *os.File
	err := guard(func() error {
		db, err := bbolt.Open(x.realPath, 0o600, &bbolt.Options{
			Timeout: time.Nanosecond, PageSize: pageBytes, FreelistType: bbolt.FreelistMapType,
			NoSync: !x.fsync, NoGrowSync: !x.fsync, NoStatistics: true,
			OpenFile: func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
				file, err = os.OpenFile(name, flag, mode)
				return file, err
			},
		})
		if err == nil {
			db.AllocSize = growthBytes
			x.file = file
			x.db.Store(db)
		}
		return err
	})
	if err != nil && file != nil {
		_ = file.Close() // a panic leaves it open
	}
	return err
}

func (x *Index) measure() {
	if info, err := os.Stat(x.realPath); err == nil {
		x.fileBytes.Store(info.Size())
	}
}

// Close closes the file. Every Save has already reported its own outcome.
func (x *Index) Close() {
	switch db := x.db.Swap(nil); {
	case db == nil:
	case x.panicked.Swap(false):
		_ = x.file.Close()
	default:
		_ = guard(db.Close)
	}
}

// use is guard for an open file, which is not touched again after a panic.
func (x *Index) use(fn func() error) error {
	if x.panicked.Load() {
		return ErrCorrupt
	}
	returned := false
	err := guard(func() error {
		err := fn()
		returned = true
		return err
	})
	if !returned {
		x.panicked.Store(true)
	}
	return err
}

// Remove closes and deletes the file. The next Save starts a new one.
func (x *Index) Remove() error {
	x.Close()
	x.totals = totals{}
	x.fileBytes.Store(0)
	if err := x.disk.Remove(x.path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Run returns a copy of a run's packed entries.
func (x *Index) Run(id uint64) (packed []byte, err error) {
	db := x.db.Load()
	if db == nil {
		return nil, fs.ErrClosed
	}
	err = x.use(func() error {
		return db.View(func(tx *bbolt.Tx) error {
			key := itemKey(id)
			data, _, err := unseal(key, tx.Bucket(runsBucket).Get(key))
			packed = append(packed, data...)
			return err
		})
	})
	return packed, err
}

func itemKey(id uint64) []byte { return binary.BigEndian.AppendUint64(nil, id) }

// seal appends a checksum to data, because bbolt checks only its meta pages.
func seal(key, data []byte) []byte {
	sealed := append(make([]byte, 0, len(data)+4), data...)
	return binary.LittleEndian.AppendUint32(sealed, record.Checksum(data)+record.Checksum(key))
}

func unseal(key, sealed []byte) (data []byte, sum uint32, err error) {
	if n := len(sealed) - 4; n >= 0 {
		data, sum = sealed[:n], binary.LittleEndian.Uint32(sealed[n:])
		if sum == record.Checksum(data)+record.Checksum(key) {
			return data, sum, nil
		}
	}
	return nil, 0, fmt.Errorf("%w: item %x is missing or fails its checksum", ErrCorrupt, key)
}
