// Package membership knows who is in the network, at what address and on which topology version.
//
// The Directory owns those facts. Gossip runs Serf over a site's links to spread them: members are addressed
// by site name, and relays pass gossip along live routes. The mesh drives both. Hearsay never
// displaces what a site says of itself, and what peers can make a site remember is bounded.
package membership

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
	"github.com/hashicorp/serf/serf"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/store/wake"
)

const (
	// rejoinAfter spares a site whose links all come up together from
	// exchanging the whole directory over each of them.
	rejoinAfter = 30 * time.Second
	movedEvent  = "moved"
	// Every member repeats every rumour, more often in a larger network. From this size, half as often does.
	largeNetworkSites = 100
	// An address vouched for before a join may be long out of date.
	ignoreOldEvents = true
)

// Member is one entry of the directory.
type Member struct {
	Name    string
	Address string
	Version identity.Ref
}

// GossipConfig connects gossip to the rest of a site. No callback may block.
type GossipConfig struct {
	Self Member
	// Sites is the size of the network.
	Sites int
	// Toward returns the link on the live route to a site, or nil. Relayed is set for others' traffic.
	Toward func(site string, relayed bool) Hop
	// OnMember reports what another site says of itself.
	OnMember func(Member)
	// OnMoved reports an address that one site vouches for on another's behalf.
	OnMoved func(site, address string)
}

// Gossip is one site's part in the directory.
type Gossip struct {
	config    GossipConfig
	serf      *serf.Serf
	transport *transport
	stop      context.CancelFunc
	running   sync.WaitGroup
	wake      wake.Signal

	mu     sync.Mutex
	self   Member
	known  map[string]bool
	toJoin map[string]bool
}

// StartGossip begins gossiping. Nothing is sent until Join names a neighbour.
func StartGossip(config GossipConfig) (*Gossip, error) {
	ctx, stop := context.WithCancel(context.Background())
	g := &Gossip{
		config: config, stop: stop, wake: wake.NewSignal(),
		self: config.Self, known: map[string]bool{}, toJoin: map[string]bool{},
		transport: &transport{
			self: config.Self.Name, toward: config.Toward, done: ctx.Done(),
			packets: make(chan *memberlist.Packet, inboxPackets), streams: make(chan net.Conn),
		},
	}
	events := make(chan serf.Event, 256)
	var err error
	if g.serf, err = serf.Create(g.serfConfig(events)); err != nil {
		stop()
		return nil, fmt.Errorf("start gossip: %w", err)
	}
	g.running.Go(func() { g.listen(events) })
	g.running.Go(g.speak)
	return g, nil
}

func (g *Gossip) serfConfig(events chan serf.Event) *serf.Config {
	// Serf would log every unreachable member; the links report outages once.
	silent := log.New(io.Discard, "", 0)

	members := memberlist.DefaultWANConfig()
	members.Transport = g.transport
	members.Logger = silent
	members.RequireNodeNames = true
	members.UDPBufferSize = 880 // with the longest envelope, this fits one QUIC datagram
	members.EnableCompression = false
	// Links' heartbeats already say who is reachable, sooner and without false
	// alarms. Probes would add traffic, and a waiting probe outlives Shutdown.
	members.ProbeInterval = 0
	members.GossipInterval = 5 * time.Second
	members.GossipNodes = 3
	members.RetransmitMult = 2
	if g.config.Sites >= largeNetworkSites {
		members.RetransmitMult = 1
	}
	members.PushPullInterval = 10 * time.Minute
	members.TCPTimeout = streamTimeout
	members.QueueCheckInterval = time.Hour

	config := serf.DefaultConfig()
	config.MemberlistConfig = members
	config.NodeName = g.self.Name
	config.Tags = tagsOf(g.self)
	config.EventCh = events
	config.Logger = silent
	config.DisableCoordinates = true
	config.EnableNameConflictResolution = false
	config.BroadcastTimeout = time.Millisecond // new tags stay queued; nothing need wait for them
	config.ReapInterval = time.Hour
	config.ReconnectInterval = time.Hour
	config.QueueCheckInterval = time.Hour
	return config
}

