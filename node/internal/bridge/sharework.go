package bridge

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// subscriptionLane carries the work of every subscription. Grants bound it, so it needs no rule that could drop any.
const subscriptionLane = "~subscription"

const reasonClash = "its subscription lost its name to one with another topic"

func (b *Bridge) newSubscriptionPool(tx *store.Tx, s *share, others []string) *pool {
	shared := topology.SharedQueue{Vhost: s.vhost, Name: routing.SubscriptionQueue(s.name), Lane: laneIn(subscriptionLane, s.vhost), From: others, To: others}
	p := newPool(tx, shared, s.current.subject())
	p.share, p.unspent = s, map[string]int{}
	return p
}

// review has the worker look at a subscription.
func (b *Bridge) review(s *share) {
	b.shares.changed[s] = struct{}{}
	b.rouse()
}

// runShares moves the work of the subscriptions that have changed. It returns how soon it wants another turn, or zero.
func (b *Bridge) runShares(tx *store.Tx) (wait time.Duration) {
	all, now := &b.shares, tx.Now()
	b.parkEvicted(tx)
	b.replayEarly(tx)
	if all.rerouted {
		all.rerouted = false
		for _, s := range all.byName {
			all.changed[s] = struct{}{}
		}
	}
	if all.dueAt != 0 && now >= all.dueAt {
		for s := range all.waiting {
			all.changed[s] = struct{}{}
		}
		all.waiting, all.dueAt = map[*share]struct{}{}, 0
	}
	for s := range all.changed {
		if s.pool == nil {
			delete(all.changed, s)
			continue
		}
		if b.movedBytes >= turnBytes {
			b.rouse()
			break
		}
		s.searchAgain = false
		if b.handOver(tx, s.pool); !s.searchAgain {
			delete(all.changed, s)
		}
		for _, wait := range []time.Duration{b.askForWork(tx, s.pool), b.keepTally(tx, s)} {
			if wait > 0 {
				all.waiting[s] = struct{}{}
				if all.dueAt == 0 || now+wait < all.dueAt {
					all.dueAt = now + wait
				}
			}
		}
	}
	return max(all.dueAt-now, 0)
}

// moveShared offers take the subscription's next message that federation would let go to a site.
func (b *Bridge) moveShared(tx *store.Tx, s *share, queue *broker.Queue, site string, take taker) bool {
	if s.searches[site] == nil {
		if s.searches == nil {
			s.searches = map[string]*broker.Search{}
		}
		s.searches[site] = &broker.Search{}
	}
	moved, again := queue.MoveNext(tx, s.searches[site], func(message *message.Message) bool { return b.mayGo(s.current, message, site) }, take)
	if again {
		s.searchAgain = true
		b.rouse()
	}
	return moved
}

// feeder is the site where a message entered a subscription.
func (b *Bridge) feeder(j *journey) string {
	if _, stays := b.topology.Site(j.claim.site); stays {
		return j.claim.site
	}
	return b.site
}

func (b *Bridge) mayGo(c *claim, message *message.Message, site string) bool {
	j, _ := decodeJourney(message.Journey) // at worst it counts as published here
	origin := b.feeder(&j)
	spread := b.view(origin).spreads[c.exchange()]
	if site == origin || spread == nil {
		return site == origin
	}
	legs := spread.Legs() // for one that a client has put straight into the queue
	if message.Exchange != "" {
		legs = spread.Route(message.Key, &lazyFields{encoded: message.Properties})
	}
	return reaches(legs, site)
}

func reaches(legs []topology.Leg, site string) bool {
	return slices.ContainsFunc(legs, func(leg topology.Leg) bool { return slices.Contains(leg.Sites, site) })
}

// lazyFields decodes properties only if a selector asks.
type lazyFields struct {
	encoded []byte
	decoded *props.Properties
}

func (f *lazyFields) Field(name string) any {
	if f.decoded == nil {
		decoded, _ := props.Decode(f.encoded) // checked when it was routed
		f.decoded = &decoded
	}
	return f.decoded.Field(name)
}

// leaveToFeeders keeps a federated arrival out of the subscriptions that it has met at another site.
func (b *Bridge) leaveToFeeders(r *broker.Plan) {
	j := b.current
	if j == nil || j.moved || len(b.shares.claims) == 0 {
		return
	}
	r.Queues = slices.DeleteFunc(r.Queues, func(queue *broker.Queue) bool {
		exchange := queue.SubscribedTo()
		return exchange != "" && !b.feedsHere(j, exchange, r.Message.Exchange)
	})
}

// feedsHere picks, of all the sites where a message enters an exchange, the one that feeds its subscriptions:
// the site that sent it if that is among them, and otherwise the first that its journey names.
func (b *Bridge) feedsHere(j *journey, exchange, publishedTo string) bool {
	if len(j.entries) == 0 {
		return exchange != publishedTo
	}
	sites := b.scope(resource{j.vhost, exchange}).sites
	enters := func(at stop) bool { return at.name == exchange && slices.Contains(sites, at.site) }
	switch first, sender := slices.IndexFunc(j.entries, enters), (stop{j.entries[0].site, exchange}); {
	case slices.ContainsFunc(j.past, enters), enters(sender) && slices.Contains(j.entries, sender):
		return false
	case first >= 0:
		return j.entries[first].site == b.site
	}
	return true // only a client's binding here leads to it
}

// takeShared decides about an arrival that is a subscription's work. It reports whether that is all, and if so whether the lane may go on.
func (b *Bridge) takeShared(tx *store.Tx, parcel federation.Parcel) (settled, taken bool) {
	a := &b.arrival
	subject := resource{a.journey.vhost, routing.SubscriptionQueue(a.journey.claim.name)}
	c := b.shares.claims[subject]
	if c == nil {
		if !b.parked.HasRoom(tx, a.journey.vhost) {
			return true, false
		}
		id := b.park(tx, parcel, "this site has not heard of its subscription", a.message)
		tx.Append(tx.List(earlyList(subject)), store.Entry{Key: id})
		return true, true
	}
	switch s := b.shares.of(c); {
	case s.takes(c):
		if s.pool != nil {
			s.pool.spend(parcel.Origin)
		}
		return false, false
	case c.removed():
		return true, b.parkIfRoom(tx, parcel, "it was on its way here when its subscription was removed at "+c.removedBy, a.message)
	case c.lostAt != 0:
		return true, b.parkIfRoom(tx, parcel, reasonClash, a.message)
	}
	b.parked.CountUnrouted() // it was not durable, and its last member has left
	return true, true
}

// takes reports whether the work of a claim belongs in the queue that is there now.
func (s *share) takes(c *claim) bool {
	return s.current != nil && !c.removed() && c.spec.SameTopic(&s.current.spec)
}
