package main

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

const (
	startTimeout = 30 * time.Second
	stopTimeout  = 20 * time.Second
	logTailBytes = 2000
)

// process is a broker that a run started.
type process struct {
	name, logPath string
	command       *exec.Cmd
}

func (r *run) spawn(name, program string, arguments ...string) error {
	log, err := os.Create(filepath.Join(r.dir, name+".log"))
	if err != nil {
		return err
	}
	defer log.Close()
	command := exec.Command(program, arguments...)
	command.Stdout, command.Stderr = log, log
	if err := command.Start(); err != nil {
		return err
	}
	r.processes = append(r.processes, &process{name, log.Name(), command})
	return nil
}

// stop ends the process and returns the CPU time that it used.
func (p *process) stop() time.Duration {
	patience := stopTimeout
	if p.command.Process.Signal(syscall.SIGTERM) != nil {
		patience = 0 // Windows has no such signal
	}
	killer := time.AfterFunc(patience, func() { _ = p.command.Process.Kill() })
	defer killer.Stop()
	_ = p.command.Wait() // how it ends says nothing about the messages, which are checked already
	return p.command.ProcessState.UserTime() + p.command.ProcessState.SystemTime()
}

func (p *process) logTail() []byte {
	log, err := os.ReadFile(p.logPath)
	if err != nil {
		return []byte(err.Error())
	}
	return log[max(0, len(log)-logTailBytes):]
}

// freeAddresses finds distinct loopback ports by holding them all at once.
func freeAddresses(count int) (addresses []string, err error) {
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses, nil
}

// whenReady repeats an attempt while a broker starts.
func whenReady[T any](ctx context.Context, attempt func() (T, error)) (T, error) {
	for deadline := time.Now().Add(startTimeout); ; time.Sleep(20 * time.Millisecond) {
		if value, err := attempt(); err == nil || ctx.Err() != nil || time.Now().After(deadline) {
			return value, err
		}
	}
}
