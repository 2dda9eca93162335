package bridge

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/topology"
)

// view is what the topology declares at one site, by exchange.
type view struct {
	types    map[resource]string
	dropping map[resource]bool // it has unrouted = "drop"
	queues   map[resource]bool
	spreads  map[resource]*topology.FanOut
	bindings map[resource]*bindingSet
	shovels  map[resource][]*topology.Shovel
	leadsOn  map[resource]bool // another exchange is bound to it

	federated map[string]int // how many of a vhost's exchanges have a spread
	shared    []topology.SharedQueue
	vhosts    []string
	lanes     []topology.Lane
	outgoing  []topology.Shovel
}

func newView(part *topology.SiteConfig) *view {
	v := &view{
		types: map[resource]string{}, spreads: map[resource]*topology.FanOut{}, bindings: map[resource]*bindingSet{},
		shovels: map[resource][]*topology.Shovel{}, leadsOn: map[resource]bool{}, queues: map[resource]bool{},
		dropping: map[resource]bool{}, vhosts: part.Vhosts, lanes: part.Lanes, outgoing: part.Shovels,
		federated: map[string]int{}, shared: part.SharedQueues,
	}
	for _, e := range part.Exchanges {
		v.types[resource{e.Vhost, e.Name}] = e.Type
		if e.DropUnrouted {
			v.dropping[resource{e.Vhost, e.Name}] = true
		}
	}
	for _, q := range part.Queues {
		v.queues[resource{q.Vhost, q.Name}] = true
	}
	for _, spread := range part.FanOuts {
		v.spreads[resource{spread.Vhost, spread.Exchange}] = spread
		v.federated[spread.Vhost]++
	}
	for _, each := range part.Bindings {
		source := resource{each.Vhost, each.Source}
		if v.bindings[source] == nil {
			v.bindings[source] = newBindingSet(v.typeOf(source))
		}
		v.bindings[source].add(bindingSpec(each))
		v.leadsOn[source] = v.leadsOn[source] || each.ToExchange
	}
	for i := range part.Shovels {
		if shovel := &part.Shovels[i]; shovel.FromQueue == "" {
			source := resource{shovel.Vhost, shovel.FromExchange}
			v.shovels[source] = append(v.shovels[source], shovel)
		}
	}
	return v
}

func (v *view) typeOf(exchange resource) string {
	return cmp.Or(v.types[exchange], routing.StandardType(exchange.name))
}

func (b *Bridge) view(site string) *view {
	if b.views[site] == nil {
		b.views[site] = newView(b.topology.SiteConfig(site))
	}
	return b.views[site]
}

// bindingSet is some of the bindings of one exchange at another site. A nil set is empty.
type bindingSet struct {
	exchangeType string
	index        *routing.Index[*routing.BindingSpec]
	specs        []*routing.BindingSpec
	everything   bool // there are too many to list
}

func newBindingSet(exchangeType string) *bindingSet {
	return &bindingSet{exchangeType: exchangeType, index: routing.NewIndex[*routing.BindingSpec](exchangeType)}
}

func (s *bindingSet) add(spec routing.BindingSpec) {
	s.specs = append(s.specs, &spec)
	s.index.Add(&spec, &spec)
}

// find reports whether the message matches a binding that pleases the test.
func (s *bindingSet) find(r *broker.Plan, test func(*routing.BindingSpec) bool) bool {
	return s != nil && r.AnyKey(func(key string) bool {
		return s.index.Find(key, r, func(spec *routing.BindingSpec) bool { return spec.Accepts(s.exchangeType, r) && test(spec) })
	})
}

func (s *bindingSet) wants(r *broker.Plan) bool {
	return s != nil && s.everything || s.find(r, func(*routing.BindingSpec) bool { return true })
}

// exit is an exchange of this site from which a rule leads on.
type exit struct {
	spread  *topology.FanOut
	shovels []*topology.Shovel

	hubs map[string]bool // see stopsAtHub; made when first needed

	surveyed bool
	plain    bool // its destinations are just the spread's: no demand, shared queue or bound exchange has a say
	forks    bool // clients at those could bind it on to another federated exchange
}

func (b *Bridge) findExits() {
	b.exits = map[resource]*exit{}
	here := b.view(b.site)
	for exchange, spread := range here.spreads {
		b.exits[exchange] = &exit{spread: spread}
	}
	for exchange, shovels := range here.shovels {
		if b.exits[exchange] == nil {
			b.exits[exchange] = &exit{}
		}
		b.exits[exchange].shovels = shovels
	}
}

func (b *Bridge) isPlain(e *exit) bool {
	if e.surveyed {
		return e.plain
	}
	exchange, reached := resource{e.spread.Vhost, e.spread.Exchange}, []string{b.site}
	e.surveyed, e.plain, e.forks = true, true, b.merger.mayFork(exchange, e.spread.Legs())
	for _, leg := range e.spread.Legs() {
		reached = append(reached, leg.Sites...)
		if leg.OnDemand || slices.ContainsFunc(leg.Sites, func(site string) bool { return b.view(site).leadsOn[exchange] }) {
			e.plain = false
		}
	}
	for _, shared := range b.part.SharedQueues {
		if sites := len(common(shared.Sites, reached)); shared.Vhost == exchange.vhost && (sites > 1 || sites > 0 && e.forks) {
			e.plain = false
		}
	}
	return e.plain
}

// common lists the sorted sites that are also among the others.
func common(sorted, others []string) (both []string) {
	for _, site := range others {
		if _, found := slices.BinarySearch(sorted, site); found {
			both = append(both, site)
		}
	}
	slices.Sort(both)
	return slices.Compact(both)
}
