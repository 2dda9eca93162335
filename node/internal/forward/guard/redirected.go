package guard

import (
	"slices"

	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/topology"
)

// allowsRedirected allows work that was addressed under one topology and redirected here under a later one, which neither allows alone.
// An origin redirects what waited for a site since retired, and what waited for a choice among sites.
func (c *check) allowsRedirected(origin, lane string) bool {
	hdr := &c.arrival.Header
	if !hdr.IsBareWork() || header.LaneKind(lane) == header.ReplyLane || header.LaneKind(lane) == header.SubscriptionLane {
		return false
	}
	someShovel := func(test func(from *graph.View, s *topology.Shovel) bool) bool {
		return c.everAllows(func(rules *graph.Graph) bool {
			from := rules.Member(origin)
			return from != nil && slices.ContainsFunc(from.Outgoing, func(s topology.Shovel) bool { return s.Lane == lane && test(from, &s) })
		})
	}
	addressed := func(_ *graph.View, s *topology.Shovel) bool {
		return c.fitsTarget(s) && (len(s.ToSites) > 1 || slices.ContainsFunc(s.ToSites, func(site string) bool { return site == c.here.Name || c.here.Graph.Retired(site) }))
	}
	leadsHere := func(_ *graph.View, s *topology.Shovel) bool { return slices.Contains(s.ToSites, c.here.Name) }
	keyed := func(from *graph.View, s *topology.Shovel) bool { return c.fitsKey(from, s) }

	queue := graph.Resource{Vhost: hdr.Vhost, Name: hdr.Queue}
	sharedHere := c.everAllows(func(rules *graph.Graph) bool { return rules.SharedAt(c.here.Name, queue) != nil })
	if someShovel(addressed) && (sharedHere || someShovel(leadsHere)) && someShovel(keyed) {
		return true
	}
	// What was on its way to a retired site's share of the queue goes to another, by the lane that it was on.
	return sharedHere && c.earlierAllows(func(rules *graph.Graph) bool {
		return slices.ContainsFunc(rules.Config.SharedQueues, func(shared topology.SharedQueue) bool {
			return graph.Resource{Vhost: shared.Vhost, Name: shared.Name} == queue &&
				slices.ContainsFunc(shared.Sites, func(site string) bool { return c.here.Graph.Retired(site) && rules.LeadsTo(origin, site) })
		})
	})
}
