package main

import (
	"os"
	"syscall"
)

// ownGroup lets killGroup reach a server's children, and ends the server even if this program is killed.
func ownGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
}

func killGroup(leader *os.Process) {
	_ = syscall.Kill(-leader.Pid, syscall.SIGKILL) // it fails only if they have all ended
}

// freeze stops a process as a machine that hangs would: its sockets stay open.
func freeze(p *os.Process) (thaw func(), err error) {
	return func() { _ = p.Signal(syscall.SIGCONT) }, p.Signal(syscall.SIGSTOP) // a thaw fails only if the process has ended
}

// settleDisk keeps a run from paying for what an earlier one left unwritten.
func settleDisk() { syscall.Sync() }
