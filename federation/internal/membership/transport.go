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

	// maxHops ends the loops that routes can form while they change.
	maxHops       = 64
	inboxPackets  = 256
	streamTimeout = time.Minute
)

var errNeedsName = errors.New("gossip is addressed by site name")

// Hop is a link to a neighbour.
type Hop interface {
	// SendGossip must not block.
	SendGossip(packet []byte)
	OpenGossip() (net.Conn, error)
}

// envelope precedes each packet and stream: hops left, then the destination's
// name after its length. Memberlist names the source itself.
type envelope struct {
	hopsLeft    byte
	destination string
}

func (e envelope) bytes() []byte {
	return append([]byte{e.hopsLeft, byte(len(e.destination))}, e.destination...)
}

func readEnvelope(in io.Reader) (envelope, error) {
	var head [2]byte
	if _, err := io.ReadFull(in, head[:]); err != nil {
		return envelope{}, err
	}
	name := make([]byte, head[1])
	_, err := io.ReadFull(in, name)
	return envelope{hopsLeft: min(head[0], maxHops-1), destination: string(name)}, err
}

// transport carries memberlist's traffic over links.
type transport struct {
	self    string
	toward  func(site string, relayed bool) Hop
	packets chan *memberlist.Packet
	streams chan net.Conn
	done    <-chan struct{}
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

// WriteToAddress treats a missing route as packet loss.
func (t *transport) WriteToAddress(packet []byte, to memberlist.Address) (time.Time, error) {
	t.send(envelope{hopsLeft: maxHops, destination: to.Name}, packet)
	return time.Now(), nil
}

func (t *transport) DialAddressTimeout(to memberlist.Address, _ time.Duration) (net.Conn, error) {
	return t.open(envelope{hopsLeft: maxHops, destination: to.Name})
}

// next picks the hop for an envelope and counts it.
func (t *transport) next(e *envelope) Hop {
	if e.hopsLeft == 0 {
		return nil
	}
	relayed := e.hopsLeft < maxHops
	e.hopsLeft--
	return t.toward(e.destination, relayed)
}

func (t *transport) send(e envelope, packet []byte) {
	if hop := t.next(&e); hop != nil {
		hop.SendGossip(append(e.bytes(), packet...))
	}
}

func (t *transport) open(e envelope) (net.Conn, error) {
	hop := t.next(&e)
	if hop == nil {
		return nil, fmt.Errorf("no live route to %s", e.destination)
	}
	stream, err := hop.OpenGossip()
	if err != nil {
		return nil, err
	}
	_ = stream.SetDeadline(time.Now().Add(streamTimeout))
	if _, err := stream.Write(e.bytes()); err != nil {
		return nil, errors.Join(err, stream.Close())
	}
	return stream, nil
}

// relay copies between two streams until either ends. In gossip one side asks
// and the other answers, and neither closes before it has all it wants.
func relay(a, b net.Conn) {
	var copying sync.WaitGroup
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	copying.Go(func() { pipe(a, b) })
	pipe(b, a)
	copying.Wait()
}
