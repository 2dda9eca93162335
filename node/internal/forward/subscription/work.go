package subscription

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/forward/fedqueue"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/forward/local"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

func (reg *Registry) newPool(tx *store.Tx, s *subscription, others []string) *fedqueue.Pool {
	shared := topology.SharedQueue{Vhost: s.Vhost, Name: routing.SubscriptionQueue(s.current.spec.Name), Lane: header.LaneIn(header.SubscriptionLane, s.Vhost), From: others, To: others}
	return fedqueue.NewSubscriptionPool(tx, reg.here, shared, s.current.subject())
}

// review has the worker look at a subscription.
func (reg *Registry) review(s *subscription) {
	reg.changed[s] = struct{}{}
	reg.here.Wake()
}

// Run moves the work of the subscriptions that have changed. It returns how soon it wants another turn, or zero.
func (reg *Registry) Run(tx *store.Tx, replay Replay) (wait time.Duration) {
	now := tx.Now()
	reg.parkEvicted(tx)
	reg.replayEarly(tx, replay)
	if reg.rerouted {
		reg.rerouted = false
		for _, s := range reg.byName {
			reg.changed[s] = struct{}{}
		}
	}
	if reg.dueAt != 0 && now >= reg.dueAt {
		for s := range reg.waiting {
			reg.changed[s] = struct{}{}
		}
		reg.waiting, reg.dueAt = map[*subscription]struct{}{}, 0
	}
	for s := range reg.changed {
		if s.pool == nil {
			delete(reg.changed, s)
			continue
		}
		if reg.here.MovedBytes >= local.TurnBytes {
			reg.here.Wake()
			break
		}
		s.searchAgain = false
		q := reg.here.Vhosts.SubscriptionQueue(tx, s.Vhost, s.Name)
		if s.pool.HandOver(tx, q, s); !s.searchAgain {
			delete(reg.changed, s)
		}
		for _, wait := range []time.Duration{s.pool.AskForWork(tx, q), reg.keepTally(tx, s)} {
			if wait > 0 {
				reg.waiting[s] = struct{}{}
				if reg.dueAt == 0 || now+wait < reg.dueAt {
					reg.dueAt = now + wait
				}
			}
		}
	}
	return max(reg.dueAt-now, 0)
}

// MoveNext offers take the subscription's next message that federation would let go to a site.
func (s *subscription) MoveNext(tx *store.Tx, q *vhosts.Queue, site string, take local.Taker) bool {
	if s.searches[site] == nil {
		if s.searches == nil {
			s.searches = map[string]*queue.Search{}
		}
		s.searches[site] = &queue.Search{}
	}
	moved, again := q.MoveNext(tx, s.searches[site], func(msg *message.Message) bool { return s.reg.mayGo(s.current, msg, site) }, take)
	if again {
		s.searchAgain = true
		s.reg.here.Wake()
	}
	return moved
}

// RecordOf says under which record a message is handed over, and where it entered the subscription.
func (s *subscription) RecordOf(earlier *header.Header) header.Stop {
	return header.Stop{Site: s.reg.feeder(earlier), Name: s.current.id}
}

// feeder is the site where a message entered a subscription.
func (reg *Registry) feeder(hdr *header.Header) string {
	if _, stays := reg.here.Graph.Site(hdr.Record.Site); stays {
		return hdr.Record.Site
	}
	return reg.here.Name
}

func (reg *Registry) mayGo(rec *record, msg *message.Message, site string) bool {
	hdr, _ := header.Decode(msg.RoutingHeader) // at worst it counts as published here
	origin := reg.feeder(&hdr)
	fanOut := reg.here.View(origin).FanOuts[rec.exchange()]
	if site == origin || fanOut == nil {
		return site == origin
	}
	legs := fanOut.Legs() // for one that a client has put straight into the queue
	if msg.Exchange != "" {
		legs = fanOut.Route(msg.Key, &graph.LazyFields{Encoded: msg.Properties})
	}
	return graph.Reaches(legs, site)
}

// LeaveToFeeders keeps a federated arrival out of the subscriptions that it has met at another site.
func (reg *Registry) LeaveToFeeders(plan *vhosts.Plan) {
	hdr := header.Of(plan)
	if hdr == nil || hdr.Moved || len(reg.records) == 0 {
		return
	}
	plan.Queues = slices.DeleteFunc(plan.Queues, func(q *vhosts.Queue) bool {
		exchange := q.SubscribedTo()
		return exchange != "" && !reg.feedsHere(hdr, exchange, plan.Message.Exchange)
	})
}

