package mesh

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/store/wake"
)

// wan is an in-memory packet network. Sockets are found by address, and faults are set by host.
type wan struct {
	mu      sync.Mutex
	random  *rand.Rand
	names   map[string]netip.AddrPort
	sockets map[netip.AddrPort]*socket
	cuts    map[[2]string]bool
	// busyUntil is when each direction's queue will have drained.
	busyUntil map[[2]string]time.Time
	sentBytes map[string]int

	delay         time.Duration
	loss          float64
	bitsPerSecond int
	queue         time.Duration
	onlyQUIC      bool
	// slower adds to the delay of what a host sends.
	slower map[string]time.Duration
	// private gives the one host that can resolve a name.
	private map[string]string
}

func newWAN() *wan {
	return &wan{
		random: rand.New(rand.NewPCG(1, 2)), delay: 20 * time.Millisecond,
		names: map[string]netip.AddrPort{}, sockets: map[netip.AddrPort]*socket{},
		cuts: map[[2]string]bool{}, busyUntil: map[[2]string]time.Time{}, sentBytes: map[string]int{},
	}
}

func (w *wan) change(edit func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	edit()
}

// cut sets both directions between two hosts. "*" stands for every host.
func (w *wan) cut(a, b string, cut bool) {
	w.change(func() { w.cuts[[2]string{a, b}], w.cuts[[2]string{b, a}] = cut, cut })
}

func (w *wan) sent(host string) (bytes int) {
	w.change(func() { bytes = w.sentBytes[host] })
	return bytes
}

func (w *wan) resolve(_ context.Context, name string) ([]net.Addr, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	address, found := w.names[name]
	if !found {
		return nil, fmt.Errorf("no such host %s", name)
	}
	return []net.Addr{net.UDPAddrFromAddrPort(address)}, nil
}

func (w *wan) resolverOf(host string) func(context.Context, string) ([]net.Addr, error) {
	return func(ctx context.Context, name string) ([]net.Addr, error) {
		w.change(func() {
			if only, private := w.private[name]; private && only != host {
				name = "private-" + name
			}
		})
		return w.resolve(ctx, name)
	}
}

func (w *wan) listen(host, name string) *socket {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, found := w.names[name]; !found {
		w.names[name] = netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), uint16(1000+len(w.names)))
	}
	s := &socket{wan: w, host: host, address: w.names[name], arrived: wake.NewSignal()}
	w.sockets[s.address] = s
	return s
}

type packet struct {
	data []byte
	from netip.AddrPort
	due  time.Time
}

// socket is a net.PacketConn. The wan's mutex guards it.
type socket struct {
	wan             *wan
	host            string
	address         netip.AddrPort
	inbox           []packet // in order of arrival
	arrived         wake.Signal
	closed, expired bool
}

func (s *socket) WriteTo(data []byte, to net.Addr) (int, error) {
	w := s.wan
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sentBytes[s.host] += len(data)
	target := w.sockets[to.(*net.UDPAddr).AddrPort()]
	if s.closed || target == nil || target.closed || w.onlyQUIC && data[0]&0xc0 == 0 || w.random.Float64() < w.loss {
		return len(data), nil
	}
	way := [2]string{s.host, target.host}
	if w.cuts[way] || w.cuts[[2]string{s.host, "*"}] || w.cuts[[2]string{"*", target.host}] {
		return len(data), nil
	}
	leaves := time.Now()
	if w.bitsPerSecond > 0 {
		wait := max(0, time.Until(w.busyUntil[way]))
		if wait > w.queue {
			return len(data), nil
		}
		leaves = leaves.Add(wait + time.Duration(len(data)*8)*time.Second/time.Duration(w.bitsPerSecond))
		w.busyUntil[way] = leaves
	}
	p := packet{data: slices.Clone(data), from: s.address, due: leaves.Add(w.delay + w.slower[s.host])}
	at := len(target.inbox)
	for at > 0 && target.inbox[at-1].due.After(p.due) {
		at--
	}
	if target.inbox = slices.Insert(target.inbox, at, p); at == 0 {
		target.arrived.Raise()
	}
	return len(data), nil
}

func (s *socket) ReadFrom(buffer []byte) (int, net.Addr, error) {
	for {
		var due <-chan time.Time
		s.wan.mu.Lock()
		switch {
		case s.expired:
			s.wan.mu.Unlock()
			return 0, nil, os.ErrDeadlineExceeded
		case len(s.inbox) == 0:
		case s.inbox[0].due.After(time.Now()):
			due = time.After(time.Until(s.inbox[0].due))
		default:
			p := s.inbox[0]
			s.inbox = s.inbox[1:]
			s.wan.mu.Unlock()
			return copy(buffer, p.data), net.UDPAddrFromAddrPort(p.from), nil
		}
		s.wan.mu.Unlock()
		select {
		case <-due:
		case <-s.arrived:
		}
	}
}

// SetReadDeadline serves quic-go, which only ever sets "now" or "never".
func (s *socket) SetReadDeadline(deadline time.Time) error {
	s.wan.change(func() { s.expired = !deadline.IsZero() })
	s.arrived.Raise()
	return nil
}

// Close unplugs the socket: nothing more is sent or received.
func (s *socket) Close() error {
	s.wan.change(func() { s.closed, s.inbox = true, nil })
	return nil
}

func (s *socket) LocalAddr() (address net.Addr) {
	s.wan.change(func() { address = net.UDPAddrFromAddrPort(s.address) })
	return address
}

func (s *socket) SetDeadline(time.Time) error      { return nil }
func (s *socket) SetWriteDeadline(time.Time) error { return nil }
func (s *socket) SetReadBuffer(int) error          { return nil }
func (s *socket) SetWriteBuffer(int) error         { return nil }
