package fanout

import (
	"encoding/binary"
	"slices"
	"strings"
	"sync"

	"github.com/ferrymq/ferry/topology/internal/field"
	"github.com/ferrymq/ferry/topology/internal/network"
	"github.com/ferrymq/ferry/topology/match"
)

// Filters can combine in exponentially many ways, so the routes that a fan-out plan remembers are bounded.
// A route costs one for each of its sites, and routeCost besides.
const (
	maxCachedCost = 1 << 17
	routeCost     = 16
)

// Plan is the fan-out plan of one exchange at one site: it says which sites get a message that is
// published there, and over which lanes.
type Plan struct {
	Vhost, Exchange string

	graph   *Graph
	origin  int
	starts  []int // the rules that leave the origin
	filters []int // the rules within reach that have keys or where
	demand  bool  // some rule within reach has demand
	fixed   []Leg // the one answer, if no rule filters
	legs    func() []Leg

	mutex        sync.Mutex
	keys         *match.Trie[int] // gives rules
	keyless      []int
	destinations *match.Trie[*destinationKey] // by their loose patterns; nil if no key has {to}
	candidates   []*destinationKey
	matched      []int

	// passed has one bit for each rule, set for the filters that the message passes. After those
	// come a rule and a site, in two bytes each, for every destination that its key names.
	passed     []byte
	routes     map[string][]Leg // by passed
	cachedCost int

	waypoints map[string]network.SiteSet // by passed
}

// Leg is the sites that get a message over one lane.
type Leg struct {
	Lane  string // that of the first rule on the path
	Sites []string
	// OnDemand is set if every path to these sites has a demand rule, so that each gets the message
	// only if one of its bindings wants it.
	OnDemand bool
}

// From returns the plan of one origin, or nil if no rule leaves it.
func (g *Graph) From(origin int) *Plan {
	p := &Plan{Vhost: g.vhost, Exchange: g.exchange, graph: g, origin: origin}
	for i, rule := range g.rules {
		if rule.From.Has(origin) && rule.To.HasOther(origin) {
			p.starts = append(p.starts, i)
		}
	}
	if p.starts == nil {
		return nil
	}
	_, taken := g.walk(origin, anyRule, g.allTargets)
	for i, rule := range g.rules {
		if taken[i] != nil && rule.To.HasOther(origin) {
			p.demand = p.demand || rule.Demand
			if rule.filters() {
				p.addFilter(i)
			}
		}
	}
	if p.filters == nil {
		p.fixed = p.route(g.allTargets)
	}
	p.legs = sync.OnceValue(p.possibleLegs)
	return p
}

func (p *Plan) addFilter(index int) {
	if p.filters == nil {
		p.keys, p.passed, p.routes = match.NewTrie[int](), make([]byte, p.bitBytes()), map[string][]Leg{}
	}
	p.filters = append(p.filters, index)
	rule := p.graph.rules[index]
	if rule.Keys == nil {
		p.keyless = append(p.keyless, index)
	}
	for _, key := range rule.Keys {
		before, after, names := strings.Cut(field.ExpandSite(key, p.graph.sites.Name(p.origin)), DestinationPlace)
		if !names {
			p.keys.Add(before, index)
			continue
		}
		if p.destinations == nil {
			p.destinations = match.NewTrie[*destinationKey]()
		}
		k := &destinationKey{index, before, after}
		p.destinations.Add(k.loose(), k)
	}
}

func (p *Plan) bitBytes() int { return (len(p.graph.rules) + 7) / 8 }

