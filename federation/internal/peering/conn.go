package peering

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"
)

// Each stream starts with one byte that says what it is for.
const (
	controlStream byte = iota + 1
	receiptsStream
	dataStream
	gossipStream
)

// Each datagram does too.
const (
	heartbeatDatagram byte = iota + 1
	gossipDatagram
)

const outboxDatagrams = 64

// Stream is one ordered flow of bytes in each direction.
type Stream interface {
	io.ReadWriter
	SetDeadline(time.Time) error
}

// Conn is a connection to a site whose certificate the operator signed.
type Conn struct {
	Peer string
	Key  ed25519.PublicKey
	// Dialled is true at the end that made the connection.
	Dialled bool
	// Control outranks Receipts, which outranks Data.
	Control, Receipts, Data Stream

	quic   *quic.Conn
	outbox chan []byte

	// The rest is how others reach the watch.
	pace             atomic.Int32
	writing          atomic.Int32 // writes under way
	written          atomic.Bool  // one has ended since the last look
	inUse            atomic.Bool  // the watch is looking closely, and need not be stirred
	repaced, stirred chan struct{}
}

// Stats counts what a connection has carried, QUIC's overhead included.
type Stats struct {
	RTT                      time.Duration
	SentBytes, ReceivedBytes int64
}

func newConn(connection *quic.Conn, dialled bool) *Conn {
	// The handshake has checked this certificate and the type of its key.
	certificate := connection.ConnectionState().TLS.PeerCertificates[0]
	return &Conn{
		Peer:    certificate.Subject.CommonName,
		Key:     certificate.PublicKey.(ed25519.PublicKey),
		Dialled: dialled,
		quic:    connection,
		outbox:  make(chan []byte, outboxDatagrams),
		repaced: make(chan struct{}, 1),
		stirred: make(chan struct{}, 1),
	}
}

func (c *Conn) openStreams() error {
	return c.setUpStreams(c.openStream)
}

// AcceptStreams waits for the three streams that the dialler opens.
func (c *Conn) AcceptStreams(ctx context.Context) error {
	return c.setUpStreams(func(want byte) (*quic.Stream, error) {
		stream, err := c.quic.AcceptStream(ctx)
		if err != nil {
			return nil, err
		}
		purpose, err := readPurpose(stream)
		if err == nil && purpose != want {
			err = fmt.Errorf("the peer opened a stream of kind %d in place of %d", purpose, want)
		}
		return stream, err
	})
}

func (c *Conn) setUpStreams(next func(purpose byte) (*quic.Stream, error)) error {
	for i, field := range []*Stream{&c.Control, &c.Receipts, &c.Data} {
		purpose := controlStream + byte(i)
		stream, err := next(purpose)
		if err != nil {
			return err
		}
		// Data keeps QUIC's default urgency of 3, and so takes turns with gossip.
		stream.SetPriority(int8(purpose), true)
		*field = stream
	}
	c.Receipts, c.Data = watchedStream{c.Receipts, c}, watchedStream{c.Data, c}
	return nil
}

func (c *Conn) openStream(purpose byte) (*quic.Stream, error) {
	stream, err := c.quic.OpenStream()
	if err != nil {
		return nil, err
	}
	_, err = stream.Write([]byte{purpose})
	return stream, err
}

func readPurpose(stream *quic.Stream) (byte, error) {
	var purpose [1]byte
	_ = stream.SetReadDeadline(time.Now().Add(acceptTimeout))
	_, err := io.ReadFull(stream, purpose[:])
	_ = stream.SetReadDeadline(time.Time{})
	return purpose[0], err
}

// Context ends with the connection.
func (c *Conn) Context() context.Context { return c.quic.Context() }

// Stats returns the connection's counters.
func (c *Conn) Stats() Stats {
	stats := c.quic.ConnectionStats()
	return Stats{RTT: stats.SmoothedRTT, SentBytes: int64(stats.BytesSent), ReceivedBytes: int64(stats.BytesReceived)}
}

// SendGossip queues a datagram, or drops it if too many are waiting.
func (c *Conn) SendGossip(packet []byte) {
	c.post(append([]byte{gossipDatagram}, packet...))
}

func (c *Conn) post(datagram []byte) {
	select {
	case c.outbox <- datagram:
	default:
	}
}

// OpenGossip opens a stream that the peer's Handlers.GossipStream receives.
func (c *Conn) OpenGossip() (net.Conn, error) {
	stream, err := c.openStream(gossipStream)
	if err != nil {
		return nil, err
	}
	return streamConn{Stream: stream, owner: c.quic}, nil
}

// streamConn presents a stream as a network connection.
type streamConn struct {
	*quic.Stream
	owner *quic.Conn
}

func (s streamConn) LocalAddr() net.Addr  { return s.owner.LocalAddr() }
func (s streamConn) RemoteAddr() net.Addr { return s.owner.RemoteAddr() }

// Close ends both directions; what was written is still delivered.
func (s streamConn) Close() error {
	s.CancelRead(0)
	return s.Stream.Close()
}
