package bridge

import (
	"slices"

	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// allowsRedirected takes work that one topology addressed and a later one sent here, so that neither allows it alone.
// An origin redirects what waited for a site since retired, and what waited for a choice among sites.
func (b *Bridge) allowsRedirected(tx *store.Tx, origin, lane string) bool {
	j := &b.arrival.journey
	if !j.isBareWork() || laneKind(lane) == replyLane || laneKind(lane) == subscriptionLane {
		return false
	}
	someShovel := func(test func(from *view, s *topology.Shovel) bool) bool {
		return b.everAllows(func(book *rulebook) bool {
			from := book.view(origin)
			return from != nil && slices.ContainsFunc(from.outgoing, func(s topology.Shovel) bool { return s.Lane == lane && test(from, &s) })
		})
	}
	addressed := func(_ *view, s *topology.Shovel) bool {
		return b.fitsTarget(s) && (len(s.ToSites) > 1 || slices.ContainsFunc(s.ToSites, func(site string) bool { return site == b.site || b.retired(site) }))
	}
	leadsHere := func(_ *view, s *topology.Shovel) bool { return slices.Contains(s.ToSites, b.site) }
	keyed := func(from *view, s *topology.Shovel) bool { return b.fitsKey(tx, from, s) }

	queue := resource{j.vhost, j.queue}
	sharedHere := b.everAllows(func(book *rulebook) bool { return book.sharedAt(b.site, queue) != nil })
	if someShovel(addressed) && (sharedHere || someShovel(leadsHere)) && someShovel(keyed) {
		return true
	}
	// What was on its way to a retired site's share of the queue goes to another, by the lane that it was on.
	return sharedHere && b.earlierAllows(func(book *rulebook) bool {
		return slices.ContainsFunc(book.shared, func(shared topology.SharedQueue) bool {
			return resource{shared.Vhost, shared.Name} == queue &&
				slices.ContainsFunc(shared.Sites, func(site string) bool { return b.retired(site) && book.leadsTo(origin, site) })
		})
	})
}

func (b *Bridge) retired(site string) bool {
	_, stays := b.topology.Site(site)
	return !stays
}

// isBareWork reports whether a message was moved, and has none of a federated one's notes.
func (j *journey) isBareWork() bool {
	return j.moved && len(j.entries) == 0 && len(j.homes) == 0 && j.revision.Number == 0
}
