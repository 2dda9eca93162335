package fanout

import (
	"github.com/ferrymq/ferry/topology/internal/network"
	"github.com/ferrymq/ferry/topology/match"
)

// maxCachedWaypoints is enough for a route to each site of the largest network, and a few more.
const maxCachedWaypoints = 2 * network.MaxSites

// CarriesOn reports whether a federation takes a message on from a site to one further from the origin.
// Such a site is a step on the way, and needs no binding of its own.
func (p *Plan) CarriesOn(site, key string, fields match.Fields) bool {
	index, found := p.graph.sites.Index(site)
	if !found {
		return false
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.filters != nil {
		p.filterLocked(key, fields)
	}
	sites, known := p.waypoints[string(p.passed)]
	if !known {
		if p.waypoints == nil || len(p.waypoints) == maxCachedWaypoints {
			p.waypoints = map[string]network.SiteSet{}
		}
		sites = p.graph.waypoints(p.origin, p.targetsLocked)
		p.waypoints[string(p.passed)] = sites
	}
	return sites.Has(index)
}

// Hubs lists the sites from which a federation would take messages further from the origin, if no rule had a filter.
func (p *Plan) Hubs() (hubs []string) {
	for site := range p.graph.waypoints(p.origin, p.graph.allTargets).All() {
		if site != p.origin {
			hubs = append(hubs, p.graph.sites.Name(site))
		}
	}
	return hubs
}

// waypoints returns the sites from which a usable rule leads to a site that is more hops from the origin.
func (g *Graph) waypoints(origin int, targets ruleTargets) network.SiteSet {
	visits, taken := g.walk(origin, anyRule, targets)
	sites := g.sites.NewSet()
	for i, rule := range g.rules {
		if taken[i] == nil {
			continue
		}
		furthest := 0
		for site := range targets(i).All() {
			if rulePath := visits[site].rulePath; rulePath != nil {
				furthest = max(furthest, rulePath.hops)
			}
		}
		for site := range rule.From.All() {
			if rulePath := visits[site].rulePath; rulePath != nil && rulePath.hops < min(furthest, rule.MaxHops) {
				sites.Add(site)
			}
		}
	}
	return sites
}
