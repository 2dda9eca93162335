// Package local is what all parts of the forwarder have in common: this site's name, vhosts, lanes and topology, the ways
// to send, signal and park, and the limit on how much one turn of the worker may move.
//
// It knows none of those parts. Like all state under forward, a Site belongs to the store's transaction lock.
package local

import (
	"log/slog"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/acl"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/forward/signal"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/parking"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/wake"
	"github.com/ferrymq/ferry/topology"
)

// Site is this site, as the parts of the forwarder need it.
type Site struct {
	Store   *store.Store
	Vhosts  *vhosts.Set
	Binders *acl.Binders
	Parked  *parking.Store
	Logger  *slog.Logger
	Worker  wake.Signal // the forwarder's one goroutine waits on it

	Name string // set once, before there is any link, so links read it with no lock

	// These are set with each topology. Graph is nil before the first.
	Graph *graph.Graph
	Lanes federation.Lanes

	Retired bool // a newer topology leaves this site out, so it runs alone on Graph

	MovedBytes int  // in this turn of the worker
	Declined   bool // an arrival was made to wait, and routes have not changed since

	process string // random, and in each signal that this process sends
	scratch []byte
}

// New makes a site that has no topology yet.
func New(log *store.Store, core *vhosts.Set, binders *acl.Binders, logger *slog.Logger) *Site {
	return &Site{Store: log, Vhosts: core, Binders: binders, Parked: core.Parking(), Logger: logger, Worker: wake.NewSignal(), process: signal.NewID()}
}

// Adopt puts a topology in force.
func (s *Site) Adopt(lanes federation.Lanes, t *topology.Topology, config *topology.SiteConfig) {
	if s.Name == "" {
		s.Name = lanes.Site()
	}
	s.Lanes, s.Graph = lanes, graph.New(t, s.Name, config)
}

// View gives what the topology in force declares at a site.
func (s *Site) View(site string) *graph.View { return s.Graph.View(site) }

// Wake gives the worker another turn.
func (s *Site) Wake() { s.Worker.Raise() }

// headerBytes is about what a stored message holds beside its names, properties and body.
const headerBytes = 8

// SizeOf is about what a message takes on a lane.
func SizeOf(m *message.Message) int { return headerBytes + m.Size() }

// Signal tells some sites the latest about a subject.
func (s *Site) Signal(tx *store.Tx, to []string, kind string, subject graph.Resource, content props.Table) {
	if len(to) == 0 {
		return
	}
	storeName, _ := tx.Get(signal.StoreNameKey)
	s.Send(tx, federation.SignalLane, to, message.Message{
		Exchange: string(storeName), Key: signal.Key("", kind, subject), Path: []byte(s.process), Body: props.AppendTable(nil, content),
	}, tx.Now())
}

// Send writes a message and puts it on a lane.
func (s *Site) Send(tx *store.Tx, lane string, to []string, msg message.Message, born time.Duration) {
	s.NoteRequest(tx, &msg)
	s.scratch = msg.AppendHeader(s.scratch[:0])
	s.Lanes.Send(tx, lane, to, msg.Key, tx.Write(s.scratch, msg.Body), born)
}

// Rerouted wakes whatever waits for room in a place that its message may no longer go to.
func (s *Site) Rerouted(tx *store.Tx) {
	s.Vhosts.RoomMade(tx)
	if s.Declined {
		s.Declined = false
		s.Lanes.Retry(tx)
	}
}

// Nearest picks the cheapest site that is up, or failing that the cheapest.
func (s *Site) Nearest(tx *store.Tx, sites []string) (best string, bestLive bool) {
	bestCost := 0
	for _, site := range sites {
		live, cost := s.Lanes.Reach(tx, site)
		if best == "" || live && !bestLive || live == bestLive && cost < bestCost {
			best, bestLive, bestCost = site, live, cost
		}
	}
	return best, bestLive
}

// LabelOf says where a parked message came from, and why it is parked.
func LabelOf(delivery federation.Delivery, vhost, reason string) parking.Label {
	return parking.Label{Reason: reason, Origin: delivery.Origin, Lane: delivery.Lane, Vhost: vhost}
}

// ParkIfRoom sets a message aside for an operator, and reports false if there is no room for it.
func (s *Site) ParkIfRoom(tx *store.Tx, delivery federation.Delivery, reason string, msg message.Message) bool {
	if !s.Parked.HasRoom(tx, header.VhostOf(&msg)) {
		return false
	}
	s.Park(tx, delivery, reason, msg)
	return true
}

// Park sets a message aside for an operator, even if that is over the limit.
func (s *Site) Park(tx *store.Tx, delivery federation.Delivery, reason string, msg message.Message) (id uint64) {
	return s.Parked.Park(tx, LabelOf(delivery, header.VhostOf(&msg), reason), delivery.Born, msg.AppendHeader(nil), msg.Body)
}
