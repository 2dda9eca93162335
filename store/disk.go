package store

import (
	"io"
	"os"

	"github.com/ferrymq/ferry/store/internal/journal"
	"github.com/ferrymq/ferry/store/internal/osdisk"
)

// Disk is everything that a store asks of a file system, so that tests and the
// simulator can put faults in between. It is used from several goroutines.
//
// Lack of space is an error that wraps syscall.ENOSPC. Open without create,
// File.ReadAt and File.Close may be called with the store's lock held, and a Close
// during a ReadAt; whatever writes or syncs is called without it.
type Disk interface {
	// Lock creates the folder if needed and holds it until Close. It returns ErrLocked rather than wait.
	Lock(dir string) (io.Closer, error)
	// List returns the names of the files in a folder.
	List(dir string) ([]string, error)
	// Open opens a file for reading and writing, keeping its contents.
	Open(path string, create bool) (File, error)
	// Remove deletes a file, the index included. A missing one gives fs.ErrNotExist.
	Remove(path string) error
	// Rename gives a closed file another name in the same folder, in place of any file that has it.
	Rename(from, to string) error
	// SyncDir makes the creations, renamings and removals in a folder durable.
	SyncDir(dir string) error
	// Space returns the free and total bytes of the folder's file system. A total of 0 means unknown.
	Space(dir string) (freeBytes, totalBytes int64, err error)

	// IndexFile says where in the operating system's file system the index named
	// path is kept, for it is memory-mapped, and whether to fsync it there.
	IndexFile(path string) (realPath string, fsync bool)
	// ChangeIndex wraps every write to the index. change opens or creates the
	// file, or makes one commit: it writes unused pages, syncs, writes one of the
	// first two 4 KiB pages, and syncs again.
	ChangeIndex(path string, change func() error) error
}

// File is an open file of a Disk.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	// Size returns the file's length.
	Size() (int64, error)
	// Truncate shortens the file.
	Truncate(size int64) error
	// Sync makes the file's contents and length durable.
	Sync() error
}

// OSDisk returns the operating system's file system, for a Disk that wraps it.
func OSDisk() Disk { return systemDisk{} }

type systemDisk struct{}

func (systemDisk) Lock(dir string) (io.Closer, error)              { return osdisk.Lock(dir) }
func (systemDisk) List(dir string) ([]string, error)               { return osdisk.List(dir) }
func (systemDisk) Remove(path string) error                        { return os.Remove(path) }
func (systemDisk) Rename(from, to string) error                    { return os.Rename(from, to) }
func (systemDisk) SyncDir(dir string) error                        { return osdisk.SyncDir(dir) }
func (systemDisk) Space(dir string) (int64, int64, error)          { return osdisk.Space(dir) }
func (systemDisk) IndexFile(path string) (string, bool)            { return path, true }
func (systemDisk) ChangeIndex(_ string, change func() error) error { return change() }

func (systemDisk) Open(path string, create bool) (File, error) {
	file, err := osdisk.Open(path, create)
	if err != nil {
		return nil, err
	}
	return file, nil
}

// journalDisk gives a Disk the journal's own file type.
type journalDisk struct{ Disk }

func (d journalDisk) Open(path string, create bool) (journal.File, error) {
	return d.Disk.Open(path, create)
}
