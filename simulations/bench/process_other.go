//go:build !linux

package main

import (
	"os"
	"syscall"
)

func ownGroup() *syscall.SysProcAttr { return nil }

// killGroup asks where it can, so that a server's start script may end its children.
func killGroup(leader *os.Process) {
	if leader.Signal(syscall.SIGTERM) != nil {
		_ = leader.Kill() // it fails only if the process has ended
	}
}

func settleDisk() {}
