package osdisk

import (
	"errors"
	"io/fs"
	"syscall"

	"golang.org/x/sys/unix"
)

var corruptErrors = []syscall.Errno{unix.EUCLEAN}

// Sync makes the file's contents and length durable.
func (f File) Sync() error {
	for {
		err := unix.Fdatasync(int(f.Fd()))
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EINTR) {
			return &fs.PathError{Op: "fdatasync", Path: f.Name(), Err: err}
		}
	}
}

// blockBytes returns the unit of the block counts, which on shared folders is not Bsize.
func blockBytes(stat *unix.Statfs_t) int64 { return int64(stat.Frsize) }
