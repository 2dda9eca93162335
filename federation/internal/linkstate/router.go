package linkstate

import (
	"cmp"

	"github.com/ferrymq/ferry/topology"
)

// Route says where to send what is bound for one site.
type Route struct {
	// Next is a neighbour whose link is up, or "" if there is nowhere useful to send.
	Next string
	// Live is set if a whole working path exists.
	Live bool
	// Cost is that of the path chosen, or else of the cheapest declared one. It is 0 if none is declared.
	Cost int
}

// Router computes one site's routes under one topology. It is not safe for concurrent use.
type Router struct {
	Topology *topology.Topology

	self     string
	relays   map[string]bool
	declared map[string]topology.Path
	// costs caches the declared distances from a site to all others.
	costs map[string]map[string]int
}

// NewRouter prepares to route from self.
func NewRouter(t *topology.Topology, self string) *Router {
	r := &Router{Topology: t, self: self, relays: map[string]bool{}, declared: t.Paths(self, nil), costs: map[string]map[string]int{}}
	for _, site := range t.Sites() {
		r.relays[site.Name] = site.Relay
	}
	return r
}

// Routes returns a route to every other site, given this site's working links
// and what the others have said of theirs.
func (r *Router) Routes(up map[string]bool, records map[string]*Record) map[string]Route {
	live := r.Topology.Paths(r.self, func(a, b string) bool {
		if a == r.self || b == r.self {
			return up[a] || up[b]
		}
		// A relay names a link only once both ends have agreed to it, so it can speak for a site that is no relay.
		return (!r.relays[a] || records[a].reaches(b)) && (!r.relays[b] || records[b].reaches(a))
	})
	routes := make(map[string]Route, len(r.relays))
	var stranded, liveRelays []string
	for site := range live {
		if r.relays[site] {
			liveRelays = append(liveRelays, site)
		}
	}
	for site := range r.relays {
		if site == r.self {
			continue
		}
		if path := live[site]; len(path.Hops) > 0 {
			routes[site] = Route{Next: path.Hops[0], Live: true, Cost: path.Cost}
			continue
		}
		if route, found := r.nearestTo(site, liveRelays, live); found {
			routes[site] = route
			continue
		}
		path := r.declared[site]
		route := Route{Cost: path.Cost}
		if len(path.Hops) > 0 && up[path.Hops[0]] {
			route.Next = path.Hops[0]
		} else if len(path.Hops) > 0 {
			stranded = append(stranded, site)
		}
		routes[site] = route
	}
	r.detour(routes, stranded, up)
	return routes
}

// nearestTo finds the cheapest path to an absent site that works but for its last
// link. Traffic that waits at that link needs nothing but the site's return.
// Each hop lowers the cost that remains, which rules out loops.
func (r *Router) nearestTo(site string, liveRelays []string, live map[string]topology.Path) (best Route, found bool) {
	var (
		bestHops  int
		bestRelay string
	)
	// Nothing comes back through a site that is no relay, so it may pass over a direct link that is a last resort.
	if link, linked := r.Topology.Link(r.self, site); linked && (r.relays[r.self] || len(r.declared[site].Hops) == 1) {
		best, found = Route{Cost: link.Cost}, true
	}
	for _, relay := range liveRelays {
		link, linked := r.Topology.Link(relay, site)
		if !linked {
			continue
		}
		path := live[relay]
		cost, hops := path.Cost+link.Cost, len(path.Hops)
		if !found || cmp.Or(cmp.Compare(cost, best.Cost), cmp.Compare(hops, bestHops), cmp.Compare(relay, bestRelay)) < 0 {
			best, bestHops, bestRelay, found = Route{Next: path.Hops[0], Cost: cost}, hops, relay, true
		}
	}
	return best, found
}

// detour sends each stranded site's traffic to a relay. From another relay it
// must be strictly closer to that site, which rules out loops.
func (r *Router) detour(routes map[string]Route, stranded []string, up map[string]bool) {
	var exits []topology.Link
	for _, link := range r.Topology.Links(r.self) {
		if up[link.Peer] && r.relays[link.Peer] {
			exits = append(exits, link)
		}
	}
	for _, site := range stranded {
		best := routes[site]
		for _, exit := range exits {
			// Distances are symmetric, so search from whichever set is smaller.
			from, to := exit.Peer, site
			if len(stranded) < len(exits) {
				from, to = to, from
			}
			remaining, reachable := r.costsFrom(from)[to]
			if !reachable || r.relays[r.self] && remaining >= r.declared[site].Cost {
				continue
			}
			cost := exit.Cost + remaining
			if best.Next == "" || cost < best.Cost || cost == best.Cost && exit.Peer < best.Next {
				best = Route{Next: exit.Peer, Cost: cost}
			}
		}
		routes[site] = best
	}
}

func (r *Router) costsFrom(site string) map[string]int {
	costs := r.costs[site]
	if costs == nil {
		costs = map[string]int{}
		for destination, path := range r.Topology.Paths(site, nil) {
			costs[destination] = path.Cost
		}
		r.costs[site] = costs
	}
	return costs
}
