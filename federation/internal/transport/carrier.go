package transport

import (
	"context"
	"net"
	"time"

	"github.com/quic-go/quic-go"
)

// carrier is what a Conn runs over: QUIC, or TLS over TCP.
type carrier interface {
	Context() context.Context
	RemoteAddr() net.Addr
	SendDatagram(datagram []byte) error
	ReceiveDatagram(ctx context.Context) ([]byte, error)

	open() (carriedStream, error)
	accept(ctx context.Context) (carriedStream, error)
	// ping has the peer send something. It may post a datagram, and does not wait.
	ping(post func(datagram []byte))
	counters() counters
	close(code Code, reason string)
}

type carriedStream interface {
	net.Conn
	// stand makes the stream one of the three that last as long as the connection. The lowest urgency goes first.
	stand(urgency byte)
}

// counters are what the watch judges a carrier by.
type counters struct {
	rtt, deviation           time.Duration
	leastRTT                 time.Duration // QUIC only
	sentBytes, receivedBytes uint64
	// repeats grows, or waiting is set, while something that was sent goes unanswered.
	repeats uint64
	waiting bool
	// acknowledged changes when the carrier learns the fate of a packet that this end sent.
	acknowledged uint64
}

// A heartbeat is large enough that a restarted peer answers it with a stateless reset.
const heartbeatBytes = 20

type quicCarrier struct{ *quic.Conn }

func (c quicCarrier) open() (carriedStream, error) {
	stream, err := c.OpenStream()
	return quicStream{stream, c.Conn}, err
}

func (c quicCarrier) accept(ctx context.Context) (carriedStream, error) {
	stream, err := c.AcceptStream(ctx)
	return quicStream{stream, c.Conn}, err
}

func (c quicCarrier) ping(post func([]byte)) {
	heartbeat := make([]byte, heartbeatBytes)
	heartbeat[0] = heartbeatDatagram
	post(heartbeat)
}

func (c quicCarrier) counters() counters {
	stats := c.ConnectionStats()
	return counters{
		rtt: stats.SmoothedRTT, deviation: stats.MeanDeviation, leastRTT: stats.MinRTT,
		sentBytes: stats.BytesSent, receivedBytes: stats.BytesReceived, repeats: stats.PacketsSent,
		acknowledged: stats.PacketsLost + uint64(stats.LatestRTT+stats.SmoothedRTT+stats.MeanDeviation),
	}
}

func (c quicCarrier) close(code Code, reason string) {
	_ = c.CloseWithError(quic.ApplicationErrorCode(code), reason)
}

// quicStream presents a stream as a network connection.
type quicStream struct {
	*quic.Stream
	owner *quic.Conn
}

func (s quicStream) stand(urgency byte)   { s.SetPriority(int8(urgency), true) }
func (s quicStream) LocalAddr() net.Addr  { return s.owner.LocalAddr() }
func (s quicStream) RemoteAddr() net.Addr { return s.owner.RemoteAddr() }

// Close ends both directions; what was written is still delivered.
func (s quicStream) Close() error {
	s.CancelRead(0)
	return s.Stream.Close()
}
