// Package mesh keeps a site connected: it holds the declared links up, finds
// routes over them, and spreads topology versions. It knows nothing of messages.
package mesh

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/federation/internal/linkstate"
	"github.com/ferrymq/ferry/federation/internal/membership"
	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/store"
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
	Logger    *slog.Logger
	// Clock reads the wall clock. If nil, it is the system's.
	Clock func() time.Time

	// OnTopology runs once inside New, then inside the Update that stores each
	// newer version that lists this site.
	OnTopology func(tx *store.Tx, v *identity.Version)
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
	config   Config
	self     string
	boot     uint64 // tells this start of the site from any other
	started  time.Time
	log      *slog.Logger
	endpoint *transport.Endpoint
	gossip   *membership.Gossip

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	closing sync.Once
	changed signal // wakes maintain
	adrift  signal // wakes rescue

	// current is the newest version that lists this site. It changes under mu.
	current atomic.Pointer[identity.Version]

	mu sync.Mutex
	versions
	addresses addressBook
	cards     map[string]string
	// unsaved is set when the addresses, the cards or the lost versions differ from the store's.
	unsaved bool
	// news changes whenever this site's announcement does.
	news       uint64
	told       chan struct{} // closed and replaced with each change of news
	peers      map[string]*peer
	table      *linkstate.Table
	outbidding outbidding
	// reroute is set when links have changed since routes were computed.
	reroute bool
	routes  map[string]Route
	// heard is the last version that each site was known to hold.
	heard map[string]identity.Ref
	// listenError says why the TCP port is not open.
	listenError error
	desk        desk
}

// New loads the site's topology and takes over Conn. Nothing is dialled before Start.
func New(config Config) (*Mesh, error) {
	if config.Advertise != "" && !validAddress(config.Advertise) {
		return nil, fmt.Errorf("cannot advertise %q; give HOST:PORT, such as hub.example:7400", config.Advertise)
	}
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	if config.Resolve == nil {
		config.Resolve = resolve
	}
	if config.Clock == nil {
		config.Clock = time.Now
	}
	m := &Mesh{
		config: config, self: config.Site.Name, boot: transport.Random(), started: time.Now(), log: config.Logger,
		changed: newSignal(), adrift: newSignal(), news: transport.Random(), reroute: true,
		told: make(chan struct{}), peers: map[string]*peer{}, heard: map[string]identity.Ref{},
	}
	m.table = linkstate.NewTable(m.self, m.boot)
	if err := m.load(); err != nil {
		return nil, err
	}
	var err error
	if m.endpoint, err = transport.Listen(config.Site, config.Conn); err != nil {
		return nil, err
	}
	m.endpoint.SetNews(m.news)
	m.gossip, err = membership.Start(membership.Config{
		Self: m.member(), Sites: len(m.current.Load().Topology.Sites()),
		Toward: m.toward, OnMember: m.onMember, OnMoved: m.onMoved,
	})
	if err != nil {
		return nil, errors.Join(err, m.endpoint.Close())
	}
	m.ctx, m.stop = context.WithCancel(context.Background())
	if config.OnTopology != nil {
		config.Store.Update(func(tx *store.Tx) { config.OnTopology(tx, m.current.Load()) })
	}
	return m, nil
}

// Start begins dialling and accepting. It does not wait for the network.
func (m *Mesh) Start() {
	m.running.Go(m.accept)
	if m.config.ListenTCP != nil {
		m.running.Go(m.acceptTCP)
	}
	m.running.Go(m.maintain)
	m.running.Go(m.rescue)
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
		m.running.Go(func() { _ = m.serve(newSession(conn)) }) // serve records what matters
	}
}

// signal wakes one goroutine. Several raises before it wakes count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-ctx.Done():
		return false
	}
}
