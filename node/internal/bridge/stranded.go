package bridge

import (
	"slices"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/topology"
)

// A hub works out from the rules which sites have had a message, and that goes wrong if a filter was mended while the
// message was on its way. So one that a filter stops at a hub lists its destinations, and has an id by which the replays
// of two hubs are merged.

// maxListedSites keeps the list off a wide broadcast, where it would outweigh the message.
const maxListedSites = 32

// stopsAtHub reports whether the filters take a new message to a hub and no further, so that it may be parked there.
func (b *Bridge) stopsAtHub(r *broker.Plan) bool {
	exchange := resource{r.Vhost(), r.Message.Exchange}
	from := b.exits[exchange]
	if from == nil || from.spread == nil {
		return false
	}
	if from.hubs == nil {
		from.hubs = map[string]bool{}
		for _, hub := range from.spread.Hubs() {
			if v := b.view(hub); v.types[exchange] != "" && v.bindings[exchange] == nil && !v.dropping[exchange] {
				from.hubs[hub] = true
			}
		}
	}
	if len(from.hubs) == 0 {
		return false
	}
	stops, sites := false, 0
	for _, leg := range from.spread.Route(r.Message.Key, r) {
		if sites += len(leg.Sites); sites > maxListedSites {
			return false
		}
		stops = stops || slices.ContainsFunc(leg.Sites, func(site string) bool {
			return from.hubs[site] && !from.spread.CarriesOn(site, r.Message.Key, r)
		})
	}
	return stops
}

// predatesRules reports whether today's rules would take the arrival on from here to a site that it was not sent to.
func (a *arrival) predatesRules(origin, here *view) bool {
	r, j := a.routing, &a.journey
	exchange := resource{r.Vhost(), r.Message.Exchange}
	whole, onward := origin.spreads[exchange], here.spreads[exchange]
	if whole == nil || onward == nil || len(j.past) > 0 || len(j.entries) == 0 || j.entries[0] != (stop{a.origin, exchange.name}) {
		return false
	}
	beyond := onward.Route(r.Message.Key, r)
	return slices.ContainsFunc(whole.Route(r.Message.Key, r), func(leg topology.Leg) bool {
		return !leg.OnDemand && slices.ContainsFunc(leg.Sites, func(site string) bool {
			return reaches(beyond, site) && !slices.Contains(j.entries, stop{site, exchange.name})
		})
	})
}
