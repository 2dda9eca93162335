package bridge

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/parking"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// An arrival is taken if the topology in force, or an earlier one, lets its origin send it here.
// Which version stamped it is not asked, since only the origin could say.
const (
	reasonRefused = "no rule of the topology lets its origin send it here"
	// refusedQuota is the part of the parked quota that refused messages may fill.
	refusedQuota    = parking.BlockingBytes / 4
	refusalShownFor = 24 * time.Hour
)

// guard is what the checks on arrivals keep.
type guard struct {
	current *rulebook
	earlier map[*topology.Topology]*rulebook
	fields  lazyFields
	queues  map[string]bool // the names that the topology declares here
	// path is the last that was believed, so that a run of like messages is judged once.
	path     []byte
	pathFrom string
	refusals map[string]*Refusals // by origin
	// unclaimed are the subjects that each site has signalled about before their claims came.
	unclaimed map[string]map[resource]bool
}

// Refusals counts what one site has sent, since this one started, that no rule allows.
type Refusals struct {
	Origin   string
	Lane     string // of the last
	Messages int64  // parked
	Signals  int64  // ignored, as are copies of retained values

	at time.Duration
}

// rulebook is one topology, as this site judges arrivals by it.
type rulebook struct {
	*topology.Topology
	shared     []topology.SharedQueue
	views      map[string]*view
	downstream map[string]map[string]bool
	federated  map[resource][]string
}

func newRulebook(t *topology.Topology, here *topology.SiteConfig, views map[string]*view) *rulebook {
	return &rulebook{Topology: t, shared: here.SharedQueues, views: views, downstream: map[string]map[string]bool{}, federated: map[resource][]string{}}
}

// view is nil for a site that the topology does not have.
func (book *rulebook) view(site string) *view {
	v := book.views[site]
	if v == nil {
		if _, declared := book.Site(site); declared {
			v = newView(book.SiteConfig(site))
			book.views[site] = v
		}
	}
	return v
}

func (b *Bridge) adoptRules() {
	b.guard.current, b.guard.earlier = newRulebook(b.topology, b.part, b.views), map[*topology.Topology]*rulebook{}
	b.guard.queues = map[string]bool{}
	for _, queue := range b.part.Queues {
		b.guard.queues[queue.Name] = true
	}
}

// earlierAllows puts a test to the earlier topologies, which are read only now.
func (b *Bridge) earlierAllows(test func(*rulebook) bool) bool {
	for t := range b.lanes.Earlier() {
		if b.guard.earlier[t] == nil {
			site := b.site
			if _, declared := t.Site(site); !declared && len(t.Sites()) > 0 {
				site = t.Sites()[0].Name // any site's part lists all the shared queues
			}
			b.guard.earlier[t] = newRulebook(t, t.SiteConfig(site), map[string]*view{})
		}
		if test(b.guard.earlier[t]) {
			return true
		}
	}
	return false
}

func (b *Bridge) everAllows(test func(*rulebook) bool) bool {
	return test(b.guard.current) || b.earlierAllows(test)
}

// admits judges the decoded arrival.
func (b *Bridge) admits(tx *store.Tx, origin, lane string) bool {
	b.guard.fields = lazyFields{encoded: b.arrival.message.Properties}
	allowed := b.allows(tx, b.guard.current, origin, lane) || b.allowedEarlier(tx, origin, lane) || b.allowsRedirected(tx, origin, lane)
	b.guard.fields = lazyFields{}
	return allowed
}

func (b *Bridge) allowedEarlier(tx *store.Tx, origin, lane string) bool {
	return b.earlierAllows(func(book *rulebook) bool { return b.allows(tx, book, origin, lane) })
}

// refuse parks the decoded arrival for an operator to judge. With no room for that, its lane waits.
func (b *Bridge) refuse(tx *store.Tx, parcel federation.Parcel) bool {
	if parcel.Lane == federation.RetainedLane {
		b.noteRefusal(tx, parcel.Origin, parcel.Lane).Signals++
		return true
	}
	if b.parked.Bytes(tx) >= refusedQuota {
		return false
	}
	msg := b.arrival.message
	msg.Path = message.AppendNames(nil, slices.Concat([]string{parcel.Origin}, parcel.Via, []string{b.site})...)
	b.broker.AddressReplies(tx, b.arrival.journey.vhost, &msg, parcel.Origin)
	b.park(tx, parcel, reasonRefused, msg)
	b.noteRefusal(tx, parcel.Origin, parcel.Lane).Messages++
	return true
}

func (b *Bridge) noteRefusal(tx *store.Tx, origin, lane string) *Refusals {
	r := b.guard.refusals[origin]
	if r == nil {
		if b.guard.refusals == nil {
			b.guard.refusals = map[string]*Refusals{}
		}
		r = &Refusals{Origin: origin}
		b.guard.refusals[origin] = r
		b.logger.Warn("a site has sent what no rule of the topology allows", "origin", origin, "lane", lane)
	}
	r.Lane, r.at = lane, tx.Now()
	return r
}

// Refused lists the sites that have lately sent what no rule allows.
func (b *Bridge) Refused(tx *store.Tx) (all []Refusals) {
	for r := range maps.Values(b.guard.refusals) {
		if tx.Now()-r.at < refusalShownFor {
			all = append(all, *r)
		}
	}
	slices.SortFunc(all, func(a, b Refusals) int { return cmp.Compare(a.Origin, b.Origin) })
	return all
}

// mayComeFrom reports whether the path that an origin gives could be true: rules lead to it from the first site named.
func (b *Bridge) mayComeFrom(path []byte, origin string) bool {
	g := &b.guard
	if origin == g.pathFrom && bytes.Equal(path, g.path) {
		return true
	}
	names := message.Names(path)
	if len(names) == 0 || !b.everAllows(func(book *rulebook) bool { return book.leadsTo(names[0], origin) }) {
		return false
	}
	if len(path) <= maxPathBytes {
		g.pathFrom, g.path = origin, append(g.path[:0], path...)
	}
	return true
}

func (book *rulebook) leadsTo(from, to string) bool {
	if book.view(from) == nil {
		return false
	}
	if reached := book.downstream[from]; reached != nil {
		return reached[to]
	}
	reached, pending := map[string]bool{from: true}, []string{from}
	add := func(sites []string) {
		for _, site := range sites {
			if !reached[site] {
				reached[site], pending = true, append(pending, site)
			}
		}
	}
	for ; len(pending) > 0; pending = pending[1:] {
		v := book.view(pending[0])
		for _, spread := range v.spreads {
			for _, leg := range spread.Legs() {
				add(leg.Sites)
			}
		}
		for i := range v.outgoing {
			add(v.outgoing[i].ToSites)
		}
		for i := range book.shared {
			if takesPart(&book.shared[i], pending[0]) {
				add(book.shared[i].Sites)
			}
		}
	}
	book.downstream[from] = reached
	return reached[to]
}
