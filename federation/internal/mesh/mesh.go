// Package mesh keeps a site connected. It owns the connections to its peers: the handshake, the control
// stream, and which connection is a peer's link. It knows nothing of messages, and hands each link to OnLink.
//
// What the control streams carry belongs to other packages: topology versions to rollout, the directory to
// membership, link records to linkstate and calls to rpc. Package dial makes the outgoing connections.
//
// A peer has at most one session, and a session is a link only while the versions on disk at both ends declare one.
// One mutex guards the peers and the state of rollout, membership and linkstate. It may be taken under
// the store's lock or the call router's, and never the reverse.
package mesh

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/federation/internal/linkstate"
	"github.com/ferrymq/ferry/federation/internal/membership"
	"github.com/ferrymq/ferry/federation/internal/rollout"
	"github.com/ferrymq/ferry/federation/internal/rpc"
	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/federation/internal/transport/dial"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/wake"
)

// Route says where to send what is bound for one site.
type Route = linkstate.Route

// Config is what a Mesh needs. Site, Store and Conn are required.
type Config struct {
	Site  *identity.Site
	Store *store.Store
	Conn  net.PacketConn
	// ListenTCP opens the TCP port, or gives nil if the site needs none, and is called again while it fails.
	// DialTCP connects to a resolved address. Without them, links that need them have only QUIC.
	ListenTCP func(ctx context.Context) (net.Listener, error)
	DialTCP   func(ctx context.Context, address string) (net.Conn, error)
	// Resolve looks up an address at each dial. If nil, the system's resolver does.
	Resolve func(ctx context.Context, hostPort string) ([]net.Addr, error)
	// Advertise is where others should dial this site, if not at its declared address.
	Advertise string
	// Term is the Raft term in which this replica leads the site, or 0.
	Term   uint64
	Logger *slog.Logger
	// Clock reads the wall clock. If nil, it is the system's.
	Clock func() time.Time

	// OnTopology runs once inside New, then inside the Update that stores each
	// newer version that lists this site.
	OnTopology func(tx *store.Tx, v *identity.Version)
	// OnRetired runs at the same times, and also for a version that leaves this site out. It says whether the newest does.
	OnRetired func(tx *store.Tx, retired bool)
	// OnRoutes runs outside any lock, one call at a time, when routes change.
	// The map has every other declared site, and must not be changed.
	OnRoutes func(routes map[string]Route)
	// OnLink runs in a goroutine of its own for each link that comes up, and
	// must return when the link ends. For one peer, calls never overlap.
	OnLink func(link *Link)
}

// Mesh is one site's place in its network. Its methods may be called from any
// goroutine, and all but Apply and Close from inside a store Update.
type Mesh struct {
	// Calls carries requests between sites.
	Calls *rpc.Router

	config   Config
	self     string
	boot     uint64 // tells this start of the site from any other
	started  time.Time
	log      *slog.Logger
	endpoint *transport.Endpoint
	gossip   *membership.Gossip
	dialer   *dial.Dialer

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	closing sync.Once
	changed wake.Signal // wakes maintain

	mu        sync.Mutex
	versions  *rollout.Versions // its Current needs no lock
	directory *membership.Directory
	discovery *discovery
	// revision changes whenever this site's announcement does.
	revision   uint64
	revised    chan struct{} // closed and replaced with each change of revision
	peers      map[string]*peer
	table      *linkstate.Table
	outbidding outbidding
	// reroute is set when links have changed since routes were computed.
	reroute bool
	routes  map[string]Route
	// listenError says why the TCP port is not open.
	listenError error
}

// New loads the site's topology and takes over Conn. Nothing is dialled before Start.
func New(config Config) (*Mesh, error) {
	if config.Advertise != "" && !membership.ValidAddress(config.Advertise) {
		return nil, fmt.Errorf("cannot advertise %q; give HOST:PORT, such as hub.example:7400", config.Advertise)
	}
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	if config.Resolve == nil {
		config.Resolve = dial.Resolve
	}
	if config.Clock == nil {
		config.Clock = time.Now
	}
	m := &Mesh{
		config: config, self: config.Site.Name, boot: transport.Random(), started: time.Now(), log: config.Logger,
		changed: wake.NewSignal(), revision: transport.Random(), reroute: true,
		revised: make(chan struct{}), peers: map[string]*peer{},
	}
	m.table = linkstate.NewTable(m.self, m.boot)
	if err := m.load(); err != nil {
		return nil, err
	}
	var err error
	if m.endpoint, err = transport.Listen(config.Site, config.Conn); err != nil {
		return nil, err
	}
	m.endpoint.SetRevision(m.revision)
	m.discovery = &discovery{Mesh: m, news: map[membership.ID]string{}}
	m.gossip, err = membership.StartGossip(m.discovery.gossipConfig())
	if err != nil {
		return nil, errors.Join(err, m.endpoint.Close())
	}
	m.ctx, m.stop = context.WithCancel(context.Background())
	m.Calls = m.newCallRouter()
	m.dialer = dial.New(m.ctx, dial.Config{
		Self: m.self, Site: dialSite{m}, Endpoint: m.endpoint, Resolve: config.Resolve, DialTCP: config.DialTCP, Running: &m.running,
	})
	m.mu.Lock()
	m.admissionsChangedLocked()
	m.mu.Unlock()
	m.discovery.tend()
	if config.OnTopology != nil {
		config.Store.Update(func(tx *store.Tx) { config.OnTopology(tx, m.versions.Current()) })
	}
	config.Store.Update(m.tellIfRetired)
	return m, nil
}

// Start begins dialling and accepting. It does not wait for the network.
func (m *Mesh) Start() {
	m.running.Go(m.accept)
	if m.config.ListenTCP != nil {
		m.running.Go(m.acceptTCP)
	}
	m.running.Go(m.maintain)
	m.running.Go(m.dialer.Rescue)
	m.running.Go(m.watchClock)
}

// Close says goodbye on every link and waits for every callback to return. It leaves Conn open.
func (m *Mesh) Close() (err error) {
	m.closing.Do(func() {
		m.stop()
		m.running.Wait()
		err = errors.Join(m.gossip.Close(), m.endpoint.Close())
	})
	return err
}

func (m *Mesh) accept() {
	for {
		conn, err := m.endpoint.Accept(m.ctx)
		if err != nil {
			if m.ctx.Err() == nil {
				m.log.Error("the link socket has failed; restart this site", "error", err)
			}
			return
		}
		m.running.Go(func() { _ = m.newSession(conn).serve() }) // serve records what matters
	}
}

const relistenPause = 10 * time.Second

// acceptTCP serves the TCP port. While that is taken, links dialled to this site have only QUIC.
func (m *Mesh) acceptTCP() {
	for {
		listener, err := m.config.ListenTCP(m.ctx)
		if m.ctx.Err() != nil && listener == nil {
			return
		}
		m.mu.Lock()
		first := m.listenError == nil
		m.listenError = err
		m.mu.Unlock()
		if listener != nil {
			m.endpoint.ServeTCP(m.ctx, listener, func(conn *transport.Conn) { _ = m.newSession(conn).serve() }) // serve records what matters
		}
		if err == nil {
			return
		}
		if first {
			m.log.Warn("other sites cannot reach this one over TCP; trying on", "error", err)
		}
		if !wake.Sleep(m.ctx, relistenPause) {
			return
		}
	}
}
