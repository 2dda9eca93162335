package wan

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"
)

const (
	acceptBacklog   = 1024
	synOptionsBytes = 8
)

var errRefused = errors.New("connection refused")

type listener struct {
	host     *Host
	incoming chan *stream
	closed   chan struct{}
}

// up is known by an open port, and streams work only meanwhile. A follower has only its TCP port open.
func (h *Host) up() bool { return h.socket != nil || h.listener != nil }

// ListenStream opens the host's TCP port, which has the number of its UDP port.
func (h *Host) ListenStream(string) (net.Listener, error) {
	h.network.mu.Lock()
	defer h.network.mu.Unlock()
	if h.listener != nil {
		return nil, fmt.Errorf("the TCP port of %s is already open", h.name)
	}
	h.listener = &listener{host: h, incoming: make(chan *stream, acceptBacklog), closed: make(chan struct{})}
	return h.listener, nil
}

func (l *listener) Addr() net.Addr { return &net.TCPAddr{IP: l.host.address.IP, Port: listenPort} }

func (l *listener) Accept() (net.Conn, error) {
	select {
	case accepted := <-l.incoming:
		return accepted, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.host.network.mu.Lock()
	defer l.host.network.mu.Unlock()
	select {
	case <-l.closed:
		return net.ErrClosed
	default:
	}
	close(l.closed)
	if l.host.listener == l {
		l.host.listener = nil
	}
	return nil
}

// DialStream connects to an emulated IP address and port, repeating its first packet as TCP does until ctx ends.
func (h *Host) DialStream(ctx context.Context, address string) (net.Conn, error) {
	target, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	n := h.network
	n.mu.Lock()
	defer n.mu.Unlock()
	h.mappings++
	s := h.newStream(&net.TCPAddr{IP: h.address.IP, Port: firstNATPort + h.mappings%natPorts}, net.TCPAddrFromAddrPort(target))
	to := n.hostAt(target.Addr().AsSlice())
	answered, again := make(chan struct{}, 1), time.NewTimer(firstTimeout)
	defer again.Stop()
	for wait := firstTimeout; !s.established; wait *= 2 {
		s.call(to, target.Port() == listenPort, answered)
		n.mu.Unlock()
		select {
		case <-again.C:
			again.Reset(2 * wait)
		case <-answered:
		case <-ctx.Done():
		}
		n.mu.Lock()
		if err := errors.Join(s.err, ctx.Err()); err != nil {
			s.abort()
			return nil, err
		}
	}
	return s, nil
}

// call sends the packet that opens a connection. A NAT lets none in.
// The dialler is told once the stream is established or refused.
func (s *stream) call(to *Host, rightPort bool, answered chan<- struct{}) {
	n, began := s.host.network, time.Now()
	tell := func() {
		select {
		case answered <- struct{}{}:
		default:
		}
	}
	n.sendSegment(s.host, to, synOptionsBytes, func() {
		l := to.listener
		switch {
		case to.natTimeout > 0:
		case l == nil || !rightPort:
			n.sendSegment(to, s.host, 0, func() {
				if !s.established {
					s.fail(errRefused)
					tell()
				}
			})
		default:
			n.sendSegment(to, s.host, synOptionsBytes, func() {
				if s.establish(l, time.Since(began)); s.established {
					tell()
				}
			})
		}
	})
}

// establish hands the listener its end at once. Nothing can be read there before the dialler's first bytes arrive.
func (s *stream) establish(l *listener, rtt time.Duration) {
	if s.established || !s.alive() || l.host.listener != l || len(l.incoming) == acceptBacklog {
		return
	}
	s.other = l.host.newStream(s.remote, s.local)
	s.other.other, s.other.established, s.other.rtt = s, true, rtt
	s.established, s.rtt = true, rtt
	s.send(0, func(*stream) {})
	l.incoming <- s.other
	s.changed.Broadcast()
}
