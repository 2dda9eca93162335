package membership

import (
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
)

const (
	// Every member advertises this address, which is never dialled. With real
	// ones, a site that restarts elsewhere loses a vote over its own name.
	placeholderIP   = "127.0.0.1"
	placeholderPort = 1
	placeholder     = "127.0.0.1:1"

	inboxPackets = 256
	// streamTimeout lets 400 KB cross at 9.6 kbit/s beside other traffic. A dead link ends its streams long before.
	streamTimeout = 30 * time.Minute
	// joinEcho is how long after a join's last bytes Serf may still be handing over the events that came with it.
	joinEcho = time.Second
)

var errNeedsName = errors.New("gossip is addressed by site name")

// Link carries gossip to a neighbour.
type Link interface {
	// SendGossip must not block.
	SendGossip(packet []byte)
	OpenGossip() (net.Conn, error)
}

// envelopeMark starts each packet and stream. The neighbour's name follows, after its length.
const envelopeMark = 63

func envelope(neighbour string) []byte {
	return append([]byte{envelopeMark, byte(len(neighbour))}, neighbour...)
}

func readEnvelope(in io.Reader) (destination string, err error) {
	var head [2]byte
	if _, err := io.ReadFull(in, head[:]); err != nil {
		return "", err
	}
	name := make([]byte, head[1])
	_, err = io.ReadFull(in, name)
	return string(name), err
}

// transport carries memberlist's traffic over links.
type transport struct {
	links   func() map[string]Link
	packets chan *memberlist.Packet
	streams chan net.Conn
	intake  intake

	// joined is closed once Serf has exchanged its state with any neighbour.
	joined     chan struct{}
	joinedOnce sync.Once
	afterJoin  func()

	mu       sync.Mutex
	lastPeer string // the neighbour whose stream was read last
	lastRead time.Time
}

var _ memberlist.NodeAwareTransport = (*transport)(nil)

func (t *transport) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return net.ParseIP(placeholderIP), placeholderPort, nil
}

func (t *transport) PacketCh() <-chan *memberlist.Packet { return t.packets }
func (t *transport) StreamCh() <-chan net.Conn           { return t.streams }
func (t *transport) Shutdown() error                     { return nil }

func (t *transport) WriteTo([]byte, string) (time.Time, error) { return time.Time{}, errNeedsName }

func (t *transport) DialTimeout(string, time.Duration) (net.Conn, error) { return nil, errNeedsName }

// WriteToAddress sends a packet over every link, whichever member was chosen. Memberlist repeats a rumour a fixed
// number of times, to random members. With probes off it takes them all for alive, and would spend those times on absent sites.
func (t *transport) WriteToAddress(packet []byte, _ memberlist.Address) (time.Time, error) {
	for neighbour, link := range t.links() {
		link.SendGossip(append(envelope(neighbour), packet...))
	}
	return time.Now(), nil
}

func (t *transport) DialAddressTimeout(to memberlist.Address, _ time.Duration) (net.Conn, error) {
	link := t.links()[to.Name]
	if link == nil {
		return nil, fmt.Errorf("no link to %s carries gossip", to.Name)
	}
	stream, err := link.OpenGossip()
	if err != nil {
		return nil, err
	}
	_ = stream.SetDeadline(time.Now().Add(streamTimeout))
	if _, err := stream.Write(envelope(to.Name)); err != nil {
		return nil, errors.Join(err, stream.Close())
	}
	return &joinStream{Conn: stream, transport: t, peer: to.Name}, nil
}

// joiningWith names the neighbour whose state Serf has just read, if there is one.
func (t *transport) joiningWith() (neighbour string, joining bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.lastPeer, time.Since(t.lastRead) < joinEcho
}

// joinStream tells the transport how a join is getting on.
type joinStream struct {
	net.Conn
	transport *transport
	peer      string
	begun     bool
}

func (s *joinStream) Read(into []byte) (int, error) {
	n, err := s.Conn.Read(into)
	if n > 0 && (!s.begun && into[0] != pushPullMessage || !s.transport.intake.allows(s.peer, n)) {
		_ = s.Conn.Close()
		return 0, errRefusedGossip
	}
	s.begun = s.begun || n > 0
	s.transport.mu.Lock()
	defer s.transport.mu.Unlock()
	s.transport.lastPeer, s.transport.lastRead = s.peer, time.Now()
	return n, err
}

func (s *joinStream) Close() error {
	s.transport.joinedOnce.Do(func() { close(s.transport.joined) })
	s.transport.afterJoin()
	return s.Conn.Close()
}
