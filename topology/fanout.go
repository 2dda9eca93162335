package topology

import (
	"slices"
	"sync"

	"github.com/ferrymq/ferry/topology/match"
)

// maxCachedRoutes bounds a fan-out plan's memory: filters can combine in exponentially many ways.
const maxCachedRoutes = 1024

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

	mutex   sync.Mutex
	keys    *match.Trie[int] // gives rules
	keyless []int
	matched []int
	passed  []byte           // one bit for each rule; set for the filters that the message passes
	routes  map[string][]Leg // by passed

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

func everyRule(int) bool { return true }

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
	_, taken := f.walk(origin, anyRule, everyRule)
	for i, rule := range f.rules {
		if taken[i] != nil && rule.to.hasOther(origin) {
			s.demand = s.demand || rule.demand
			if rule.filters() {
				s.addFilter(i)
			}
		}
	}
	if s.filters == nil {
		s.fixed = s.route(everyRule)
	}
	s.legs = sync.OnceValue(s.possibleLegs)
	return s
}

func (s *FanOut) addFilter(index int) {
	if s.filters == nil {
		s.keys, s.passed, s.routes = match.NewTrie[int](), make([]byte, (len(s.flow.rules)+7)/8), map[string][]Leg{}
	}
	s.filters = append(s.filters, index)
	rule := s.flow.rules[index]
	if rule.keys == nil {
		s.keyless = append(s.keyless, index)
	}
	for _, key := range rule.keys {
		s.keys.Add(expandSite(key, s.flow.topology.sites[s.origin].Name), index)
	}
}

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
		legs = s.route(s.passesLocked)
		if len(s.routes) == maxCachedRoutes {
			clear(s.routes)
		}
		s.routes[string(s.passed)] = legs
	}
	return legs
}

// filterLocked notes which filters a message passes.
func (s *FanOut) filterLocked(key string, fields match.Fields) {
	clear(s.passed)
	s.matched = s.keys.Match(key, append(s.matched[:0], s.keyless...))
	for _, rule := range s.matched {
		if s.flow.rules[rule].where.Matches(fields) {
			s.passed[rule/8] |= 1 << (rule % 8)
		}
	}
}

// passesLocked reports whether the message that was last filtered may take a rule.
func (s *FanOut) passesLocked(rule int) bool {
	return !s.flow.rules[rule].filters() || s.passed != nil && s.passed[rule/8]&(1<<(rule%8)) != 0
}

func (s *FanOut) route(usable func(rule int) bool) (legs []Leg) {
	visits, unconditional := s.walk(usable)
	for site, v := range visits {
		if v.rulePath != nil {
			legs = s.addToLeg(legs, v.first, site, unconditional[site].rulePath == nil)
		}
	}
	return legs
}

// walk returns how each site is reached: by any rules, and by rules without demand.
func (s *FanOut) walk(usable func(rule int) bool) (visits, unconditional []visit) {
	visits, _ = s.flow.walk(s.origin, anyRule, usable)
	if !s.demand {
		return visits, visits
	}
	unconditional, _ = s.flow.walk(s.origin, anyRule, func(rule int) bool { return !s.flow.rules[rule].demand && usable(rule) })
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
	certain, unconditional := s.walk(func(rule int) bool { return !s.flow.rules[rule].filters() })
	for _, start := range s.starts {
		visits, _ := s.flow.walk(s.origin, start, everyRule)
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
