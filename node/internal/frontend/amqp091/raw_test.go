package amqp091

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/ferrymq/ferry/node/internal/frontend/amqp091/wire"
	"github.com/ferrymq/ferry/node/internal/props"
)

// pipes is a listener of unbuffered connections, which work in a synctest bubble.
type pipes struct {
	accepted chan net.Conn
	closed   chan struct{}
}

type pipeFrom struct {
	net.Conn
	peer net.Addr
}

func (p pipeFrom) RemoteAddr() net.Addr { return p.peer }

func newPipes() *pipes { return &pipes{make(chan net.Conn), make(chan struct{})} }

func (p *pipes) Addr() net.Addr { return &net.TCPAddr{} }

func (p *pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.accepted:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *pipes) Close() error {
	select {
	case <-p.closed:
	default:
		close(p.closed)
	}
	return nil
}

// dial makes a connection that claims to come from the given address.
func (p *pipes) dial(t testing.TB, from string) *raw {
	near, far := net.Pipe()
	p.accepted <- pipeFrom{far, &net.TCPAddr{IP: net.ParseIP(from), Port: 1}}
	return newRaw(t, near)
}

// raw is a client that sends whatever it is told to.
type raw struct {
	t      testing.TB
	conn   net.Conn
	unread []byte
}

func newRaw(t testing.TB, conn net.Conn) *raw {
	t.Cleanup(func() { _ = conn.Close() })
	return &raw{t: t, conn: conn}
}

func (s *site) dialRaw() *raw { return newRaw(s.t, must(net.Dial("tcp", s.address()))) }

func on(channel uint16, method wire.Method) []byte { return wire.AppendMethod(nil, channel, method) }

func header(channel uint16, bodyBytes uint64, properties string) []byte {
	payload := binary.BigEndian.AppendUint64([]byte{0, 60, 0, 0}, bodyBytes)
	return wire.AppendFrame(nil, wire.FrameHeader, channel, append(payload, properties...))
}

func body(channel uint16, text string) []byte {
	return wire.AppendFrame(nil, wire.FrameBody, channel, []byte(text))
}

const noProperties = "\x00\x00"

func rawMessage(channel uint16, publish wire.BasicPublish, text string) []byte {
	return slices.Concat(on(channel, &publish), header(channel, uint64(len(text)), noProperties), body(channel, text))
}

func (r *raw) send(frames ...[]byte) {
	r.t.Helper()
	check(r.t, second(r.conn.Write(slices.Concat(frames...))))
}

// sendUntilStalled repeats frames until the server stops reading them, and returns how often it took them.
func (r *raw) sendUntilStalled(frames []byte, most int) int {
	r.t.Helper()
	for sent := range most {
		check(r.t, r.conn.SetWriteDeadline(time.Now().Add(time.Second)))
		if _, err := r.conn.Write(frames); errors.Is(err, os.ErrDeadlineExceeded) {
			check(r.t, r.conn.SetWriteDeadline(time.Time{}))
			return sent
		}
	}
	r.t.Fatalf("the server took all %d without pushing back", most)
	return most
}

func (r *raw) frame() (wire.Frame, error) {
	for {
		frame, size, err := wire.CutFrame(r.unread, maxFrameBytes)
		if r.unread = r.unread[size:]; size > 0 || err != nil {
			return frame, err
		}
		_ = r.conn.SetReadDeadline(time.Now().Add(patience)) // a closed connection fails the read too
		r.unread = slices.Grow(r.unread, 4096)
		received, err := r.conn.Read(r.unread[len(r.unread):cap(r.unread)])
		if r.unread = r.unread[:len(r.unread)+received]; err != nil {
			return frame, err
		}
	}
}

// method returns the next method, skipping other frames.
func (r *raw) method() wire.Method {
	r.t.Helper()
	for {
		frame, err := r.frame()
		if check(r.t, err); frame.Type == wire.FrameMethod {
			return must(new(connection).parse(frame))
		}
	}
}

func next[M wire.Method](r *raw) M {
	r.t.Helper()
	method := r.method()
	wanted, ok := method.(M)
	if !ok {
		r.t.Fatalf("got %T %+v, want %T", method, method, wanted)
	}
	return wanted
}

func (r *raw) logIn() *raw {
	r.send([]byte(wire.ProtocolHeader))
	next[*wire.ConnectionStart](r)
	properties := props.Table{{Name: "capabilities", Value: props.Table{{Name: "connection.blocked", Value: true}}}}
	r.send(on(0, &wire.ConnectionStartOk{Properties: properties, Mechanism: "PLAIN", Response: "\x00guest\x00guest"}))
	return r
}

// open does the handshake, and opens channels 1 to 3.
func (r *raw) open(limits wire.Limits) *raw {
	next[*wire.ConnectionTune](r.logIn())
	r.send(on(0, &wire.ConnectionTuneOk{Limits: limits}), on(0, &wire.ConnectionOpen{Vhost: "/"}))
	next[*wire.ConnectionOpenOk](r)
	for channel := range uint16(3) {
		r.send(on(channel+1, &wire.ChannelOpen{}))
		next[*wire.ChannelOpenOk](r)
	}
	return r
}

func (r *raw) wantClose(code wire.Code) {
	r.t.Helper()
	if closed := next[*wire.ConnectionClose](r); closed.Code != code {
		r.t.Fatalf("closed with %d %s, want %d", closed.Code, closed.Text, code)
	}
}

func (r *raw) wantEnd() {
	r.t.Helper()
	equal(r.t, "end of the connection", second(r.frame()), io.EOF)
}
