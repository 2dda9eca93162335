package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	stopTimeout  = 20 * time.Second
	logTailBytes = 1200
)

// process is a server that a rig started.
type process struct {
	name, logPath string
	command       *exec.Cmd
	ended         chan struct{}
	gentle        bool // it has something to write before it ends
}

// spawn starts a program at one end. No broker setting in the caller's environment reaches it.
func (r *rig) spawn(at end, name string, variables []string, program string, arguments ...string) (*process, error) {
	log, err := os.CreateTemp(r.dir, "log-")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p := &process{name: name + " at the " + at.name, logPath: log.Name(), command: exec.Command(program, arguments...), ended: make(chan struct{})}
	p.command.Env = append(slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "FERRY_") || strings.HasPrefix(variable, "RABBITMQ_") || strings.HasPrefix(variable, "ERL_")
	}), variables...)
	p.command.Stdout, p.command.Stderr, p.command.SysProcAttr = log, log, ownGroup()
	if err := at.namespace.Do(p.command.Start); err != nil {
		return nil, err
	}
	go func() {
		_ = p.command.Wait() // a server that ends early fails the run through its clients
		close(p.ended)
	}()
	r.processes = append(r.processes, p)
	return p, nil
}

func (p *process) hasEnded() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// stop kills outright where it can, for the data is about to be deleted.
func (p *process) stop() {
	if p.gentle && p.command.Process.Signal(syscall.SIGTERM) == nil {
		select {
		case <-p.ended:
		case <-time.After(stopTimeout):
		}
	}
	p.kill()
}

func (p *process) kill() {
	if !p.hasEnded() {
		killGroup(p.command.Process)
	}
	<-p.ended
}

// mebibytes reads a line of Linux's account of the process's memory: VmRSS is resident now, VmHWM the most
// ever, and RssAnon the part of VmRSS that no file backs.
func (p *process) mebibytes(field string) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.command.Process.Pid))
	if err != nil {
		return 0, err
	}
	var kibibytes float64
	_, value, _ := strings.Cut(string(status), field+":")
	_, err = fmt.Sscan(value, &kibibytes)
	return kibibytes / 1024, err
}

func (r *rig) logTails() (tails error) {
	for _, p := range r.processes {
		if log, _ := os.ReadFile(p.logPath); len(log) > 0 {
			tails = errors.Join(tails, fmt.Errorf("--- the log of %s ends:\n%s", p.name, log[max(0, len(log)-logTailBytes):]))
		}
	}
	return tails
}
