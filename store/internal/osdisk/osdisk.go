// Package osdisk is the store's use of the operating system: locks, syncs and free space.
// It hides the differences between Linux, the BSDs and Windows from package store.
package osdisk

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// ErrLocked reports that another process holds the folder.
var ErrLocked = errors.New("the store is in use by another process")

// File is an open file whose Sync leaves out metadata that reading it back does not need.
type File struct {
	*os.File
	readOnly error // why it could not be opened for writing
}

// Open opens a file for reading and writing. A file system that meets errors
// often turns read-only, and what it holds can then still be read.
func Open(path string, create bool) (File, error) {
	flags := os.O_RDWR
	if create {
		flags |= os.O_CREATE
	}
	file, err := os.OpenFile(path, flags, 0o600)
	if errors.Is(err, syscall.EROFS) {
		if file, failure := os.Open(path); failure == nil {
			return File{File: file, readOnly: err}, nil
		}
	}
	return File{File: file}, err
}

// WriteAt is the operating system's.
func (f File) WriteAt(data []byte, offset int64) (int, error) {
	if f.readOnly != nil {
		return 0, f.readOnly
	}
	return f.File.WriteAt(data, offset)
}

// Truncate is the operating system's.
func (f File) Truncate(size int64) error {
	if f.readOnly != nil {
		return f.readOnly
	}
	return f.File.Truncate(size)
}

// Size returns the file's length.
func (f File) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// Lock creates a folder if needed and holds it until Close, or until the process ends.
func Lock(dir string) (io.Closer, error) {
	if err := makeDir(filepath.Clean(dir)); err != nil {
		return nil, err
	}
	file, err := Open(filepath.Join(dir, "lock"), true)
	if err != nil {
		return nil, err
	}
	if err := lock(file.File); err != nil {
		_ = file.Close()
		return nil, err
	}
	return held{file.File}, nil
}

// LockExisting is Lock for a reader: it creates nothing, and a folder that has no lock file is not in use.
func LockExisting(dir string) (io.Closer, error) {
	file, err := os.Open(filepath.Join(dir, "lock"))
	if errors.Is(err, fs.ErrNotExist) {
		return io.NopCloser(nil), nil
	} else if err != nil {
		return nil, err
	}
	if err := lock(file); err != nil {
		_ = file.Close()
		return nil, err
	}
	return held{file}, nil
}

type held struct{ file *os.File }

// Close unlocks first, because a child that is being started may share the descriptor for a moment.
func (h held) Close() error { return errors.Join(unlock(h.file), h.file.Close()) }

// makeDir creates a folder and its parents so that they survive a power cut.
func makeDir(dir string) error {
	_, err := os.Stat(dir)
	parent := filepath.Dir(dir)
	if !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := makeDir(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return SyncDir(parent)
}

// List returns the names in a folder.
func List(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, err
}
