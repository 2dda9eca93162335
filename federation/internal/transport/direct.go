package transport

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/federation/internal/transport/stripe"
)

// A direct stripe is TLS over TCP, to the port of the link's own QUIC connection. It begins with the ticket alone.
const directTimeout = 3 * time.Second

var errWasStripe = errors.New("the connection was a stripe")

// DialDirect opens a direct stripe to where the connection leads.
func (s *Stripes) DialDirect(ctx context.Context, dial func(context.Context, string) (net.Conn, error)) (stripe.Extra, error) {
	ctx, cancel := context.WithTimeout(ctx, directTimeout)
	defer cancel()
	socket, err := dial(ctx, s.conn.quic.RemoteAddr().String())
	if err != nil {
		return nil, err
	}
	tune(socket)
	trust, gathering := s.endpoint.tlsConfig(s.conn.Peer), &gatheringSocket{Conn: socket}
	trust.NextProtos = []string{stripeProtocol}
	c := &directConn{socket: socket, gathering: gathering, secured: tls.Client(gathering, trust)}
	defer context.AfterFunc(ctx, c.Close)()
	if err = c.secured.Handshake(); err == nil && !s.isPeer(c.secured.ConnectionState()) {
		err = errors.New("the link is with another key")
	}
	if err == nil {
		gathering.begin()
		_, err = c.Write(s.ticket[:])
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (s *Stripes) isPeer(state tls.ConnectionState) bool {
	key, _ := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey)
	return state.NegotiatedProtocol == stripeProtocol && s.conn.Key.Equal(key)
}

// joinDirect takes an accepted direct stripe, whose socket still has the handshake's deadline, to its link.
func (e *Endpoint) joinDirect(c *directConn) {
	var shown ticket
	_, err := io.ReadFull(c, shown[:])
	e.stripeHosts.mu.Lock()
	host := e.stripeHosts.byTicket[shown]
	e.stripeHosts.mu.Unlock()
	if err != nil || host == nil || !host.isPeer(c.secured.ConnectionState()) {
		c.Close()
		return
	}
	_ = c.socket.SetDeadline(time.Time{})
	c.gathering.begin()
	host.adopt(stripe.DirectNumber, c)
}

type directConn struct {
	socket                   net.Conn
	gathering                *gatheringSocket
	secured                  *tls.Conn
	sentBytes, receivedBytes atomic.Int64
}

func (c *directConn) Close() { abandon(c.socket) }

func (c *directConn) Path() stripe.Path {
	return stripe.Path{SentBytes: c.sentBytes.Load(), ReceivedBytes: c.receivedBytes.Load()}
}

func (c *directConn) Read(into []byte) (int, error) {
	n, err := c.secured.Read(into)
	c.receivedBytes.Add(int64(n))
	return n, err
}

func (c *directConn) Write(data []byte) (int, error) {
	n, err := c.secured.Write(data)
	if c.sentBytes.Add(int64(n)); err == nil {
		err = c.gathering.flush()
	}
	return n, err
}

// gatheringSocket, once begun, makes one system call of the many records that TLS cuts a write into.
type gatheringSocket struct {
	net.Conn

	mu              sync.Mutex // a reader writes too, if TLS has an alert to send
	begun           bool
	gathered, spare []byte
}

func (s *gatheringSocket) begin() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.begun = true
}

func (s *gatheringSocket) Write(data []byte) (int, error) {
	s.mu.Lock()
	if !s.begun {
		s.mu.Unlock()
		return s.Conn.Write(data)
	}
	defer s.mu.Unlock()
	s.gathered = append(s.gathered, data...)
	return len(data), nil
}

// flush must not overlap with itself.
func (s *gatheringSocket) flush() error {
	s.mu.Lock()
	out := s.gathered
	s.gathered, s.spare = s.spare[:0], out
	s.mu.Unlock()
	_, err := s.Conn.Write(out)
	return err
}
