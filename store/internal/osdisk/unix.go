//go:build unix

package osdisk

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func lock(file *os.File) error {
	err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return ErrLocked
	}
	return err
}

func unlock(file *os.File) error { return unix.Flock(int(file.Fd()), unix.LOCK_UN) }

// SyncDir makes the creations and removals in a folder durable.
func SyncDir(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	err = file.Sync()
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOTSUP) {
		err = nil // this file system has no such operation
	}
	return errors.Join(err, file.Close())
}

// Space returns the bytes that this user may still write, and the size of the file system.
func Space(dir string) (freeBytes, totalBytes int64, err error) {
	var stat unix.Statfs_t
	err = unix.Statfs(dir, &stat)
	return int64(stat.Bavail) * blockBytes(&stat), int64(stat.Blocks) * blockBytes(&stat), err
}

var fullErrors = []error{unix.ENOSPC, unix.EDQUOT}
