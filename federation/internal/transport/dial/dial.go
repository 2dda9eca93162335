// Package dial makes a site's outgoing connections. It decides when to dial, at which address, and
// over QUIC or TCP, and hands each connection to the mesh. It knows nothing of what they carry.
//
// One goroutine for each declared link probes the peer and dials once a probe is answered. Another rescues a site
// that is cut off, by calling members that it has no link to. No failure may spin, and what
// a metered link spends during an outage must not grow with the fleet.
package dial

import (
	"context"
	"net"
	"net/netip"
	"strconv"
	"sync"

	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/store/wake"
	"github.com/ferrymq/ferry/topology"
)

// Site is the mesh, as the dialer sees it.
type Site interface {
	Topology() *topology.Topology
	// Listens reports whether others can dial this site.
	Listens() bool
	Peer(name string) Peer
	// Serve runs a connection until it ends, and reports whether it became a link.
	Serve(conn *transport.Conn) (linked bool, err error)
	// NoteFailure says why a link is not up, and NoteQUICFailure counts a QUIC dial that made no link.
	NoteFailure(peer string, err error)
	NoteQUICFailure(peer string, err error)
}

// Peer is what the mesh knows of another site at one moment.
type Peer struct {
	Addresses []string
	// Disconnected is closed when the present connection ends. It is nil if there is none.
	Disconnected <-chan struct{}
	// Linked is set while a link to it is up, and Reachable while a working path leads to it.
	Linked, Reachable bool
	QUIC              QUICHistory
	// Revision numbers what this site would announce to it. Revised is closed when that changes.
	Revision uint64
	Revised  <-chan struct{}
}

// Config is what a Dialer needs. Only DialTCP may be nil.
type Config struct {
	Self     string
	Site     Site
	Endpoint *transport.Endpoint
	Resolve  func(ctx context.Context, hostPort string) ([]net.Addr, error)
	DialTCP  func(ctx context.Context, address string) (net.Conn, error)
	// Running counts every goroutine that the dialer starts.
	Running *sync.WaitGroup
}

// Dialer dials for one site.
type Dialer struct {
	Config
	ctx      context.Context
	links    map[string]context.CancelFunc // belongs to the caller of Follow
	rerouted wake.Signal
}

// New returns a dialer whose work ends with ctx.
func New(ctx context.Context, config Config) *Dialer {
	return &Dialer{Config: config, ctx: ctx, links: map[string]context.CancelFunc{}, rerouted: wake.NewSignal()}
}

// Follow keeps one goroutine dialling for each link of t. Calls must not overlap.
func (dialer *Dialer) Follow(t *topology.Topology) {
	for peer, cancel := range dialer.links {
		if _, declared := t.Link(dialer.Self, peer); !declared {
			cancel()
			delete(dialer.links, peer)
		}
	}
	for _, link := range t.Links(dialer.Self) {
		if dialer.links[link.Peer] == nil {
			ctx, cancel := context.WithCancel(dialer.ctx)
			dialer.links[link.Peer] = cancel
			dialer.Running.Go(func() { dialer.dial(ctx, link.Peer) })
		}
	}
}

// RoutesChanged has Rescue look again at which sites are out of reach.
func (dialer *Dialer) RoutesChanged() { dialer.rerouted.Raise() }

// Resolve asks the system's resolver.
func Resolve(ctx context.Context, hostPort string) ([]net.Addr, error) {
	host, portText, err := net.SplitHostPort(hostPort)
	if err != nil {
		return nil, err
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return nil, err
	}
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	addresses := make([]net.Addr, len(ips))
	for i, ip := range ips {
		addresses[i] = net.UDPAddrFromAddrPort(netip.AddrPortFrom(ip.Unmap(), uint16(port)))
	}
	return addresses, err
}
