// Package demand tracks the bindings that clients have made at other sites, and tells those sites about the ones made here.
//
// The planner asks it which sites want a message. What it has heard is stored, so a site that restarts while it is cut off
// routes as it did before. Where it cannot list a site's bindings, it says that the site wants everything.
package demand

import (
	"bytes"
	"crypto/sha256"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/local"
	"github.com/ferrymq/ferry/node/internal/forward/signal"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// An origin knows from the topology which bindings each site declares. Those
// that clients make are signalled to it, where they decide what it sends (demand)
// or which site feeds a shared queue.
const (
	demandPrefix    = "bridge/demand/"
	announcedPrefix = "bridge/announced/"

	// Past this many bytes of bindings on one exchange, a site asks for everything.
	maxDemandBytes = signal.MaxBytes / 4

	// Each announcement lists every binding. So where there are many, changes gather
	// for a while, or a crowd of clients that subscribe one by one would cost its square.
	manyBindings   = 100
	quietByBinding = 200 * time.Microsecond
	maxQuiet       = 2 * time.Second
)

// Table holds the bindings that other sites have signalled, and what this site last told them of its own.
type Table struct {
	here *local.Site

	known      map[graph.SiteExchange]*graph.BindingSet // read from the store when first needed
	indexes    map[graph.Resource]*siteIndex            // made when first needed
	audiences  map[graph.Resource]*audience             // who must hear of this site's bindings
	origins    []string                                 // who may send to any exchange here
	changed    bool
	quietUntil time.Duration // on the store's clock
}

type audience struct {
	sites    []string
	onDemand bool // otherwise only the bindings of shared queues matter

	content props.Table // what they were last told
	digest  signal.Digest
}

// Signalled gives the bindings that a site has signalled for an exchange, or nil.
func (d *Table) Signalled(tx *store.Tx, site string, exchange graph.Resource) *graph.BindingSet {
	key := graph.SiteExchange{Site: site, Exchange: exchange}
	set, cached := d.known[key]
	if cached {
		return set
	}
	if value, ok := tx.Get(signal.Key(demandPrefix, site, exchange)); ok {
		set = decodeDemand(value, d.here.View(site).TypeOf(exchange))
	}
	d.known[key] = set
	return set
}

// wanted reports whether anything at a site would take the message from an exchange.
func (d *Table) wanted(tx *store.Tx, site string, exchange graph.Resource, plan *vhosts.Plan) bool {
	return graph.SetsRetained(exchange, plan) || d.Signalled(tx, site, exchange).Wants(plan) || d.wantedByTopology(site, exchange, plan)
}

func (d *Table) wantedByTopology(site string, exchange graph.Resource, plan *vhosts.Plan) bool {
	v := d.here.View(site)
	return v.Bindings[exchange].Wants(plan) ||
		slices.ContainsFunc(v.Shovels[exchange], func(s *topology.Shovel) bool { return graph.ShovelTakes(s, v.TypeOf(exchange), plan) })
}

// Feeds reports whether an exchange at a site is known to put the message in a queue.
func (d *Table) Feeds(tx *store.Tx, site string, exchange graph.Resource, queue string, plan *vhosts.Plan) bool {
	toQueue := func(spec *routing.BindingSpec) bool { return !spec.ToExchange && spec.Target == queue }
	return d.here.View(site).Bindings[exchange].Find(plan, toQueue) || d.Signalled(tx, site, exchange).Find(plan, toQueue)
}

// Learn replaces what is known of a site's bindings of an exchange. Empty content means that it has none.
func (d *Table) Learn(tx *store.Tx, site string, exchange graph.Resource, content props.Table) (changed bool) {
	key, encoded := signal.Key(demandPrefix, site, exchange), props.AppendTable(nil, content)
	if old, _ := tx.Get(key); bytes.Equal(old, encoded) {
		return false
	}
	if len(content) == 0 {
		tx.Delete(key)
	} else {
		tx.Put(key, encoded)
	}
	delete(d.known, graph.SiteExchange{Site: site, Exchange: exchange})
	d.reindex(tx, site, exchange)
	return true
}

// Adopt works out, for a new topology, which sites depend on this one's bindings.
func (d *Table) Adopt(tx *store.Tx) {
	d.known, d.audiences, d.changed = map[graph.SiteExchange]*graph.BindingSet{}, map[graph.Resource]*audience{}, true
	d.indexes = map[graph.Resource]*siteIndex{}
	d.origins = nil
	for _, exchange := range d.here.Graph.Exchanges() {
		all, onDemand := d.here.Graph.Origins(d.here.Name, exchange.Vhost, exchange.Name)
		d.origins = append(d.origins, all...)
		if !slices.ContainsFunc(d.here.Graph.Config.SharedQueues, func(q topology.SharedQueue) bool {
			return q.Vhost == exchange.Vhost && graph.TakesPart(&q, d.here.Name)
		}) {
			all = onDemand
		}
		if len(all) > 0 {
			d.audiences[exchange] = &audience{sites: all, onDemand: len(onDemand) > 0}
		}
	}
	// Should such an exchange get its audience back, they may have dropped what they were told.
	for key, exchange := range signal.Keys(tx, announcedPrefix, "") {
		if d.audiences[exchange] == nil {
			tx.Put(key, []byte{0})
		}
	}
}

// Announce signals this site's bindings to the origins that have not heard them.
func (d *Table) Announce(tx *store.Tx) {
	if !d.changed {
		return
	}
	for exchange, audience := range d.audiences {
		content, key := d.describeBindings(tx, exchange, audience.onDemand), signal.Key(announcedPrefix, "", exchange)
		encoded := props.AppendTable(nil, content)
		audience.content, audience.digest = content, signal.DigestOf(signal.KindBindings, exchange, encoded)
		sum := sha256.Sum256(message.AppendNames(encoded, audience.sites...))
		if last, announced := tx.Get(key); !bytes.Equal(last, sum[:]) && (announced || len(content) > 0) {
			tx.Put(key, sum[:])
			d.here.Signal(tx, audience.sites, signal.KindBindings, exchange, content)
		}
	}
	d.changed = false
}

// toldTo gives the exchanges of which a site should hold bindings, as of the last announcement.
func (d *Table) toldTo(site string) iter.Seq2[graph.Resource, *audience] {
	return func(yield func(graph.Resource, *audience) bool) {
		for exchange, told := range d.audiences {
			if len(told.content) > 0 && slices.Contains(told.sites, site) && !yield(exchange, told) {
				return
			}
		}
	}
}

// describeBindings lists the distinct bindings that clients have made. It names a binding's queue only if that is shared.
func (d *Table) describeBindings(tx *store.Tx, exchange graph.Resource, all bool) props.Table {
	distinct := map[string]props.Table{}
	bindings := d.here.Vhosts.Bindings(tx, exchange.Vhost, exchange.Name)
	if len(bindings) > manyBindings {
		d.quietUntil = max(d.quietUntil, tx.Now()+min(time.Duration(len(bindings))*quietByBinding, maxQuiet))
	}
	size := 0
	for _, spec := range bindings {
		isShared := !spec.ToExchange && d.here.Graph.SharedHere(graph.Resource{Vhost: exchange.Vhost, Name: spec.Target}) != nil
		if !isShared && (!all || size > maxDemandBytes) { // past that size, the site asks for everything
			continue
		}
		entry := props.Table{{Name: "key", Value: spec.Key}, {Name: "arguments", Value: spec.Arguments}}
		if isShared {
			entry = entry.Set("queue", spec.Target)
		}
		if encoded := string(props.AppendTable(nil, entry)); distinct[encoded] == nil {
			distinct[encoded], size = entry, size+len(encoded)
		}
	}
	var every, shared []any
	for _, encoded := range slices.Sorted(maps.Keys(distinct)) {
		every = append(every, distinct[encoded])
		if _, named := distinct[encoded].Get("queue"); named {
			shared = append(shared, distinct[encoded])
		}
	}
	switch {
	case len(every) == 0:
		return nil
	case size > maxDemandBytes:
		return props.Table{{Name: "everything", Value: true}, {Name: "bindings", Value: shared}}
	}
	return props.Table{{Name: "bindings", Value: every}}
}

func decodeDemand(encoded []byte, exchangeType string) *graph.BindingSet {
	set := graph.NewBindingSet(exchangeType)
	content, _, _ := props.ReadTable(encoded) // checked when it was heard
	set.Everything = signal.Field[bool](content, "everything")
	for _, each := range signal.Field[[]any](content, "bindings") {
		entry, _ := each.(props.Table)
		set.Add(routing.BindingSpec{Key: signal.Field[string](entry, "key"), Target: signal.Field[string](entry, "queue"), Arguments: signal.Field[props.Table](entry, "arguments")})
	}
	return set
}

// New makes a table, which is ready once it has adopted a topology.
func New(here *local.Site) *Table { return &Table{here: here} }

// Origins lists the sites that may send to any exchange here, some of them more than once.
func (d *Table) Origins() []string { return d.origins }

// BindingsChanged notes that a client here has bound or unbound something.
func (d *Table) BindingsChanged() {
	if len(d.audiences) > 0 {
		d.changed = true
		d.here.Wake()
	}
}

// Run announces changes, unless they are being gathered. It returns how soon it wants another turn, or zero.
func (d *Table) Run(tx *store.Tx) (wait time.Duration) {
	if wait = d.quietUntil - tx.Now(); wait > 0 && d.changed {
		return wait
	}
	d.Announce(tx)
	return 0
}

// Repeat tells a site this one's bindings again. It returns the vhost and name of each exchange that has any.
func (d *Table) Repeat(tx *store.Tx, site string) (bound []byte) {
	d.Announce(tx)
	bound = []byte{}
	for exchange, told := range d.toldTo(site) {
		bound = message.AppendNames(bound, exchange.Vhost, exchange.Name)
		d.here.Signal(tx, []string{site}, signal.KindBindings, exchange, told.content)
	}
	return bound
}

// ToldDigest covers the bindings that a site should hold of this one's. It first announces any change.
func (d *Table) ToldDigest(tx *store.Tx, site string) (sum signal.Digest) {
	d.Announce(tx)
	for _, told := range d.toldTo(site) {
		sum += told.digest
	}
	return sum
}

// HeldDigest covers the bindings that this site holds of another's.
func HeldDigest(tx *store.Tx, site string) signal.Digest {
	return signal.StoredDigest(tx, signal.KindBindings, demandPrefix, site)
}

// Held gives the exchanges for which this site holds bindings of another's.
func Held(tx *store.Tx, site string) iter.Seq[graph.Resource] {
	return maps.Values(signal.Keys(tx, demandPrefix, site))
}
