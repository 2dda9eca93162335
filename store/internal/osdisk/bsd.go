//go:build unix && !linux

package osdisk

import (
	"syscall"

	"golang.org/x/sys/unix"
)

var corruptErrors []syscall.Errno

func blockBytes(stat *unix.Statfs_t) int64 { return int64(stat.Bsize) }
