package topology

import "github.com/ferrymq/ferry/topology/match"

// maxCachedWaypoints is enough for a route to each site of the largest network, and a few more.
const maxCachedWaypoints = 2 * maxSites

// CarriesOn reports whether a federation takes a message on from a site to one further from the origin.
// Such a site is a step on the way, and needs no binding of its own.
func (s *FanOut) CarriesOn(site, key string, fields match.Fields) bool {
	index, found := s.flow.topology.siteIndex[site]
	if !found {
		return false
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.filters != nil {
		s.filterLocked(key, fields)
	}
	sites, known := s.waypoints[string(s.passed)]
	if !known {
		if s.waypoints == nil || len(s.waypoints) == maxCachedWaypoints {
			s.waypoints = map[string]siteSet{}
		}
		sites = s.flow.waypoints(s.origin, s.targetsLocked)
		s.waypoints[string(s.passed)] = sites
	}
	return sites.has(index)
}

// Hubs lists the sites from which a federation would take messages further from the origin, if no rule had a filter.
func (s *FanOut) Hubs() (hubs []string) {
	for site := range s.flow.waypoints(s.origin, s.flow.allTargets).all() {
		if site != s.origin {
			hubs = append(hubs, s.flow.topology.sites[site].Name)
		}
	}
	return hubs
}

// waypoints returns the sites from which a usable rule leads to a site that is more hops from the origin.
func (f *flow) waypoints(origin int, targets ruleTargets) siteSet {
	visits, taken := f.walk(origin, anyRule, targets)
	sites := f.topology.newSet()
	for i, rule := range f.rules {
		if taken[i] == nil {
			continue
		}
		furthest := 0
		for site := range targets(i).all() {
			if rulePath := visits[site].rulePath; rulePath != nil {
				furthest = max(furthest, rulePath.hops)
			}
		}
		for site := range rule.from.all() {
			if rulePath := visits[site].rulePath; rulePath != nil && rulePath.hops < min(furthest, rule.maxHops) {
				sites.add(site)
			}
		}
	}
	return sites
}
