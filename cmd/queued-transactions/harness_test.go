package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/topology"
)

const (
	// runAs in the environment makes the test binary the example, or a node.
	runAs = "RUN_TEST_BINARY_AS"
	// patience bounds every wait. Only a hang should reach it.
	patience = 60 * time.Second
)

func TestMain(m *testing.M) {
	switch os.Getenv(runAs) {
	case "example":
		main()
	case "node":
		running, err := node.Start(node.Config{Dir: os.Args[1], Listen: os.Args[2], AMQP: os.Args[2], HTTP: os.Args[3]})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("serving")
		_, _ = io.Copy(io.Discard, os.Stdin) // until the test has gone
		_ = running.Close()
	default:
		os.Exit(m.Run())
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually polls another process, which has no way to announce a change.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for poll := time.Tick(2 * time.Millisecond); !holds(); <-poll {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// program is a process that can be killed and started again. It gets Enter after each line that it prints, but for one.
type program struct {
	t    *testing.T
	kind string
	args []string

	command  *exec.Cmd
	keyboard io.Writer
	reading  sync.WaitGroup
	holdAt   atomic.Pointer[string] // nil once it is held there
}

func newProgram(t *testing.T, kind string, args ...string) *program {
	p := &program{t: t, kind: kind, args: args}
	t.Cleanup(p.kill)
	return p
}

func (p *program) start() {
	self, err := os.Executable()
	check(p.t, err)
	command := exec.Command(self, p.args...)
	command.Env, command.Stderr = append(os.Environ(), runAs+"="+p.kind, "GORACE=atexit_sleep_ms=0 halt_on_error=1"), p.t.Output()
	keyboard, err := command.StdinPipe()
	check(p.t, err)
	screen, err := command.StdoutPipe()
	check(p.t, err)
	check(p.t, command.Start())
	p.command, p.keyboard = command, keyboard
	p.reading.Go(func() {
		for lines := bufio.NewScanner(screen); lines.Scan(); {
			if line := p.holdAt.Load(); line != nil && *line == lines.Text() {
				p.holdAt.Store(nil)
			} else {
				_, _ = fmt.Fprintln(keyboard) // it may have been killed
			}
		}
	})
}

// runTo calls begin, and returns when the program has printed the line and waits there.
func (p *program) runTo(line string, begin func()) {
	p.t.Helper()
	p.holdAt.Store(&line)
	begin()
	eventually(p.t, fmt.Sprintf("%q prints %q", p.args, line), func() bool { return p.holdAt.Load() == nil })
}

func (p *program) resume() { _, _ = fmt.Fprintln(p.keyboard) } // it may have ended

func (p *program) wait() error {
	command := p.command
	defer time.AfterFunc(patience, func() { _ = command.Process.Kill() }).Stop()
	p.reading.Wait()
	p.command = nil
	return command.Wait()
}

// kill sends SIGKILL.
func (p *program) kill() {
	if p.command != nil {
		_ = p.command.Process.Kill() // it may have ended
		_ = p.wait()
	}
}

func (p *program) crash() {
	p.kill()
	p.start()
}

// site is a node in a process of its own. The other site knows only its front, where the test passes packets on.
type site struct {
	*program
	address, http string // address is for both links and AMQP
	front         net.PacketConn
}

func (s *site) url() string { return "amqp://guest:guest@" + s.address }

func (s *site) crash() {
	s.kill()
	s.runTo("serving", s.start)
}

func (s *site) status() (status node.Status) {
	response, err := http.Get("http://" + s.http + "/api/v1/status")
	check(s.t, err)
	defer response.Body.Close()
	check(s.t, json.NewDecoder(response.Body).Decode(&status))
	return status
}

func (s *site) holds(queue string) int {
	for _, each := range s.status().Queues {
		if each.Name == queue {
			return each.Ready + each.Unacked
		}
	}
	s.t.Fatalf("there is no queue %q", queue)
	return 0
}

func (s *site) backlog() (messages int64) {
	for _, each := range s.status().Backlogs {
		messages += each.Messages
	}
	return messages
}

type network struct {
	shop, bank *site
	cut        atomic.Bool
	lost       atomic.Int64 // packets
}

// startNetwork runs the example's topology, with only its ports changed.
func startNetwork(t *testing.T) *network {
	source, err := os.ReadFile("../../configs/queued-transactions.toml")
	check(t, err)
	dir, text := t.TempDir(), string(source)
	newSite := func(name, declared string) *site {
		address := freeAddress(t)
		front, err := net.ListenPacket("udp", address)
		check(t, err)
		deaf, err := net.Listen("tcp", address) // where the sites look for a way round a cut
		check(t, err)
		t.Cleanup(func() { _, _ = front.Close(), deaf.Close() })
		text = strings.Replace(text, `"`+declared+`"`, `"`+front.LocalAddr().String()+`"`, 1)
		s := &site{address: freeAddress(t), http: freeAddress(t), front: front}
		s.program = newProgram(t, "node", filepath.Join(dir, name), s.address, s.http)
		return s
	}
	n := &network{bank: newSite("bank", "127.0.0.1:7400"), shop: newSite("shop", "127.0.0.1:7401")}
	parsed, problems := topology.Parse("example.toml", []byte(text))
	if parsed == nil || strings.Contains(text, `:7400"`) || strings.Contains(text, `:7401"`) {
		t.Fatal(problems, text)
	}
	_, err = node.Init(parsed, dir)
	check(t, err)
	for from, to := range map[*site]*site{n.shop: n.bank, n.bank: n.shop} {
		target, err := net.ResolveUDPAddr("udp", to.address)
		check(t, err)
		go n.carry(to.front, from.front, target)
	}
	n.bank.crash()
	n.shop.crash()
	return n
}

func (n *network) carry(in, out net.PacketConn, target net.Addr) {
	for packet := make([]byte, 1<<16); ; {
		size, _, err := in.ReadFrom(packet)
		switch {
		case err != nil:
			return
		case n.cut.Load():
			n.lost.Add(1)
		default:
			_, _ = out.WriteTo(packet[:size], target) // UDP may lose it
		}
	}
}

var portsDealt int

// freeAddress deals ports from below those that the system picks, so that none is taken while its node is down.
func freeAddress(t *testing.T) string {
	const first, count = 16000, 4000
	for range count {
		portsDealt++
		address := fmt.Sprint("127.0.0.1:", first+(os.Getpid()*10+portsDealt)%count)
		stream, err := net.Listen("tcp", address)
		if err != nil {
			continue
		}
		packets, err := net.ListenPacket("udp", address)
		if check(t, stream.Close()); err == nil {
			check(t, packets.Close())
			return address
		}
	}
	t.Fatal("no free port")
	return ""
}
