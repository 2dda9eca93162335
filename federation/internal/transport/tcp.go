package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/federation/internal/transport/mux"
)

// tcpWindowBytes covers 150 ms at 800 Mbit/s. Memory is taken only for what is left unread.
const tcpWindowBytes = 16 << 20

// A write that takes this long has waited for room in the socket.
const waitedWrite = 100 * time.Millisecond

// DialTCP makes a connection to the named site out of a socket that it then owns, giving up after timeout.
func (e *Endpoint) DialTCP(ctx context.Context, peer string, socket net.Conn, timeout time.Duration) (*Conn, error) {
	c, err := e.secure(ctx, socket, peer, timeout)
	if err != nil {
		return nil, err
	}
	return c, c.openStreams()
}

// secure runs the TLS handshake: as the dialler of peer, or as the acceptor if peer is empty.
func (e *Endpoint) secure(ctx context.Context, socket net.Conn, peer string, timeout time.Duration) (*Conn, error) {
	tune(socket)
	dialled := peer != ""
	t := &tcpCarrier{socket: &countedSocket{Conn: socket}}
	trust, gathering := e.acceptConfig(), &gatheringSocket{Conn: t.socket}
	secured := tls.Server(gathering, trust)
	if dialled {
		secured = tls.Client(t.socket, e.tlsConfig(peer))
	}
	t.Session = mux.New(secured, dialled)
	t.socket.heard, t.socket.drained = t.Heard, t.Drained
	began := time.Now()
	_ = socket.SetDeadline(began.Add(timeout))
	if err := secured.HandshakeContext(ctx); err != nil {
		abandon(socket)
		return nil, explainHandshake(err)
	}
	if secured.ConnectionState().NegotiatedProtocol == stripeProtocol {
		e.joinDirect(&directConn{socket: socket, gathering: gathering, secured: secured})
		return nil, errWasStripe
	}
	_ = socket.SetDeadline(time.Time{})
	e.listening.Go(func() {
		defer context.AfterFunc(e.ctx, func() { t.close(Leaving, "the site is shutting down") })()
		t.Run()
		abandon(socket)
	})
	c := newConn(t, secured.ConnectionState(), dialled)
	c.HandshakeTime = time.Since(began)
	return c, nil
}

// explainHandshake takes for a refusal whatever is not the path's doing.
func explainHandshake(err error) error {
	err = explain(err)
	_, ofThePath := errors.AsType[net.Error](err)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return ErrNoAnswer
	case ofThePath || errors.Is(err, errHungUp) || errors.Is(err, context.Canceled) || CodeOf(err) != 0:
		return err
	}
	return &ClosedError{Code: Refused, Reason: printable(err.Error())}
}

// bare unwraps a socket whose first byte was read to tell it from a replica's.
func bare(socket net.Conn) net.Conn {
	if wrapped, ok := socket.(interface{ NetConn() net.Conn }); ok {
		return wrapped.NetConn()
	}
	return socket
}

// tune turns off the system's keep-alives, which a metered link cannot afford.
func tune(socket net.Conn) {
	if tcp, ok := bare(socket).(*net.TCPConn); ok {
		_ = tcp.SetKeepAlive(false)
		limitUnsent(tcp)
	}
}

// abandon closes a socket without leaving the system to repeat its last bytes into a dead path.
func abandon(socket net.Conn) {
	if tcp, ok := bare(socket).(interface{ SetLinger(seconds int) error }); ok {
		_ = tcp.SetLinger(0)
	}
	_ = socket.Close()
}

type countedSocket struct {
	net.Conn
	heard     func(bytes int)
	drained   func()
	sentBytes atomic.Uint64
}

func (s *countedSocket) Read(into []byte) (int, error) {
	n, err := s.Conn.Read(into)
	if n > 0 {
		s.heard(n)
	}
	return n, err
}

func (s *countedSocket) Write(data []byte) (int, error) {
	began := time.Now()
	n, err := s.Conn.Write(data)
	s.sentBytes.Add(uint64(n))
	if err == nil && time.Since(began) >= waitedWrite {
		s.drained()
	}
	return n, err
}

type tcpCarrier struct {
	*mux.Session
	socket *countedSocket
}

func (c *tcpCarrier) RemoteAddr() net.Addr           { return c.socket.RemoteAddr() }
func (c *tcpCarrier) ping(func([]byte))              { c.Ping() }
func (c *tcpCarrier) close(code Code, reason string) { c.Close(uint64(code), reason) }

func (c *tcpCarrier) open() (carriedStream, error) {
	stream, err := c.Open()
	return tcpStream{stream}, err
}

func (c *tcpCarrier) accept(ctx context.Context) (carriedStream, error) {
	stream, err := c.Accept(ctx)
	return tcpStream{stream}, err
}

func (c *tcpCarrier) counters() counters {
	stats := c.Stats()
	return counters{
		rtt: stats.SmoothedRTT, deviation: stats.MeanDeviation,
		sentBytes: c.socket.sentBytes.Load(), receivedBytes: stats.ReceivedBytes, waiting: stats.Waiting,
		acknowledged: uint64(stats.SmoothedRTT + stats.MeanDeviation),
	}
}

type tcpStream struct{ *mux.Stream }

func (s tcpStream) stand(urgency byte) { s.Tune(int(urgency), tcpWindowBytes) }
