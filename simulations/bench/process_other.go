//go:build !linux

package main

import (
	"errors"
	"os"
	"syscall"
	"time"
)

func ownGroup() *syscall.SysProcAttr { return nil }

// killGroup asks where it can, so that a server's start script may end its children.
func killGroup(leader *os.Process) {
	if leader.Signal(syscall.SIGTERM) != nil {
		_ = leader.Kill() // it fails only if the process has ended
	}
}

func freeze(*os.Process) (thaw func(), err error) {
	return nil, errors.New("freezing a process needs Linux")
}

func settleDisk() {}

func groupCPU(int) (time.Duration, error) {
	return 0, errors.New("reading another process's processor time needs Linux")
}

func processCPU(int) time.Duration { return 0 }