// feedsHere picks, of all the sites where a message enters an exchange, the one that feeds its subscriptions:
// the site that sent it if that is among them, and otherwise the first that its routing header names.
func (reg *Registry) feedsHere(hdr *header.Header, exchange, publishedTo string) bool {
	if len(hdr.Entries) == 0 {
		return exchange != publishedTo
	}
	sites := reg.scope(graph.Resource{Vhost: hdr.Vhost, Name: exchange}).sites
	enters := func(at header.Stop) bool { return at.Name == exchange && slices.Contains(sites, at.Site) }
	switch first, sender := slices.IndexFunc(hdr.Entries, enters), (header.Stop{Site: hdr.Entries[0].Site, Name: exchange}); {
	case slices.ContainsFunc(hdr.Past, enters), enters(sender) && slices.Contains(hdr.Entries, sender):
		return false
	case first >= 0:
		return hdr.Entries[first].Site == reg.here.Name
	}
	return true // only a client's binding here leads to it
}

// Take looks at an arrival that is a subscription's work. If settled is false, the caller places it as usual.
// Otherwise it was parked or counted, or else taken is false and its lane must wait.
func (reg *Registry) Take(tx *store.Tx, a *header.Arrival) (settled, taken bool) {
	subject := graph.Resource{Vhost: a.Header.Vhost, Name: routing.SubscriptionQueue(a.Header.Record.Name)}
	rec := reg.records[subject]
	if rec == nil {
		if !reg.here.Parked.HasRoom(tx, a.Header.Vhost) {
			return true, false
		}
		id := reg.here.Park(tx, a.Delivery, "this site has not heard of its subscription", a.Message)
		tx.Append(tx.List(earlyList(subject)), store.Entry{Key: id})
		return true, true
	}
	switch s := reg.of(rec); {
	case s.takes(rec):
		if s.pool != nil {
			s.pool.Spend(a.Origin, len(a.Payload))
		}
		return false, false
	case rec.removed():
		return true, reg.here.ParkIfRoom(tx, a.Delivery, "it was on its way here when its subscription was removed at "+rec.removedBy, a.Message)
	}
	reg.here.Parked.CountUnrouted() // it was not durable, and its last member has left
	return true, true
}

// QueueFor names the queue here that some work is for. Sites may store a subscription under different names, so its record decides.
func (reg *Registry) QueueFor(tx *store.Tx, hdr *header.Header) (string, error) {
	if rec := reg.records[graph.Resource{Vhost: hdr.Vhost, Name: routing.SubscriptionQueue(hdr.Record.Name)}]; rec != nil && hdr.Queue == routing.SubscriptionQueue(rec.spec.Name) {
		return reg.here.Vhosts.ResolveQueue(tx, hdr.Vhost, rec.spec.Queue())
	}
	return reg.here.Vhosts.ResolveQueue(tx, hdr.Vhost, hdr.Queue)
}

// takes reports whether the work of a record belongs in the queue that is there now.
func (s *subscription) takes(rec *record) bool {
	return s.current != nil && !rec.removed()
}

// Rerouted has the worker look at every subscription, since other sites may now be in reach or have room.
func (reg *Registry) Rerouted() { reg.rerouted = true }

// Refer says which site decides whether an arrival enters a subscription's queue, and gives the subscription's pool
// and the id of its record. The pool is nil if this site need ask no other.
func (reg *Registry) Refer(q *vhosts.Queue, plan *vhosts.Plan) (pool *fedqueue.Pool, arbiter, recordID string) {
	status, _ := q.Subscription()
	s := reg.byName[graph.Resource{Vhost: plan.Vhost(), Name: status.ID()}]
	if s == nil || s.pool == nil {
		return nil, "", ""
	}
	arbiter = reg.arbiter(graph.Resource{Vhost: plan.Vhost(), Name: q.SubscribedTo()})
	if !reg.mayGo(s.current, &plan.Message, arbiter) {
		return nil, "", ""
	}
	return s.pool, arbiter, s.current.id
}

// arbiter is for a message that a client's binding has led to an exchange with subscriptions, of which its origin
// may know nothing. Sites agree on the first that they federate to and that leads nowhere without a way back.
func (reg *Registry) arbiter(exchange graph.Resource) string {
	sc := reg.scope(exchange)
	if sc.arbiter != nil {
		return *sc.arbiter
	}
	leads := func(from, to string) bool {
		fanOut := reg.here.View(from).FanOuts[exchange]
		return from == to || fanOut != nil && graph.Reaches(fanOut.Legs(), to)
	}
	sc.arbiter = new("")
	for _, site := range sc.sites {
		if leads(reg.here.Name, site) && !slices.ContainsFunc(sc.sites, func(other string) bool { return leads(site, other) && !leads(other, site) }) {
			*sc.arbiter = site
			break
		}
	}
	return *sc.arbiter
}
