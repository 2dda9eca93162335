package transport

import (
	"context"
	"encoding/binary"
	"io"
	"sync"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/ferrymq/ferry/federation/internal/transport/stripe"
)

// A stripe is a further QUIC connection that carries part of a link's messages. Its one stream begins:
//
//	ticket (16) | the dialler's number for it (4)
const (
	stripeProtocol = "ferry-stripe"
	ticketLabel    = "EXPORTER-ferry-stripe"
	ticketBytes    = 16

	// A stripe sends no heartbeats. This ends one whose goodbye was lost.
	stripeIdleTimeout = 3 * time.Minute

	// assumedRTT is what QUIC reports of a new path until it has a sample.
	assumedRTT = 100 * time.Millisecond
)

// A ticket comes from the TLS keys of a link's connection, so only that connection's two ends know it.
type ticket [ticketBytes]byte

// Stripes makes and takes the stripes of one connection.
type Stripes struct {
	endpoint *Endpoint
	conn     *Conn
	ticket   ticket
	adopt    func(number uint32, conn stripe.Extra)
}

// stripeHosts holds the connections that take stripes.
type stripeHosts struct {
	mu       sync.Mutex
	byTicket map[ticket]*Stripes
}

// Stripes returns nil for a connection that cannot have any.
func (e *Endpoint) Stripes(c *Conn) *Stripes {
	if c.quic == nil {
		return nil
	}
	state := c.quic.ConnectionState().TLS
	secret, err := state.ExportKeyingMaterial(ticketLabel, nil, ticketBytes)
	if err != nil {
		return nil // TLS 1.3 never refuses
	}
	return &Stripes{endpoint: e, conn: c, ticket: ticket(secret)}
}

// First is the connection's own stream for messages.
func (s *Stripes) First() stripe.Conn { return stripeConn{s.conn.Data, s.conn.quic} }

// Doubler doubles the packets of the connection and its stripes.
func (s *Stripes) Doubler() stripe.Doubler { return &doubler{peers: &s.endpoint.doubled, conn: s.conn} }

// Dialled is true at the end that can Dial.
func (s *Stripes) Dialled() bool { return s.conn.Dialled }

// Dial opens a stripe to where the connection leads.
func (s *Stripes) Dial(ctx context.Context, number uint32) (stripe.Extra, error) {
	trust, config := s.endpoint.tlsConfig(s.conn.Peer), quicConfig(max(5*time.Second, 5*s.conn.Stats().RTT))
	trust.NextProtos, config.MaxIdleTimeout, config.MaxIncomingStreams = []string{stripeProtocol}, stripeIdleTimeout, -1
	connection, err := s.endpoint.transport.Dial(ctx, s.conn.quic.RemoteAddr(), trust, config)
	if err != nil {
		return nil, explain(err)
	}
	c := newQUICConn(connection, true)
	if !c.Key.Equal(s.conn.Key) {
		c.Close(Refused, "the link is with another key")
		return nil, c.Err()
	}
	stream, err := connection.OpenStream()
	if err == nil {
		_, err = stream.Write(binary.BigEndian.AppendUint32(s.ticket[:], number))
	}
	if err != nil {
		return nil, c.Fail(err)
	}
	return stripeConn{stream, connection}, nil
}

// Accept passes on the stripes that the peer dials, until stop is called.
func (s *Stripes) Accept(adopt func(number uint32, conn stripe.Extra)) (stop func()) {
	hosts := &s.endpoint.stripeHosts
	hosts.mu.Lock()
	defer hosts.mu.Unlock()
	if hosts.byTicket == nil {
		hosts.byTicket = map[ticket]*Stripes{}
	}
	s.adopt, hosts.byTicket[s.ticket] = adopt, s
	return func() {
		hosts.mu.Lock()
		defer hosts.mu.Unlock()
		delete(hosts.byTicket, s.ticket)
	}
}

// divertStripe reports whether a new connection is a stripe, and if so takes it to its link.
func (e *Endpoint) divertStripe(connection *quic.Conn) bool {
	if connection.ConnectionState().TLS.NegotiatedProtocol != stripeProtocol {
		return false
	}
	e.listening.Go(func() {
		if c := newQUICConn(connection, false); !e.joinStripe(c) {
			c.Close(Refused, "no link here takes this stripe")
		}
	})
	return true
}

func (e *Endpoint) joinStripe(c *Conn) bool {
	defer e.unjoined.enter(c, maxUnjoined)()
	ctx, cancel := context.WithTimeout(c.Context(), acceptTimeout)
	defer cancel()
	stream, err := c.quic.AcceptStream(ctx)
	if err != nil {
		return false
	}
	e.listening.Go(func() { // another stream would fill its window unread
		if _, err := c.quic.AcceptStream(c.Context()); err == nil {
			c.Close(Refused, "a stripe has one stream")
		}
	})
	var opening [ticketBytes + 4]byte
	_ = stream.SetReadDeadline(time.Now().Add(acceptTimeout))
	if _, err := io.ReadFull(stream, opening[:]); err != nil {
		return false
	}
	_ = stream.SetReadDeadline(time.Time{})
	e.stripeHosts.mu.Lock()
	host := e.stripeHosts.byTicket[ticket(opening[:ticketBytes])]
	e.stripeHosts.mu.Unlock()
	if host == nil || host.conn.Peer != c.Peer || !host.conn.Key.Equal(c.Key) {
		return false
	}
	host.adopt(binary.BigEndian.Uint32(opening[ticketBytes:]), stripeConn{stream, c.quic})
	return true
}

type stripeConn struct {
	io.ReadWriter
	quic *quic.Conn
}

func (s stripeConn) Close() { _ = s.quic.CloseWithError(quic.ApplicationErrorCode(Replaced), "") }

func (s stripeConn) Path() stripe.Path {
	stats := s.quic.ConnectionStats()
	if stats.MinRTT == assumedRTT && stats.LatestRTT == assumedRTT && stats.MeanDeviation == 0 {
		stats.LatestRTT = 0
	}
	return stripe.Path{
		LatestRTT: stats.LatestRTT, LeastRTT: stats.MinRTT, WindowBytes: int64(stats.CongestionWindow),
		SentBytes: int64(stats.BytesSent), ReceivedBytes: int64(stats.BytesReceived),
		SentPackets: int64(stats.PacketsSent), ReceivedPackets: int64(stats.PacketsReceived), LostPackets: int64(stats.PacketsLost),
	}
}