func tagsOf(member Member) map[string]string {
	return map[string]string{"a": member.Address, "v": strconv.FormatUint(member.Version.Number, 10), "h": member.Version.Hash}
}

// Close stops gossiping. Close the links first: that ends any exchange under way.
func (g *Gossip) Close() error {
	err := g.serf.Shutdown()
	g.stop()
	g.running.Wait()
	return err
}

// Join exchanges the directory with a neighbour whose link has come up.
func (g *Gossip) Join(neighbour string) {
	g.change(func() { g.toJoin[neighbour] = true })
}

// Describe changes what this site says of itself.
func (g *Gossip) Describe(self Member) {
	g.change(func() { g.self = self })
}

// Vouch spreads the address of a site that has no link over which to gossip itself.
func (g *Gossip) Vouch(site, address string) {
	_ = g.serf.UserEvent(movedEvent, []byte(site+" "+address), false) // fails only on an oversized address
}

func (g *Gossip) change(edit func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	edit()
	g.wake.Raise()
}

// speak makes Serf's blocking calls, one at a time: Serf holds a mutex across a join.
func (g *Gossip) speak() {
	described := g.config.Self
	var joined time.Time
	for {
		select {
		case <-g.wake:
		case <-g.transport.done:
			return
		}
		g.mu.Lock()
		self, neighbours := g.self, g.toJoin
		g.toJoin = map[string]bool{}
		g.mu.Unlock()
		// Link records tell of a new version at once. As a rumour from each of hundreds
		// of sites, the same news would keep every link busy for many minutes.
		if self.Address != described.Address || self != described && g.config.Sites < largeNetworkSites {
			described = self
			_ = g.serf.SetTags(tagsOf(self)) // times out by design
		}
		for neighbour := range neighbours {
			if g.knows(neighbour) && time.Since(joined) < rejoinAfter {
				continue
			}
			// If this fails the link has gone, and its return brings another try.
			if _, err := g.serf.Join([]string{neighbour + "/" + placeholder}, ignoreOldEvents); err == nil {
				joined = time.Now()
			}
		}
	}
}

func (g *Gossip) knows(site string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.known[site]
}

func (g *Gossip) listen(events <-chan serf.Event) {
	for {
		select {
		case event := <-events:
			g.handle(event)
		case <-g.transport.done:
			return
		}
	}
}

func (g *Gossip) handle(event serf.Event) {
	switch event := event.(type) {
	case serf.UserEvent:
		if site, address, ok := strings.Cut(string(event.Payload), " "); ok && event.Name == movedEvent {
			g.config.OnMoved(site, address)
		}
	case serf.MemberEvent:
		for _, member := range event.Members {
			if member.Name == g.transport.self {
				continue
			}
			g.mu.Lock()
			g.known[member.Name] = true
			g.mu.Unlock()
			number, _ := strconv.ParseUint(member.Tags["v"], 10, 64) // 0 stands for unknown
			g.config.OnMember(Member{Name: member.Name, Address: member.Tags["a"], Version: identity.Ref{Number: number, Hash: member.Tags["h"]}})
		}
	}
}

// HandlePacket delivers or relays a packet from a link, without blocking.
func (g *Gossip) HandlePacket(packet []byte) {
	in := bytes.NewBuffer(packet)
	e, err := readEnvelope(in)
	if err != nil {
		return
	}
	if e.destination != g.transport.self {
		g.transport.send(e, in.Bytes())
		return
	}
	from := &net.UDPAddr{IP: net.ParseIP(placeholderIP), Port: placeholderPort}
	select {
	case g.transport.packets <- &memberlist.Packet{Buf: in.Bytes(), From: from, Timestamp: time.Now()}:
	default:
	}
}

// HandleStream delivers or relays a stream from a link, and sees that it is closed.
func (g *Gossip) HandleStream(stream net.Conn) {
	_ = stream.SetDeadline(time.Now().Add(streamTimeout))
	e, err := readEnvelope(stream)
	switch {
	case err != nil:
	case e.destination == g.transport.self:
		select {
		case g.transport.streams <- stream:
			return
		case <-g.transport.done:
		}
	default:
		if onward, err := g.transport.open(e); err == nil {
			relay(stream, onward)
		}
	}
	_ = stream.Close()
}
