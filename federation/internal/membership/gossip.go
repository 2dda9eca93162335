package membership

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"
	"github.com/hashicorp/serf/serf"

	"github.com/ferrymq/ferry/store/backoff"
	"github.com/ferrymq/ferry/store/varint"
	"github.com/ferrymq/ferry/store/wake"
)

// Serf's user events carry the news.
const (
	// recordsEvent holds records, each after its length.
	recordsEvent = "records"
	// changedEvent stands for more records than an event can hold. It has a site's name and the digest of its records, which its neighbours then fetch.
	changedEvent = "changed"
)

const (
	// packetBytes, with the longest envelope, fits one QUIC datagram.
	packetBytes = 880
	// Serf would take a larger event than eventBytes, and then never find room for it in a packet. It adds under 64 bytes to a payload.
	eventBytes   = packetBytes - 16
	payloadBytes = eventBytes - 64
	// Every join carries the last recentEvents events, both ways. Serf's default of 512 would make that 400 KB.
	recentEvents = 32

	// A site collects news for gatherFor, sends one event, and rests while Serf repeats it.
	gatherFor = 100 * time.Millisecond
	restFor   = time.Second

	joinAttempts = 6
)

// GossipConfig connects gossip to the rest of a site. No callback may block.
type GossipConfig struct {
	Self string
	// Relay reports whether this site may join two parts of the network.
	Relay func() bool
	// Links returns the working links that carry gossip, by neighbour.
	Links func() map[string]Link
	// News returns the records to spread, and the digest of all records. It is called soon after Spread.
	News func() (records [][]byte, digest uint64)
	// OnRecords hands over unverified records. Serf passes a rumour on by itself, but not what it learns
	// in a join. For those, joinedWith names the neighbour, and the caller must spread whatever is new.
	OnRecords func(records [][]byte, joinedWith string)
	// OnChanged says that a site, which may not be a neighbour, has records to be fetched.
	OnChanged func(site string, digest uint64)
	// OnLeap says that the event clock has jumped ahead, as it does when a partition heals. For a
	// few seconds Serf drops as old the events of neighbours whose clocks have yet to follow.
	OnLeap func()
}

// Gossip runs Serf over a site's links. Nothing that Serf says of its members is believed, since any member could have forged it.
type Gossip struct {
	config    GossipConfig
	serf      *serf.Serf
	transport *transport
	ctx       context.Context
	stop      context.CancelFunc
	running   sync.WaitGroup
	news      wake.Signal
	// shared is the latest event time that the neighbours are known to have heard too.
	shared atomic.Uint64
}

// StartGossip begins gossiping. Nothing is sent before the first join.
func StartGossip(config GossipConfig) (*Gossip, error) {
	g := &Gossip{config: config, news: wake.NewSignal(), transport: &transport{
		links: config.Links, packets: make(chan *memberlist.Packet, inboxPackets), streams: make(chan net.Conn), joined: make(chan struct{}),
	}}
	g.transport.afterJoin = g.Spread
	events := make(chan serf.Event, 256)
	var err error
	if g.serf, err = serf.Create(g.serfConfig(events)); err != nil {
		return nil, fmt.Errorf("start gossip: %w", err)
	}
	g.ctx, g.stop = context.WithCancel(context.Background())
	g.running.Go(func() { g.listen(events) })
	g.running.Go(g.speak)
	return g, nil
}

func (g *Gossip) serfConfig(events chan serf.Event) *serf.Config {
	silent := log.New(io.Discard, "", 0)

	members := memberlist.DefaultWANConfig()
	members.Transport = g.transport
	members.Logger = silent
	members.RequireNodeNames = true
	members.UDPBufferSize = packetBytes
	members.EnableCompression = false
	// Links' heartbeats already say who is reachable, sooner and without false
	// alarms. Probes would add traffic, and a waiting probe outlives Shutdown.
	members.ProbeInterval = 0
	members.GossipInterval = 500 * time.Millisecond
	members.GossipNodes = 1 // the transport sends each packet to every neighbour
	members.RetransmitMult = 2
	members.PushPullInterval = 0 // exchanges repair losses, and send only what differs
	members.TCPTimeout = streamTimeout
	members.QueueCheckInterval = time.Hour

	config := serf.DefaultConfig()
	config.MemberlistConfig = members
	config.NodeName = g.config.Self
	config.Merge = &partialView{names: map[string]bool{g.config.Self: true}}
	config.EventCh = events
	config.EventBuffer = recentEvents
	config.UserEventSizeLimit = eventBytes
	config.Logger = silent
	config.DisableCoordinates = true
	config.EnableNameConflictResolution = false
	config.ReapInterval = time.Hour
	config.ReconnectInterval = time.Hour
	config.QueueCheckInterval = time.Hour
	return config
}

const viewSize = 8

var errViewFull = errors.New("the partial view is full")

// partialView keeps Serf's own list of members short. Rumours follow links, so it needs no more,
// and a whole list would cross every link at every join. The directory has the whole list.
type partialView struct {
	mu    sync.Mutex
	names map[string]bool
}

