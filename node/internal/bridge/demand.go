package bridge

import (
	"bytes"
	"crypto/sha256"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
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
	maxDemandBytes = 256 << 10

	// Each announcement lists every binding. So where there are many, changes gather
	// for a while, or a crowd of clients that subscribe one by one would cost its square.
	manyBindings   = 100
	quietByBinding = 200 * time.Microsecond
	maxQuiet       = 2 * time.Second
)

type siteExchange struct {
	site     string
	exchange resource
}

type demand struct {
	known      map[siteExchange]*bindingSet // read from the store when first needed
	wishes     map[resource]*wishes         // made when first needed
	audiences  map[resource]*audience       // who must hear of this site's bindings
	origins    []string                     // who may send to any exchange here
	changed    bool
	quietUntil time.Duration // on the store's clock
}

type audience struct {
	sites    []string
	onDemand bool // otherwise only the bindings of shared queues matter

	content props.Table // what they were last told
	digest  digest
}

func (b *Bridge) signalled(tx *store.Tx, site string, exchange resource) *bindingSet {
	key := siteExchange{site, exchange}
	set, cached := b.demand.known[key]
	if cached {
		return set
	}
	if value, ok := tx.Get(storeKey(demandPrefix, site, exchange)); ok {
		set = decodeDemand(value, b.view(site).typeOf(exchange))
	}
	b.demand.known[key] = set
	return set
}

// wanted reports whether anything at a site would take the message from an exchange.
func (b *Bridge) wanted(tx *store.Tx, site string, exchange resource, r *broker.Plan) bool {
	return retainedIn(exchange, r) || b.signalled(tx, site, exchange).wants(r) || b.wantedByTopology(site, exchange, r)
}

func (b *Bridge) wantedByTopology(site string, exchange resource, r *broker.Plan) bool {
	v := b.view(site)
	return v.bindings[exchange].wants(r) ||
		slices.ContainsFunc(v.shovels[exchange], func(s *topology.Shovel) bool { return shovelTakes(s, v.typeOf(exchange), r) })
}

// feeds reports whether an exchange at a site is known to put the message in a queue.
func (b *Bridge) feeds(tx *store.Tx, site string, exchange resource, queue string, r *broker.Plan) bool {
	toQueue := func(spec *routing.BindingSpec) bool { return !spec.ToExchange && spec.Target == queue }
	return b.view(site).bindings[exchange].find(r, toQueue) || b.signalled(tx, site, exchange).find(r, toQueue)
}

func (b *Bridge) learnDemand(tx *store.Tx, site string, exchange resource, content props.Table) {
	key, encoded := storeKey(demandPrefix, site, exchange), props.AppendTable(nil, content)
	if old, _ := tx.Get(key); bytes.Equal(old, encoded) {
		return
	}
	if len(content) == 0 {
		tx.Delete(key)
	} else {
		tx.Put(key, encoded)
	}
	delete(b.demand.known, siteExchange{site, exchange})
	b.noteWishes(tx, site, exchange)
	b.journal.replayBindings(tx, site, exchange)
	b.rerouted(tx)
}

// exchanges lists those that the topology gives this site, the standard ones included.
func (b *Bridge) exchanges() []resource {
	exchanges := slices.Collect(maps.Keys(b.view(b.site).types))
	for _, vhost := range b.part.Vhosts {
		for _, name := range routing.StandardExchanges() {
			exchanges = append(exchanges, resource{vhost, name})
		}
	}
	return exchanges
}

// surveyDemand works out who depends on this site's signals.
func (b *Bridge) surveyDemand(tx *store.Tx) {
	b.demand.known, b.demand.audiences, b.demand.changed = map[siteExchange]*bindingSet{}, map[resource]*audience{}, true
	b.demand.wishes = map[resource]*wishes{}
	b.demand.origins = nil
	for _, exchange := range b.exchanges() {
		all, onDemand := b.topology.Origins(b.site, exchange.vhost, exchange.name)
		b.demand.origins = append(b.demand.origins, all...)
		if !slices.ContainsFunc(b.pools, func(p *pool) bool { return p.Vhost == exchange.vhost }) {
			all = onDemand
		}
		if len(all) > 0 {
			b.demand.audiences[exchange] = &audience{sites: all, onDemand: len(onDemand) > 0}
		}
	}
	// Should such an exchange get its audience back, they may have dropped what they were told.
	for key, exchange := range siteKeys(tx, announcedPrefix, "") {
		if b.demand.audiences[exchange] == nil {
			tx.Put(key, []byte{0})
		}
	}
}

// announceDemand signals this site's bindings to the origins that have not heard them.
func (b *Bridge) announceDemand(tx *store.Tx) {
	if !b.demand.changed {
		return
	}
	for exchange, audience := range b.demand.audiences {
		content, key := b.describeBindings(tx, exchange, audience.onDemand), storeKey(announcedPrefix, "", exchange)
		encoded := props.AppendTable(nil, content)
		audience.content, audience.digest = content, digestOf(signalBindings, exchange, encoded)
		sum := sha256.Sum256(message.AppendNames(encoded, audience.sites...))
		if last, announced := tx.Get(key); !bytes.Equal(last, sum[:]) && (announced || len(content) > 0) {
			tx.Put(key, sum[:])
			b.signal(tx, audience.sites, signalBindings, exchange, content)
		}
	}
	b.demand.changed = false
}

// toldTo gives the exchanges of which a site should hold bindings, as of the last announcement.
func (d *demand) toldTo(site string) iter.Seq2[resource, *audience] {
	return func(yield func(resource, *audience) bool) {
		for exchange, told := range d.audiences {
			if len(told.content) > 0 && slices.Contains(told.sites, site) && !yield(exchange, told) {
				return
			}
		}
	}
}

// describeBindings lists the distinct bindings that clients have made. It names a binding's queue only if that is shared.
func (b *Bridge) describeBindings(tx *store.Tx, exchange resource, all bool) props.Table {
	distinct := map[string]props.Table{}
	bindings := b.broker.Bindings(tx, exchange.vhost, exchange.name)
	if len(bindings) > manyBindings {
		b.demand.quietUntil = max(b.demand.quietUntil, tx.Now()+min(time.Duration(len(bindings))*quietByBinding, maxQuiet))
	}
	for _, spec := range bindings {
		entry := props.Table{{Name: "key", Value: spec.Key}, {Name: "arguments", Value: spec.Arguments}}
		if !spec.ToExchange && b.pool(resource{exchange.vhost, spec.Target}) != nil {
			entry = entry.Set("queue", spec.Target)
		} else if !all {
			continue
		}
		distinct[string(props.AppendTable(nil, entry))] = entry
	}
	var every, shared []any
	size := 0
	for _, encoded := range slices.Sorted(maps.Keys(distinct)) {
		every, size = append(every, distinct[encoded]), size+len(encoded)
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

func decodeDemand(encoded []byte, exchangeType string) *bindingSet {
	set := newBindingSet(exchangeType)
	content, _, _ := props.ReadTable(encoded) // checked when it was heard
	set.everything = field[bool](content, "everything")
	for _, each := range field[[]any](content, "bindings") {
		entry, _ := each.(props.Table)
		set.add(routing.BindingSpec{Key: field[string](entry, "key"), Target: field[string](entry, "queue"), Arguments: field[props.Table](entry, "arguments")})
	}
	return set
}

func field[T any](table props.Table, name string) T {
	value, _ := table.Get(name)
	typed, _ := value.(T)
	return typed
}