// Route walks the whole logical graph for one message. Each site is in at most one leg, and the
// origin in none. The result is shared and read-only. Route allocates only for a combination of
// filter results that it has not met lately, and reads fields only for a rule with "where".
func (p *Plan) Route(key string, fields match.Fields) []Leg {
	if p.filters == nil {
		return p.fixed
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.filterLocked(key, fields)
	legs, known := p.routes[string(p.passed)]
	if !known {
		legs = p.route(p.targetsLocked)
		if p.cachedCost > maxCachedCost {
			clear(p.routes)
			p.cachedCost = 0
		}
		p.routes[string(p.passed)], p.cachedCost = legs, p.cachedCost+routeCost+len(p.passed)/16
		for _, leg := range legs {
			p.cachedCost += len(leg.Sites)
		}
	}
	return legs
}

// filterLocked notes which filters a message passes.
func (p *Plan) filterLocked(key string, fields match.Fields) {
	p.passed = p.passed[:p.bitBytes()]
	clear(p.passed)
	p.matched = p.keys.Match(key, append(p.matched[:0], p.keyless...))
	for _, rule := range p.matched {
		if p.graph.rules[rule].Where.Matches(fields) {
			p.passed[rule/8] |= 1 << (rule % 8)
		}
	}
	if p.destinations == nil {
		return
	}
	p.candidates = p.destinations.Match(key, p.candidates[:0])
	for _, k := range p.candidates {
		rule := p.graph.rules[k.rule]
		p.matched = k.sites(p.graph.sites, key, p.matched[:0])
		for _, site := range p.matched {
			if rule.To.Has(site) && rule.Where.Matches(fields) {
				p.passed = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(p.passed, uint16(k.rule)), uint16(site))
			}
		}
	}
}

// targetsLocked is the ruleTargets of the message that was last filtered.
func (p *Plan) targetsLocked(rule int) (sites network.SiteSet) {
	switch {
	case !p.graph.rules[rule].filters():
		return p.graph.rules[rule].To
	case p.passed == nil:
		return nil
	case p.passed[rule/8]&(1<<(rule%8)) != 0:
		return p.graph.rules[rule].To
	}
	for named := range slices.Chunk(p.passed[p.bitBytes():], 4) {
		if int(binary.BigEndian.Uint16(named)) == rule {
			sites = sites.Union(p.graph.sites.NewSet(int(binary.BigEndian.Uint16(named[2:]))))
		}
	}
	return sites
}

func (p *Plan) route(targets ruleTargets) (legs []Leg) {
	visits, unconditional := p.walk(targets)
	for site, v := range visits {
		if v.rulePath != nil {
			legs = p.addToLeg(legs, v.first, site, unconditional[site].rulePath == nil)
		}
	}
	return legs
}

// walk returns how each site is reached: by any rules, and by rules without demand.
func (p *Plan) walk(targets ruleTargets) (visits, unconditional []visit) {
	visits, _ = p.graph.walk(p.origin, anyRule, targets)
	if !p.demand {
		return visits, visits
	}
	unconditional, _ = p.graph.walk(p.origin, anyRule, p.graph.only(func(f *Rule) bool { return !f.Demand }, targets))
	return visits, unconditional
}

func (p *Plan) addToLeg(legs []Leg, firstRule, site int, onDemand bool) []Leg {
	lane := p.graph.rules[firstRule].Lane
	i := slices.IndexFunc(legs, func(leg Leg) bool { return leg.Lane == lane && leg.OnDemand == onDemand })
	if i < 0 {
		i, legs = len(legs), append(legs, Leg{Lane: lane, OnDemand: onDemand})
	}
	legs[i].Sites = append(legs[i].Sites, p.graph.sites.Name(site))
	return legs
}

// Legs returns every lane and site that Route could ever pair. With filters a site may be in
// several legs, and OnDemand means that some message may go there on demand.
func (p *Plan) Legs() []Leg { return p.legs() }

func (p *Plan) possibleLegs() (legs []Leg) {
	if p.filters == nil {
		return p.fixed
	}
	certain, unconditional := p.walk(p.graph.only(func(f *Rule) bool { return !f.filters() }, p.graph.allTargets))
	for _, start := range p.starts {
		visits, _ := p.graph.walk(p.origin, start, p.graph.allTargets)
		for site, v := range visits {
			if v.rulePath != nil && (certain[site].rulePath == nil || v.compare(certain[site]) <= 0) {
				legs = p.addToLeg(legs, start, site, p.demand && unconditional[site].rulePath == nil)
			}
		}
	}
	for i := range legs {
		slices.Sort(legs[i].Sites)
		legs[i].Sites = slices.Compact(legs[i].Sites)
	}
	return legs
}

// Starts returns the rules that leave the origin.
func (p *Plan) Starts() []int { return p.starts }
