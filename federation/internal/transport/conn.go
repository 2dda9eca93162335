package transport

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/store/wake"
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
	askTallyDatagram
	tallyDatagram
)

const outboxDatagrams = 64

// Stream is one ordered flow of bytes in each direction.
type Stream interface {
	io.ReadWriter
	SetDeadline(time.Time) error
}

// Conn is a connection to a site that the operator has certified or invited.
type Conn struct {
	Peer        string
	Key         ed25519.PublicKey
	Certificate *x509.Certificate
	// Request is set, and Peer is empty, if the other end is no site yet and asks to join.
	Request *identity.Request
	// Dialled is true at the end that made the connection.
	Dialled bool
	// HandshakeTime is how long the TLS handshake took, from its first packet.
	HandshakeTime time.Duration
	// Control outranks Receipts, which outranks Data.
	Control, Receipts, Data Stream

	carrier carrier
	quic    *quic.Conn // nil over TCP
	outbox  chan []byte

	// The rest is how others reach the watch.
	watched          atomic.Bool
	pace             atomic.Int32
	writing          atomic.Int32  // writes under way
	written          atomic.Bool   // one has ended since the last look
	inUse            atomic.Bool   // the watch is looking closely, and need not be stirred
	tallied          atomic.Uint64 // the peer's answer to the last question, or 0
	repaced, stirred wake.Signal
}

// Stats counts what a connection has carried, QUIC's or TLS's overhead included.
type Stats struct {
	RTT                      time.Duration
	SentBytes, ReceivedBytes int64
}

func newQUICConn(connection *quic.Conn, dialled bool) *Conn {
	c := newConn(quicCarrier{connection}, connection.ConnectionState().TLS, dialled)
	c.quic = connection
	return c
}

func newConn(over carrier, state tls.ConnectionState, dialled bool) *Conn {
	// The handshake has checked this certificate and the type of its key.
	certificate := state.PeerCertificates[0]
	return &Conn{
		Peer:        certificate.Subject.CommonName,
		Key:         certificate.PublicKey.(ed25519.PublicKey),
		Certificate: certificate,
		Request:     requestIn(state, dialled),
		Dialled:     dialled,
		carrier:     over,
		outbox:      make(chan []byte, outboxDatagrams),
		repaced:     wake.NewSignal(),
		stirred:     wake.NewSignal(),
	}
}

// OverTCP reports whether the connection is TLS over TCP, and not QUIC.
func (c *Conn) OverTCP() bool { return c.quic == nil }

// RemoteAddr returns where the peer is.
func (c *Conn) RemoteAddr() net.Addr { return c.carrier.RemoteAddr() }

// openStreams closes the connection if it fails.
func (c *Conn) openStreams() error {
	if err := c.setUpStreams(c.openStream); err != nil {
		return c.Fail(err)
	}
	return nil
}

// AcceptStreams waits for the three streams that the dialler opens.
func (c *Conn) AcceptStreams(ctx context.Context) error {
	return c.setUpStreams(func(want byte) (carriedStream, error) {
		stream, err := c.carrier.accept(ctx)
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

func (c *Conn) setUpStreams(next func(purpose byte) (carriedStream, error)) error {
	for i, field := range []*Stream{&c.Control, &c.Receipts, &c.Data} {
		purpose := controlStream + byte(i)
		stream, err := next(purpose)
		if err != nil {
			return err
		}
		// Data keeps the default urgency of 3, and so takes turns with gossip.
		stream.stand(purpose)
		*field = stream
	}
	c.Receipts, c.Data = watchedStream{c.Receipts, c}, watchedStream{c.Data, c}
	return nil
}

func (c *Conn) openStream(purpose byte) (carriedStream, error) {
	stream, err := c.carrier.open()
	if err != nil {
		return nil, err
	}
	_, err = stream.Write([]byte{purpose})
	return stream, err
}

func readPurpose(stream net.Conn) (byte, error) {
	var purpose [1]byte
	_ = stream.SetReadDeadline(time.Now().Add(acceptTimeout))
	_, err := io.ReadFull(stream, purpose[:])
	_ = stream.SetReadDeadline(time.Time{})
	return purpose[0], err
}

// Context ends with the connection.
func (c *Conn) Context() context.Context { return c.carrier.Context() }

// Stats returns the connection's counters.
func (c *Conn) Stats() Stats {
	stats := c.carrier.counters()
	return Stats{RTT: stats.rtt, SentBytes: int64(stats.sentBytes), ReceivedBytes: int64(stats.receivedBytes)}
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
	return stream, nil
}
