package federation

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/ferrymq/ferry/federation/internal/mesh"
	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/federation/internal/transport/stripe"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// bothPorts opens one loopback port number for TCP and UDP.
func bothPorts(t *testing.T) (net.Listener, net.PacketConn) {
	for range 20 {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		succeed(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		if socket, err := net.ListenPacket("udp", listener.Addr().String()); err == nil {
			return listener, socket
		}
	}
	t.Fatal("no port is free for both")
	return nil, nil
}

// joinIdle runs a site whose host sends nothing.
func joinIdle(t *testing.T, dir string, listener net.Listener, socket net.PacketConn) *Member {
	kept, err := store.Open(t.TempDir(), store.Options{})
	succeed(t, err)
	member, err := Join(Config{
		Dir: dir, Store: kept,
		Listen:    func(topology.Site) (net.PacketConn, error) { return socket, nil },
		ListenTCP: func(context.Context, topology.Site) (net.Listener, error) { return listener, nil },
		DialTCP: func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		},
		OnTopology: func(*store.Tx, Lanes, *topology.Topology, *topology.SiteConfig) {}, OnChange: func(*store.Tx) {}, Receiver: &countingReceiver{},
	})
	succeed(t, err)
	t.Cleanup(func() { _, _ = member.Close(), kept.Close() })
	return member
}

type session struct {
	link    *mesh.Link
	stripes *transport.Stripes
	bundle  *stripe.Bundle
}

// stripedSession is nil unless a link to the peer is up over QUIC.
func (m *Member) stripedSession(peer string) (s *session) {
	m.store.Update(func(*store.Tx) {
		if link, bundle := m.traffic.Link(peer), m.traffic.Bundle(peer); bundle != nil {
			s = &session{link, link.Stripes(), bundle}
		}
	})
	return s
}

// The test dials the stripes itself, so only the hub can close them.
func TestRevokingClosesEveryStripe(t *testing.T) {
	t.Parallel()
	listener, socket := bothPorts(t)
	network, problems := topology.Parse("test.toml", fmt.Appendf(nil, "network = 'n'\nsite = { hub.address = '%s', edge = {} }", listener.Addr()))
	if network == nil {
		t.Fatal(problems)
	}
	out := t.TempDir()
	_, err := Init(network, out)
	succeed(t, err)
	hub := joinIdle(t, filepath.Join(out, "hub"), listener, socket)
	listener, socket = bothPorts(t)
	edge := joinIdle(t, filepath.Join(out, "edge"), listener, socket)
	var atHub, atEdge *session
	waitFor(t, "the link", func() bool {
		atHub, atEdge = hub.stripedSession("edge"), edge.stripedSession("hub")
		return atHub != nil && atEdge != nil
	})

	var open atomic.Int32
	hold := func(conn stripe.Extra, err error) {
		succeed(t, err)
		t.Cleanup(conn.Close)
		open.Add(1)
		go func() {
			_, _ = conn.Read(make([]byte, 1))
			open.Add(-1)
		}()
	}
	// The first may come before the hub takes stripes.
	waitFor(t, "the stripe over TCP", func() bool {
		if open.Load() == 0 {
			hold(atEdge.link.DialDirect(t.Context()))
		}
		return atHub.bundle.Stats().Direct
	})
	// Of two with one number, the hub closes one only once it has taken the other.
	const stripes = 4
	for i := range uint32(2 * stripes) {
		hold(atEdge.stripes.Dial(t.Context(), 1+i/2))
	}
	waitFor(t, "the stripes over QUIC", func() bool { return open.Load() <= stripes+1 })
	if open.Load() < stripes {
		t.Fatalf("only %d stripes were taken", open.Load())
	}

	operator, err := OpenOperator(filepath.Join(out, "operator"))
	succeed(t, err)
	current, _ := hub.Versions()
	succeed(t, operator.Revoke("edge", current))
	signed, err := operator.Sign(network, current)
	succeed(t, err)
	succeed(t, hub.Apply(t.Context(), signed))
	waitFor(t, "the link to end", func() bool { return hub.stripedSession("edge") == nil })
	if atHub.bundle.Stats().Direct {
		t.Error("the stripe over TCP outlived the link")
	}
	waitFor(t, "every stripe to close", func() bool { return open.Load() == 0 })

	for _, dial := range []func() (stripe.Extra, error){
		func() (stripe.Extra, error) { return atEdge.stripes.Dial(t.Context(), 9) },
		func() (stripe.Extra, error) { return atEdge.link.DialDirect(t.Context()) },
	} {
		if conn, err := dial(); err == nil {
			hold(conn, nil)
		}
	}
	waitFor(t, "new stripes with the old ticket to be refused", func() bool { return open.Load() == 0 })
}
