package stomp

import (
	"bufio"
	"io"
	"net"
	"reflect"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience only ends a test that has already failed.
const patience = 30 * time.Second

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %#v, want %#v", got, want)
	}
}

// heldDisk makes every fsync wait while there is a channel in hold.
type heldDisk struct {
	store.Disk
	hold atomic.Pointer[chan struct{}]
}

type heldFile struct {
	store.File
	disk *heldDisk
}

func (d *heldDisk) Open(path string, create bool) (store.File, error) {
	file, err := d.Disk.Open(path, create)
	if err != nil {
		return nil, err
	}
	return heldFile{file, d}, nil
}

func (f heldFile) Sync() error {
	if hold := f.disk.hold.Load(); hold != nil {
		<-*hold
	}
	return f.File.Sync()
}

// site is a real store, core and server.
type site struct {
	t       *testing.T
	dir     string
	disk    *heldDisk
	store   *store.Store
	core    *broker.Broker
	gate    *auth.Gate
	server  *Server
	address string // empty in virtual time, where clients come through pipes
}

func startInBubble(t *testing.T) *site {
	s := &site{t: t, dir: t.TempDir(), disk: &heldDisk{Disk: store.OSDisk()}}
	s.open()
	t.Cleanup(s.stop)
	return s
}

func start(t *testing.T) *site {
	t.Parallel()
	s := startInBubble(t)
	s.listen()
	return s
}

func (s *site) open() {
	s.store = must(store.Open(s.dir, store.Options{Disk: s.disk}))
	s.core = must(broker.New(s.store, nil))
	s.gate = auth.New(s.core)
	s.server = New(s.gate, Options{Version: "1.2.3"})
}

func (s *site) listen() {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	s.address = listener.Addr().String()
	s.server.Serve(listener)
}

func (s *site) stop() {
	s.core.Close()
	equal(s.t, s.server.Close(), nil)
	equal(s.t, s.store.Close(), nil)
}

func (s *site) restart() {
	s.stop()
	s.open()
	s.listen()
}

// queues counts each queue's messages, ready or held.
func (s *site) queues() map[string]int {
	counts := map[string]int{}
	for _, queue := range s.core.Inventory.QueueStatuses() {
		counts[queue.Name] = queue.Ready + queue.Unacked
	}
	return counts
}

// peer speaks raw frames. It shares no code with the server, and unescapes nothing.
type peer struct {
	t    *testing.T
	conn net.Conn
	in   *bufio.Reader
}

type loopback struct{ net.Conn }

func (loopback) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }

func (s *site) dial() *peer {
	conn, far := net.Pipe()
	if s.address == "" {
		s.server.ServeConn(loopback{far})
	} else {
		conn = must(net.Dial("tcp", s.address))
	}
	s.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	return &peer{s.t, conn, bufio.NewReader(conn)}
}

func (s *site) connect(headers ...string) *peer {
	s.t.Helper()
	p := s.dial()
	p.send(strings.Join(append(append([]string{"CONNECT"}, headers...), "accept-version:1.1,1.2"), "|"))
	p.expect("CONNECTED")
	return p
}

// wire spells frames that are written as COMMAND|header|header||body.
func wire(frames ...string) (text string) {
	for _, each := range frames {
		head, body, _ := strings.Cut(each, "||")
		text += strings.ReplaceAll(head, "|", "\n") + "\n\n" + body + "\x00"
	}
	return text
}

func (p *peer) raw(text string)       { must(io.WriteString(p.conn, text)) }
func (p *peer) send(frames ...string) { p.raw(wire(frames...)) }

// do sends frames, and waits for the receipt of the last.
func (p *peer) do(frames ...string) {
	p.t.Helper()
	last := &frames[len(frames)-1]
	command, rest, _ := strings.Cut(*last+"|", "|")
	*last = strings.TrimSuffix(command+"|receipt:done|"+rest, "|")
	p.send(frames...)
	p.expect("RECEIPT", "receipt-id:done")
}

// received is a frame's headers, with its command and body under those names in capitals.
type received map[string]string

func (p *peer) next() received {
	p.t.Helper()
	f := received{}
	for f["COMMAND"] == "" {
		f["COMMAND"] = strings.TrimSuffix(must(p.in.ReadString('\n')), "\n")
	}
	for line := must(p.in.ReadString('\n')); line != "\n"; line = must(p.in.ReadString('\n')) {
		name, value, _ := strings.Cut(line[:len(line)-1], ":")
		f[name] = value
	}
	count, _ := strconv.Atoi(f["content-length"])
	body := make([]byte, count+1)
	must(io.ReadFull(p.in, body))
	equal(p.t, body[count], byte(0))
	f["BODY"] = string(body[:count])
	return f
}

func (p *peer) expect(command string, headers ...string) received {
	p.t.Helper()
	f := p.next()
	for _, each := range append(headers, "COMMAND:"+command) {
		if name, value, _ := strings.Cut(each, ":"); f[name] != value {
			p.t.Fatalf("want %.200q in %.200q", each, f)
		}
	}
	return f
}

// hears expects messages with these bodies, and gives their ack ids.
func (p *peer) hears(bodies ...string) (ids []string) {
	p.t.Helper()
	for _, body := range bodies {
		ids = append(ids, p.expect("MESSAGE", "BODY:"+body)["message-id"])
	}
	return ids
}

// quiet shows that no message is due, since any would come before a receipt.
func (p *peer) quiet() {
	p.t.Helper()
	p.do("BEGIN|transaction:quiet", "ABORT|transaction:quiet")
}

func (p *peer) fails(cause string, headers ...string) {
	p.t.Helper()
	if f := p.expect("ERROR", headers...); !strings.Contains(f["message"]+f["BODY"], cause) {
		p.t.Errorf("%q does not say %q", f, cause)
	}
	if _, err := p.in.ReadByte(); err != io.EOF {
		p.t.Errorf("after the error: %v, want the end", err)
	}
	_ = p.conn.Close()
}
