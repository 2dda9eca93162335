// Package guard checks that the topology lets a site send what arrives from it, so that a member is trusted with no more than
// its job needs. The receiver asks it about every message and signal from another site. It owns the counts of refusals.
//
// A refused message is parked. A refused signal or copy of a retained value is only counted.
// A backlog that an earlier topology allowed is still taken.
package guard

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/forward/local"
	"github.com/ferrymq/ferry/node/internal/forward/subscription"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/parking"
	"github.com/ferrymq/ferry/node/internal/replyto"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// Guard judges what other sites send.
type Guard struct {
	here          *local.Site
	subscriptions *subscription.Registry

	earlier  map[*topology.Topology]*graph.Graph
	refusals map[string]*Refusals // by origin
	// path is the last that was believed, so that a run of like messages is judged once.
	path     []byte
	pathFrom string
	scratch  check // reused, so that judging allocates nothing
}

// New makes a guard, which is ready once it has adopted a topology.
func New(here *local.Site, subscriptions *subscription.Registry) *Guard {
	return &Guard{here: here, subscriptions: subscriptions, refusals: map[string]*Refusals{}}
}

// Adopt follows a new topology, whose list of earlier versions is new too.
func (g *Guard) Adopt() { g.earlier = map[*topology.Topology]*graph.Graph{} }

// Admits reports whether a message that came by a lane may enter this site.
func (g *Guard) Admits(tx *store.Tx, a *header.Arrival) bool {
	c := &g.scratch
	*c = check{Guard: g, arrival: a, fields: graph.LazyFields{Encoded: a.Message.Properties}}
	allowed := c.allows(tx, g.here.Graph, a.Origin, a.Lane) || c.allowedEarlier(tx, a.Origin, a.Lane) || c.allowsRedirected(a.Origin, a.Lane)
	*c = check{}
	return allowed
}

// Early judges arrivals with no lock, for one goroutine. The zero value is ready.
type Early struct{ scratch check }

// Admits is the part of Guard.Admits that one topology alone decides. The arrival must have come by a rule's lane.
func (e *Early) Admits(g *Guard, rules *graph.Graph, a *header.Arrival) bool {
	e.scratch = check{Guard: g, arrival: a, fields: graph.LazyFields{Encoded: a.Message.Properties}}
	return e.scratch.allows(nil, rules, a.Origin, a.Lane)
}

// An arrival is taken if the topology in force, or an earlier one, lets its origin send it here.
// The guard does not ask which version it was sent under, since it would have to take the origin's word for that.
const (
	// ReasonRefused is why a refused message is parked.
	ReasonRefused = "no rule of the topology lets its origin send it here"
	// refusedQuota is the part of the parked quota that refused messages may fill.
	refusedQuota    = parking.BlockingBytes / 4
	refusalShownFor = 24 * time.Hour
)

// Refusals counts what one site has sent, since this one started, that no rule allows.
type Refusals struct {
	Origin   string
	Lane     string // of the last
	Messages int64  // parked
	Signals  int64  // ignored, as are copies of retained values

	at time.Duration
}

// earlierAllows reports whether any earlier topology passes a test. They are decoded only when one is needed.
func (g *Guard) earlierAllows(test func(*graph.Graph) bool) bool {
	for t := range g.here.Lanes.Earlier() {
		if g.earlier[t] == nil {
			site := g.here.Name
			if _, declared := t.Site(site); !declared && len(t.Sites()) > 0 {
				site = t.Sites()[0].Name // any site's part lists all the shared queues
			}
			g.earlier[t] = graph.New(t, site, t.SiteConfig(site))
		}
		if test(g.earlier[t]) {
			return true
		}
	}
	return false
}

func (g *Guard) everAllows(test func(*graph.Graph) bool) bool {
	return test(g.here.Graph) || g.earlierAllows(test)
}

func (c *check) allowedEarlier(tx *store.Tx, origin, lane string) bool {
	return c.earlierAllows(func(rules *graph.Graph) bool { return c.allows(tx, rules, origin, lane) })
}

// Refuse parks an arrival for an operator to judge. With no room for that, its lane waits.
func (g *Guard) Refuse(tx *store.Tx, a *header.Arrival) bool {
	if a.Lane == federation.RetainedLane {
		g.NoteRefusal(tx, a.Origin, a.Lane).Signals++
		return true
	}
	if !g.park(tx, a, ReasonRefused) {
		return false
	}
	g.NoteRefusal(tx, a.Origin, a.Lane).Messages++
	return true
}

// park reports false if what could not be trusted has filled its share of the space.
func (g *Guard) park(tx *store.Tx, a *header.Arrival, reason string) bool {
	if g.here.Parked.Bytes(tx) >= refusedQuota {
		return false
	}
	msg := a.Message
	msg.Path = message.AppendNames(nil, slices.Concat([]string{a.Origin}, a.Via, []string{g.here.Name})...)
	replyto.Address(tx, a.Header.Vhost, &msg, a.Origin)
	g.here.Park(tx, a.Delivery, reason, msg)
	return true
}

// NoteRefusal gives the counts of an origin that has just been refused, for the caller to raise.
func (g *Guard) NoteRefusal(tx *store.Tx, origin, lane string) *Refusals {
	r := g.refusals[origin]
	if r == nil {
		r = &Refusals{Origin: origin}
		g.refusals[origin] = r
		g.here.Logger.Warn("a site has sent what no rule of the topology allows", "origin", origin, "lane", lane)
	}
	r.Lane, r.at = lane, tx.Now()
	return r
}

// Refused lists the sites that have lately sent what no rule allows.
func (g *Guard) Refused(tx *store.Tx) (all []Refusals) {
	for r := range maps.Values(g.refusals) {
		if tx.Now()-r.at < refusalShownFor {
			all = append(all, *r)
		}
	}
	slices.SortFunc(all, func(a, b Refusals) int { return cmp.Compare(a.Origin, b.Origin) })
	return all
}

// MayComeFrom reports whether the path that an origin gives could be true: rules lead to it from the first site named.
func (g *Guard) MayComeFrom(path []byte, origin string) bool {
	if origin == g.pathFrom && bytes.Equal(path, g.path) {
		return true
	}
	names := message.Names(path)
	if len(names) == 0 || !g.everAllows(func(rules *graph.Graph) bool { return rules.LeadsTo(names[0], origin) }) {
		return false
	}
	if len(path) <= header.MaxPathBytes {
		g.pathFrom, g.path = origin, append(g.path[:0], path...)
	}
	return true
}
