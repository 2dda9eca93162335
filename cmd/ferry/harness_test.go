package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

const (
	// asFerry in the environment makes the test binary behave as the ferry program.
	asFerry = "RUN_TEST_BINARY_AS_FERRY"
	// patience bounds every wait. It is no measure of speed: only a hang should reach it.
	patience = 90 * time.Second
)

func TestMain(m *testing.M) {
	if os.Getenv(asFerry) != "" {
		main()
	}
	os.Exit(m.Run())
}

// transcript is output that a test can read while the process still writes.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *transcript) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(data)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// process is one run of ferry.
type process struct {
	*exec.Cmd
	t              *testing.T
	stdout, stderr transcript
	ended          chan struct{}
}

// ferry prepares a command line, which sees none of the developer's FERRY_* variables.
func ferry(t *testing.T, args ...string) *process {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	p := &process{Cmd: exec.CommandContext(t.Context(), self, args...), t: t, ended: make(chan struct{})}
	p.Env = slices.DeleteFunc(os.Environ(), func(pair string) bool { return strings.HasPrefix(pair, "FERRY_") })
	p.Env = append(p.Env, asFerry+"=1", "FERRY_MQTT=off", "GORACE=atexit_sleep_ms=0")
	p.Stdout, p.Stderr = &p.stdout, &p.stderr
	return p
}

func (p *process) with(variables ...string) *process {
	p.Env = append(p.Env, variables...)
	return p
}

func (p *process) reading(input string) *process {
	p.Stdin = strings.NewReader(input)
	return p
}

func (p *process) String() string {
	tail := func(text string) string { return text[max(0, len(text)-4000):] }
	return fmt.Sprintf("ferry %s\n--- stdout\n%s--- stderr\n%s", strings.Join(p.Args[1:], " "), tail(p.stdout.String()), tail(p.stderr.String()))
}

// start leaves the process running, at most until the test ends.
func (p *process) start() *process {
	p.t.Helper()
	if err := p.Start(); err != nil {
		p.t.Fatal(err)
	}
	go func() {
		_ = p.Wait() // exits reads the status
		close(p.ended)
	}()
	p.t.Cleanup(func() {
		<-p.ended
		if _, report, found := strings.Cut(p.stderr.String(), "WARNING: DATA RACE"); found {
			p.t.Errorf("data race in ferry %q:%s", p.Args[1:], report)
		}
	})
	return p
}

// exits runs the process if it has not started, and expects this exit status.
func (p *process) exits(status int) *process {
	p.t.Helper()
	if p.Process == nil {
		p.start()
	}
	select {
	case <-p.ended:
	case <-time.After(patience):
		p.t.Fatalf("still running: %s", p)
	}
	if got := p.ProcessState.ExitCode(); got != status {
		p.t.Fatalf("exit status %d, want %d: %s", got, status, p)
	}
	return p
}

func (p *process) signal(signal syscall.Signal) *process {
	p.t.Helper()
	if err := p.Process.Signal(signal); err != nil {
		p.t.Fatalf("%v: %s", err, p)
	}
	return p
}

// prints expects each phrase on standard output.
func (p *process) prints(phrases ...string) *process { p.t.Helper(); return p.has(&p.stdout, phrases) }

// logs expects each phrase on standard error.
func (p *process) logs(phrases ...string) *process { p.t.Helper(); return p.has(&p.stderr, phrases) }

func (p *process) has(output *transcript, phrases []string) *process {
	p.t.Helper()
	// Where a line is wrapped depends on the ports and times in it.
	text := output.String()
	unwrapped := strings.Join(strings.Fields(text), " ")
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) && !strings.Contains(unwrapped, phrase) {
			p.t.Errorf("missing %q: %s", phrase, p)
		}
	}
	return p
}

func (p *process) printsOnly(want string) *process {
	p.t.Helper()
	if p.stdout.String() != want {
		p.t.Errorf("want exactly %q: %s", want, p)
	}
	return p
}

// await polls, and fails at once if the process ends first.
func (p *process) await(what string, holds func() bool) {
	p.t.Helper()
	eventually(p.t, what, func() bool {
		select {
		case <-p.ended:
			p.t.Fatalf("ended before %s: %s", what, p)
		default:
		}
		return holds()
	})
}

func (p *process) awaitOutput(output *transcript, phrase string) {
	p.t.Helper()
	p.await("it says "+phrase, func() bool { return strings.Contains(output.String(), phrase) })
}

func (p *process) decode(into any) {
	p.t.Helper()
	if err := json.Unmarshal([]byte(p.stdout.String()), into); err != nil {
		p.t.Fatalf("%v: %s", err, p)
	}
}

// eventually polls another process, which has no way to announce a change.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for poll := time.Tick(10 * time.Millisecond); !holds(); <-poll {
		if ctx.Err() != nil {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

var portsDealt atomic.Int32

// freeAddress deals ports from below the range that the system gives to port 0
// and to outgoing connections, so nothing takes one while its site restarts.
func freeAddress(t *testing.T) string {
	const first, count = 20000, 12000
	for range count {
		address := fmt.Sprint("127.0.0.1:", first+(os.Getpid()%60*200+int(portsDealt.Add(1)))%count)
		if isFree(address) {
			return address
		}
	}
	t.Fatal("no free port")
	return ""
}

func isFree(address string) bool {
	stream, err := net.Listen("tcp", address)
	if err != nil {
		return false
	}
	defer stream.Close()
	packets, err := net.ListenPacket("udp", address)
	return err == nil && packets.Close() == nil
}
