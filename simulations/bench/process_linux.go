package main

import (
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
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

// groupCPU is the processor time that the live processes of a group have used, in the kernel too. RabbitMQ is several.
func groupCPU(group int) (total time.Duration, err error) {
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name()) // what is no process gives 0
		if its, err := syscall.Getpgid(pid); pid == 0 || err != nil || its != group {
			continue
		}
		total += processCPU(pid)
	}
	return total, err
}

// processCPU is 0 for a process that has ended.
func processCPU(pid int) time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(int32(^pid<<3|2), &used) // the number that clock_getcpuclockid gives
	return time.Duration(used.Nano())
}
