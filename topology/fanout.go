package topology

import (
	"encoding/binary"
	"slices"
	"strings"
	"sync"

	"github.com/ferrymq/ferry/topology/match"
)

// Filters can combine in exponentially many ways, so the routes that a fan-out plan remembers are bounded.
// A route costs one for each of its sites, and routeCost besides.
const (
	maxCachedCost = 1 << 17
	routeCost     = 16
)

// FanOut is the fan-out plan of one exchange at one site: it says which sites get a message that is
// published there, and over which lanes.
type FanOut struct {
	Vhost, Exchange string

	flow    *flow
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

	waypoints map[string]siteSet // by passed
}

// Leg is the sites that get a message over one lane.
type Leg struct {
	Lane  string // that of the first rule on the path
	Sites []string
	// OnDemand is set if every path to these sites has a demand rule, so that each gets the message
	// only if one of its bindings wants it.
	OnDemand bool
}

// fanOutFrom returns nil if no rule leaves the site.
func (f *flow) fanOutFrom(origin int) *FanOut {
	s := &FanOut{Vhost: f.subject.vhost, Exchange: f.subject.name, flow: f, origin: origin}
	for i, rule := range f.rules {
		if rule.from.has(origin) && rule.to.hasOther(origin) {
			s.starts = append(s.starts, i)
		}
	}
	if s.starts == nil {
		return nil
	}
	_, taken := f.walk(origin, anyRule, f.allTargets)
	for i, rule := range f.rules {
		if taken[i] != nil && rule.to.hasOther(origin) {
			s.demand = s.demand || rule.demand
			if rule.filters() {
				s.addFilter(i)
			}
		}
	}
	if s.filters == nil {
		s.fixed = s.route(f.allTargets)
	}
	s.legs = sync.OnceValue(s.possibleLegs)
	return s
}

func (s *FanOut) addFilter(index int) {
	if s.filters == nil {
		s.keys, s.passed, s.routes = match.NewTrie[int](), make([]byte, s.bitBytes()), map[string][]Leg{}
	}
	s.filters = append(s.filters, index)
	rule := s.flow.rules[index]
	if rule.keys == nil {
		s.keyless = append(s.keyless, index)
	}
	for _, key := range rule.keys {
		before, after, names := strings.Cut(expandSite(key, s.flow.topology.sites[s.origin].Name), destinationPlace)
		if !names {
			s.keys.Add(before, index)
			continue
		}
		if s.destinations == nil {
			s.destinations = match.NewTrie[*destinationKey]()
		}
		k := &destinationKey{index, before, after}
		s.destinations.Add(k.loose(), k)
	}
}

func (s *FanOut) bitBytes() int { return (len(s.flow.rules) + 7) / 8 }

// Route walks the whole logical graph for one message. Each site is in at most one leg, and the
// origin in none. The result is shared and read-only. Route allocates only for a combination of
// filter results that it has not met lately, and reads fields only for a rule with "where".
func (s *FanOut) Route(key string, fields match.Fields) []Leg {
	if s.filters == nil {
		return s.fixed
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.filterLocked(key, fields)
	legs, known := s.routes[string(s.passed)]
	if !known {
		legs = s.route(s.targetsLocked)
		if s.cachedCost > maxCachedCost {
			clear(s.routes)
			s.cachedCost = 0
		}
		s.routes[string(s.passed)], s.cachedCost = legs, s.cachedCost+routeCost+len(s.passed)/16
		for _, leg := range legs {
			s.cachedCost += len(leg.Sites)
		}
	}
	return legs
}

// filterLocked notes which filters a message passes.
func (s *FanOut) filterLocked(key string, fields match.Fields) {
	s.passed = s.passed[:s.bitBytes()]
	clear(s.passed)
	s.matched = s.keys.Match(key, append(s.matched[:0], s.keyless...))
	for _, rule := range s.matched {
		if s.flow.rules[rule].where.Matches(fields) {
			s.passed[rule/8] |= 1 << (rule % 8)
		}
	}
	if s.destinations == nil {
		return
	}
	s.candidates = s.destinations.Match(key, s.candidates[:0])
	for _, k := range s.candidates {
		rule := s.flow.rules[k.rule]
		s.matched = k.sites(s.flow.topology, key, s.matched[:0])
		for _, site := range s.matched {
			if rule.to.has(site) && rule.where.Matches(fields) {
				s.passed = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(s.passed, uint16(k.rule)), uint16(site))
			}
		}
	}
}

// targetsLocked is the ruleTargets of the message that was last filtered.
func (s *FanOut) targetsLocked(rule int) (sites siteSet) {
	switch {
	case !s.flow.rules[rule].filters():
		return s.flow.rules[rule].to
	case s.passed == nil:
		return nil
	case s.passed[rule/8]&(1<<(rule%8)) != 0:
		return s.flow.rules[rule].to
	}
	for named := range slices.Chunk(s.passed[s.bitBytes():], 4) {
		if int(binary.BigEndian.Uint16(named)) == rule {
			sites = sites.union(s.flow.topology.newSet(int(binary.BigEndian.Uint16(named[2:]))))
		}
	}
	return sites
}

func (s *FanOut) route(targets ruleTargets) (legs []Leg) {
	visits, unconditional := s.walk(targets)
	for site, v := range visits {
		if v.rulePath != nil {
			legs = s.addToLeg(legs, v.first, site, unconditional[site].rulePath == nil)
		}
	}
	return legs
}

// walk returns how each site is reached: by any rules, and by rules without demand.
func (s *FanOut) walk(targets ruleTargets) (visits, unconditional []visit) {
	visits, _ = s.flow.walk(s.origin, anyRule, targets)
	if !s.demand {
		return visits, visits
	}
	unconditional, _ = s.flow.walk(s.origin, anyRule, s.flow.only(func(f *federation) bool { return !f.demand }, targets))
	return visits, unconditional
}

func (s *FanOut) addToLeg(legs []Leg, firstRule, site int, onDemand bool) []Leg {
	lane := s.flow.rules[firstRule].lane.Name
	i := slices.IndexFunc(legs, func(leg Leg) bool { return leg.Lane == lane && leg.OnDemand == onDemand })
	if i < 0 {
		i, legs = len(legs), append(legs, Leg{Lane: lane, OnDemand: onDemand})
	}
	legs[i].Sites = append(legs[i].Sites, s.flow.topology.sites[site].Name)
	return legs
}

// Legs returns every lane and site that Route could ever pair. With filters a site may be in
// several legs, and OnDemand means that some message may go there on demand.
func (s *FanOut) Legs() []Leg { return s.legs() }

func (s *FanOut) possibleLegs() (legs []Leg) {
	if s.filters == nil {
		return s.fixed
	}
	certain, unconditional := s.walk(s.flow.only(func(f *federation) bool { return !f.filters() }, s.flow.allTargets))
	for _, start := range s.starts {
		visits, _ := s.flow.walk(s.origin, start, s.flow.allTargets)
		for site, v := range visits {
			if v.rulePath != nil && (certain[site].rulePath == nil || v.compare(certain[site]) <= 0) {
				legs = s.addToLeg(legs, start, site, s.demand && unconditional[site].rulePath == nil)
			}
		}
	}
	for i := range legs {
		slices.Sort(legs[i].Sites)
		legs[i].Sites = slices.Compact(legs[i].Sites)
	}
	return legs
}
