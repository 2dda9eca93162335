package transport

import (
	"maps"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

// doubledPeers holds the addresses to which the socket sends each packet twice. QUIC drops a packet that it has
// seen, so the peer needs to know nothing of it. Package stripe decides when that is worth its bytes.
type doubledPeers struct {
	any atomic.Bool // spares most packets the lock

	mu    sync.Mutex
	terms map[netip.AddrPort]doubledTerm
}

type doubledTerm struct {
	until     time.Time
	sentBytes *atomic.Int64
}

func addrPortOf(address net.Addr) netip.AddrPort {
	udp, _ := address.(*net.UDPAddr)
	return udp.AddrPort()
}

func (d *doubledPeers) set(address netip.AddrPort, term doubledTerm) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.terms == nil {
		d.terms = map[netip.AddrPort]doubledTerm{}
	}
	d.terms[address] = term
	now := time.Now()
	maps.DeleteFunc(d.terms, func(_ netip.AddrPort, term doubledTerm) bool { return !now.Before(term.until) })
	d.any.Store(len(d.terms) > 0)
}

// count reports whether packets that have just been sent should be sent again, and if so counts them.
func (d *doubledPeers) count(to net.Addr, bytes int) bool {
	if !d.any.Load() {
		return false
	}
	d.mu.Lock()
	term := d.terms[addrPortOf(to)]
	d.mu.Unlock()
	if !time.Now().Before(term.until) {
		return false
	}
	term.sentBytes.Add(int64(bytes))
	return true
}

// doubler is one link's stripe.Doubler.
type doubler struct {
	peers     *doubledPeers
	conn      *Conn
	address   netip.AddrPort // of the last term
	sentBytes atomic.Int64
}

func (d *doubler) DoubleUntil(until time.Time) {
	address := addrPortOf(d.conn.RemoteAddr())
	if d.address.IsValid() && d.address != address {
		d.peers.set(d.address, doubledTerm{}) // a NAT has moved the peer
	}
	if d.address = address; address.IsValid() {
		d.peers.set(address, doubledTerm{until, &d.sentBytes})
	}
}

func (d *doubler) SentBytes() int64 { return d.sentBytes.Load() }
