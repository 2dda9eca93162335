package planner

import (
	"slices"

	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/topology"
)

// A hub works out from the rules which sites have had a message, and that goes wrong if a filter was mended while the
// message was on its way. So one that a filter stops at a hub lists its destinations, and has an id by which the replays
// of two hubs are merged.

// maxListedSites keeps the list off a wide broadcast, where it would outweigh the message.
const maxListedSites = 32

// unboundHubs gives the hubs of a fan-out at which the topology binds nothing to its exchange.
func unboundHubs(rules *graph.Graph, fanOut *topology.FanOut) map[string]bool {
	hubs, exchange := map[string]bool{}, graph.Resource{Vhost: fanOut.Vhost, Name: fanOut.Exchange}
	for _, hub := range fanOut.Hubs() {
		if v := rules.View(hub); v.Types[exchange] != "" && v.Bindings[exchange] == nil && !v.Dropping[exchange] {
			hubs[hub] = true
		}
	}
	return hubs
}

// stopsAtHub reports whether the legs of a new message take it to a hub and no further, so that it may be parked there.
func (e *exit) stopsAtHub(plan *vhosts.Plan, legs []topology.Leg) bool {
	hubs := e.hubs()
	if len(hubs) == 0 {
		return false
	}
	stops, sites := false, 0
	for _, leg := range legs {
		if sites += len(leg.Sites); sites > maxListedSites {
			return false
		}
		stops = stops || slices.ContainsFunc(leg.Sites, func(site string) bool {
			return hubs[site] && !e.fanOut.CarriesOn(site, plan.Message.Key, plan)
		})
	}
	return stops
}

// predatesRules reports whether today's rules would take the arrival on from here to a site that it was not sent to.
func predatesRules(a *header.Arrival, origin, here *graph.View) bool {
	plan, hdr := &a.Plan, &a.Header
	exchange := graph.Resource{Vhost: plan.Vhost(), Name: plan.Message.Exchange}
	whole, onward := origin.FanOuts[exchange], here.FanOuts[exchange]
	if whole == nil || onward == nil || len(hdr.Past) > 0 || len(hdr.Entries) == 0 || hdr.Entries[0] != (header.Stop{Site: a.Origin, Name: exchange.Name}) {
		return false
	}
	beyond := onward.Route(plan.Message.Key, plan)
	return slices.ContainsFunc(whole.Route(plan.Message.Key, plan), func(leg topology.Leg) bool {
		return !leg.OnDemand && slices.ContainsFunc(leg.Sites, func(site string) bool {
			return graph.Reaches(beyond, site) && !slices.Contains(hdr.Entries, header.Stop{Site: site, Name: exchange.Name})
		})
	})
}
