//go:build interop

package interop

import (
	"bytes"
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	// patience bounds every wait. Only a failing test uses it up.
	patience     = 2 * time.Minute
	pollInterval = 20 * time.Millisecond
	logTailBytes = 2000
)

// process is a server that runs until its test ends.
type process struct {
	name   string
	exited chan struct{}
	stop   func()
}

// command makes a command that no broker setting in the caller's environment can point elsewhere.
func command(ctx context.Context, variables []string, program string, arguments ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, arguments...)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return slices.ContainsFunc([]string{"FERRY_", "RABBITMQ_", "ERL_", "AMQP_", "CELERY_"}, func(prefix string) bool {
			return strings.HasPrefix(variable, prefix)
		})
	}), variables...)
	cmd.SysProcAttr = endWithParent()
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 30 * time.Second
	return cmd
}

func start(t *testing.T, dir string, variables []string, program string, arguments ...string) *process {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	defer log.Close()
	ctx, cancel := context.WithCancel(context.Background())
	cmd := command(ctx, variables, program, arguments...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, log, log
	p := &process{name: filepath.Base(program), exited: make(chan struct{})}
	p.stop = func() { cancel(); <-p.exited }
	must(t, cmd.Start())
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // a server that ends early fails the test through its clients
	}()
	t.Cleanup(func() {
		p.stop()
		if text, _ := os.ReadFile(log.Name()); t.Failed() && len(text) > 0 {
			t.Logf("the log of %s ends:\n%s", p.name, text[max(0, len(text)-logTailBytes):])
		}
	})
	return p
}

func (p *process) awaitListener(t *testing.T, address string) {
	t.Helper()
	eventually(t, p.name+" to listen", func() bool {
		select {
		case <-p.exited:
			t.Fatalf("%s ended before it listened on %s", p.name, address)
		default:
		}
		socket, err := net.Dial("tcp", address)
		if err == nil {
			socket.Close()
		}
		return err == nil
	})
}

// run returns the standard output of a program that must succeed.
func run(t *testing.T, variables []string, input, program string, arguments ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	var diagnostics bytes.Buffer
	cmd := command(ctx, variables, program, arguments...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &diagnostics
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, output, &diagnostics)
	}
	return string(output)
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s", patience, what)
		}
	}
}

// freeAddresses finds distinct loopback ports by holding them all at once.
func freeAddresses(t *testing.T, count int) []string {
	t.Helper()
	addresses := make([]string, count)
	for i := range addresses {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		defer listener.Close()
		addresses[i] = listener.Addr().String()
	}
	return addresses
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
