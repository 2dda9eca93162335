//go:build unix && !linux

package osdisk

import "golang.org/x/sys/unix"

func blockBytes(stat *unix.Statfs_t) int64 { return int64(stat.Bsize) }
