// Package federation makes one site a member of a network. It holds the site's
// identity, keeps its links up, spreads the topology, and carries opaque
// payloads along lanes so that each reaches each destination once and in order.
//
// It is a facade: a Member wires together the packages under internal and holds no state of its own.
// The mesh keeps the links up, lanes is the protocol, traffic runs it over the links, and monitor reports on them.
package federation

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/federation/internal/lanes"
	"github.com/ferrymq/ferry/federation/internal/mesh"
	"github.com/ferrymq/ferry/federation/internal/monitor"
	"github.com/ferrymq/ferry/federation/internal/monitor/audit"
	"github.com/ferrymq/ferry/federation/internal/rollout"
	"github.com/ferrymq/ferry/federation/internal/traffic"
	"github.com/ferrymq/ferry/federation/internal/transport/offload"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/wake"
	"github.com/ferrymq/ferry/topology"
)

// relayBytes is how much a relay holds for other sites.
const relayBytes = 4 << 30

// Config says how to run a member.
type Config struct {
	Dir    string // the site's folder, from Init
	Store  *store.Store
	Logger *slog.Logger

	// Listen opens the socket for links and gossip, given the site as its topology declares it.
	// The member closes the socket.
	Listen func(site topology.Site) (net.PacketConn, error)
	// ListenTCP opens the TCP port beside that socket, or gives nil if the site needs none. It is called after
	// Join, and again while it fails. DialTCP connects to a resolved address. Without them links have only QUIC.
	ListenTCP func(ctx context.Context, site topology.Site) (net.Listener, error)
	DialTCP   func(ctx context.Context, address string) (net.Conn, error)
	// Resolve looks up an address at each dial; nil means the system's resolver.
	Resolve   func(ctx context.Context, hostPort string) ([]net.Addr, error)
	Advertise string // where others dial this site, if not at its declared address
	// Term is the Raft term in which a replica leads its site, or 0 at a site of one machine.
	Term uint64

	// Receiver takes the messages that leave this site's lanes.
	Receiver Receiver
	// Prepare may do the part of the Receiver's work on a link's batch that needs no lock, and leave a note for each message.
	// That comes back as the Prepared of any that is delivered, until done is called. Links call it concurrently. It may be nil.
	Prepare func(deliveries iter.Seq2[Delivery, *any]) (done func())

	// These run inside a store transaction.

	// OnTopology applies a topology: once before Join returns, and then in the record that stores each newer one.
	OnTopology func(tx *store.Tx, lanes Lanes, t *topology.Topology, config *topology.SiteConfig)
	// OnRetired says, at the start and with each newer topology, whether that leaves this site out. It may be nil.
	OnRetired func(tx *store.Tx, retired bool)
	// OnChange says that a full lane has room, or that Lanes.Reach may answer differently.
	OnChange func(tx *store.Tx)
	// OnLink says that a link to a neighbour has come up. It may be nil.
	OnLink func(tx *store.Tx, neighbour string)
	// RoomBytes says how much more the site would store, so that a relay can leave it half. It may be nil.
	RoomBytes func(tx *store.Tx) (bytes int64, known bool)
}

// Member is one running site.
type Member struct {
	site    string
	self    *identity.Site
	store   *store.Store
	config  Config
	logger  *slog.Logger
	conn    net.PacketConn
	mesh    *mesh.Mesh
	engine  *lanes.Engine  // belongs to the store's lock
	history *lanes.History // likewise

	traffic *traffic.Driver
	monitor *monitor.Monitor
	survey  *monitor.Survey
	auditor *audit.Auditor

	stop    context.CancelFunc
	running sync.WaitGroup
}