// NotifyMerge is called with all the members of a join, and then with each by itself.
func (v *partialView) NotifyMerge(members []*serf.Member) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if len(members) != 1 {
		return nil
	}
	if !v.names[members[0].Name] && len(v.names) >= viewSize {
		return errViewFull
	}
	v.names[members[0].Name] = true
	return nil
}

// Close stops gossiping. Close the links first: that ends any join under way.
func (g *Gossip) Close() error {
	err := g.serf.Shutdown()
	g.stop()
	g.running.Wait()
	return err
}

// Join meets a neighbour's Serf, which brings the two event clocks together. One end of each link calls it, and
// ctx ends with that link. It tries several times, since memberlist refuses more than 128 joins at once.
func (g *Gossip) Join(ctx context.Context, neighbour string) {
	var delay time.Duration
	for range joinAttempts {
		// Serf's own Join holds a mutex throughout, so one slow link would hold up all the others.
		if _, err := g.serf.Memberlist().Join([]string{neighbour + "/" + placeholder}); err == nil {
			g.Spread()
			return
		}
		delay = backoff.Policy{First: time.Second, Max: time.Minute}.Next(delay)
		if !wake.Sleep(ctx, backoff.Jitter(delay)) {
			return
		}
	}
}

// Spread says that there is news.
func (g *Gossip) Spread() { g.news.Raise() }

func (g *Gossip) speak() {
	// Before a join, this site's event clock is so far behind that others would drop its events as old.
	if !wake.Wait(g.ctx, g.transport.joined) {
		return
	}
	for wake.Wait(g.ctx, g.news) && wake.Sleep(g.ctx, gatherFor) {
		records, digest := g.config.News()
		clock, _ := strconv.ParseUint(g.serf.Stats()["event_time"], 10, 64)
		// Clocks drift apart in a partition. The join that heals it sets only this site's, and any event sets those of the sites behind it.
		if bridges := g.noteLeap(clock) && g.config.Relay() && len(g.config.Links()) > 1; len(records) == 0 && !bridges {
			continue
		}
		name, payload := recordsEvent, []byte(nil)
		for _, record := range records {
			if payload = varint.AppendBytes(payload, record); len(payload) > payloadBytes {
				name, payload = changedEvent, varint.Append(varint.AppendBytes(nil, g.config.Self), digest)
				break
			}
		}
		g.shared.Store(clock)
		_ = g.serf.UserEvent(name, payload, false) // it fails only if it is too large
		wake.Sleep(g.ctx, restFor)
	}
}

func (g *Gossip) noteLeap(clock uint64) (leapt bool) {
	if leapt = clock > g.shared.Load()+recentEvents/4; leapt {
		g.config.OnLeap()
	}
	return leapt
}

func (g *Gossip) listen(events <-chan serf.Event) {
	for {
		select {
		case event := <-events:
			if event, ok := event.(serf.UserEvent); ok {
				g.handle(event)
			}
		case <-g.ctx.Done():
			return
		}
	}
}

func (g *Gossip) handle(event serf.UserEvent) {
	g.noteLeap(uint64(event.LTime))
	neighbour, joining := g.transport.joiningWith()
	if !joining {
		neighbour = ""
		g.shared.Store(max(g.shared.Load(), uint64(event.LTime)))
	}
	in := varint.NewReader(event.Payload)
	switch event.Name {
	case recordsEvent:
		var records [][]byte
		for in.More() {
			records = append(records, in.Bytes(maxRecordBytes))
		}
		g.config.OnRecords(records, neighbour)
	case changedEvent:
		if site, digest := in.Text(payloadBytes), in.Uint(); in.Err() == nil {
			g.config.OnChanged(site, digest)
		}
	}
}

// HandlePacket takes a packet from a link, without blocking.
func (g *Gossip) HandlePacket(neighbour string, packet []byte) {
	in := bytes.NewBuffer(packet)
	if _, err := readEnvelope(in); err != nil || !plainPacket(in.Bytes()) || !g.transport.intake.allows(neighbour, len(packet)) {
		return
	}
	from := &net.UDPAddr{IP: net.ParseIP(placeholderIP), Port: placeholderPort}
	select {
	case g.transport.packets <- &memberlist.Packet{Buf: in.Bytes(), From: from, Timestamp: time.Now()}:
	default:
	}
}

// HandleStream takes a neighbour's join, and sees that the stream is closed.
func (g *Gossip) HandleStream(neighbour string, stream net.Conn) {
	_ = stream.SetDeadline(time.Now().Add(streamTimeout))
	if destination, err := readEnvelope(stream); err == nil && destination == g.config.Self && g.transport.intake.allows(neighbour, joinBytes) {
		select {
		case g.transport.streams <- &joinStream{Conn: stream, transport: g.transport, peer: neighbour}:
			return
		case <-g.ctx.Done():
		}
	}
	_ = stream.Close()
}