// Join starts a site. It does not wait for the network.
func Join(config Config) (*Member, error) {
	site, err := identity.LoadSite(config.Dir)
	if err != nil {
		return nil, err
	}
	current, err := rollout.Current(site, config.Store)
	if err != nil {
		return nil, err
	}
	m := &Member{
		site: site.Name, self: site, store: config.Store, config: config, logger: cmp.Or(config.Logger, slog.New(slog.DiscardHandler)),
	}
	pump, receiver, signer := wake.NewSignal(), config.Receiver, newSigner(site)
	m.store.Update(func(tx *store.Tx) {
		m.engine, err = lanes.New(tx, lanes.Config{
			Site: m.site, Epoch: lanes.NewEpoch(), RelayBytes: relayBytes, Uncounted: SignalLane, Logger: m.logger, Signer: signer,
			Deliver: receiver.Deliver, Release: receiver.Release, IsWork: receiver.IsWork, Subject: receiver.Subject, Dropped: receiver.Dropped,
			Room: config.OnChange, Wake: pump.Raise, RoomBytes: config.RoomBytes,
			Lends: func() bool { return traffic.LendsReserve(m.store, m.engine) },
		})
	})
	if err != nil {
		return nil, fmt.Errorf("load the backlog: %w", err)
	}
	m.history = lanes.NewHistory(m.engine)
	m.traffic = traffic.New(traffic.Config{
		Site: m.site, Store: m.store, Engine: m.engine, Signer: signer, Logger: m.logger, Wake: pump, Active: wake.NewSignal(),
		Linked: config.OnLink, Changed: config.OnChange, Land: m.landProbe, Prepare: config.Prepare,
	})
	declared, _ := current.Topology.Site(m.site)
	if m.conn, err = config.Listen(declared); err != nil {
		return nil, err
	}
	var listenTCP func(context.Context) (net.Listener, error)
	if config.ListenTCP != nil {
		listenTCP = func(ctx context.Context) (net.Listener, error) { return config.ListenTCP(ctx, declared) }
	}
	m.mesh, err = mesh.New(mesh.Config{
		Site: site, Store: m.store, Conn: offload.Wrap(m.conn), Resolve: config.Resolve, Advertise: config.Advertise, Term: config.Term, Logger: m.logger,
		Clock: m.store.WallClock, OnTopology: m.adopt, OnRetired: config.OnRetired, OnRoutes: m.reroute, OnLink: m.traffic.Serve, ListenTCP: listenTCP, DialTCP: config.DialTCP,
	})
	if err != nil {
		_ = m.conn.Close()
		return nil, err
	}
	m.mesh.Calls.Signer = signer
	keys := &keyFollower{store: m.store, mesh: m.mesh, engine: m.engine, signer: signer}
	keys.start()
	errands := traffic.NewErrands(m.traffic, m.mesh.Calls, func() *topology.Topology { return m.Current().Topology })
	m.monitor = monitor.New(monitor.Config{Store: m.store, Engine: m.engine, Traffic: m.traffic, Mesh: m.mesh})
	m.survey, m.auditor = monitor.NewSurvey(m.mesh), audit.New(m.store, m.engine, m.mesh.Calls)
	var ctx context.Context
	ctx, m.stop = context.WithCancel(context.Background())
	m.running.Go(func() { m.traffic.Pump(ctx, errands) })
	m.running.Go(func() { keys.run(ctx) })
	m.running.Go(func() { m.monitor.Run(ctx) })
	m.mesh.Start()
	return m, nil
}

// Close leaves the network. What is unacknowledged stays in the store.
func (m *Member) Close() error {
	err := m.mesh.Close()
	m.stop()
	m.running.Wait()
	m.store.Update(m.engine.Origin.Seal)
	_ = m.conn.Close()
	return err
}

// Site is this site's name.
func (m *Member) Site() string { return m.site }

// Versions gives the signed topology in force, and the one before it or nil.
func (m *Member) Versions() (current, previous []byte) {
	now, before := m.mesh.Versions()
	if before != nil {
		previous = before.Bytes()
	}
	return now.Bytes(), previous
}

// Current is the topology version in force.
func (m *Member) Current() Version {
	current, _ := m.mesh.Versions()
	return Version{Number: current.Number, Hash: current.Hash, Topology: current.Topology}
}

// Verify decodes a topology version that this network's operator has signed.
func (m *Member) Verify(signed []byte) (Version, error) {
	v, err := m.mesh.Verify(signed)
	if err != nil {
		return Version{}, err
	}
	return Version{Number: v.Number, Hash: v.Hash, Topology: v.Topology}, nil
}

// Apply adopts a signed version, and returns once it is on disk here, from where it spreads.
func (m *Member) Apply(ctx context.Context, signed []byte) error {
	_, err := m.mesh.Apply(ctx, signed)
	return err
}

func (m *Member) adopt(tx *store.Tx, version *identity.Version) {
	t := version.Topology
	part := t.SiteConfig(m.site)
	// A version signed with a newer operator key outranks any number.
	network := lanes.Network{Version: version.Ref().KeyGeneration<<40 | version.Number, Relays: map[string]bool{}, Rules: map[string]lanes.Rule{
		RetainedLane: {Priority: topology.Bulk, Backlog: topology.Backlog{KeepLatest: true}},
		SignalLane:   {Priority: topology.Urgent, Backlog: topology.Backlog{KeepLatest: true}},
	}}
	for _, site := range t.Sites() {
		network.Relays[site.Name] = site.Relay
	}
	for _, lane := range part.Lanes {
		network.Rules[lane.Name] = lanes.Rule{Priority: lane.Priority, Backlog: lane.Backlog}
	}
	for _, shovel := range part.Shovels {
		rule := network.Rules[shovel.Lane]
		if rule.ByKey = shovel.Balance == topology.ByKey; !rule.ByKey {
			rule.Choices, rule.RoundRobin = shovel.ToSites, shovel.Balance == topology.RoundRobin
		}
		network.Rules[shovel.Lane] = rule
	}
	network.MaxDelays, network.LongestDelay = map[string]time.Duration{}, t.LongestDelay()
	for _, link := range t.Links(m.site) {
		network.MaxDelays[link.Peer] = link.MaxDelay
	}
	network.Knows = m.knownLanes(version)
	m.engine.SetNetwork(tx, network)
	users, _ := m.self.Users(version) // status reports any that stay sealed
	m.config.OnTopology(tx, Lanes{m.site, m.engine, m.history, m.earlier(version), users}, t, part)
}

func (m *Member) reroute(routes map[string]mesh.Route) {
	converted := make(map[string]lanes.Route, len(routes))
	for site, route := range routes {
		converted[site] = lanes.Route{Next: route.Next, Live: route.Live, Cost: route.Cost}
	}
	m.store.Update(func(tx *store.Tx) {
		m.engine.SetRoutes(tx, converted)
		m.monitor.NoteRoutes(tx, converted)
		m.config.OnChange(tx)
	})
}
