package planner

import (
	"slices"

	"github.com/ferrymq/ferry/node/internal/forward/fedqueue"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/forward/local"
	"github.com/ferrymq/ferry/node/internal/forward/subscription"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// merger removes the duplicates that clients' bindings can make of a federated message.
//
// Copies that come to one site meet in its copyLog. A shared queue spans sites, so its copies must first be brought
// together. An origin that knows of a binding names a home for the queue. One that does not names an arbiter: every
// site whose bindings lead to the queue hands the message to that site as work, and the arbiter takes the first.
type merger struct {
	here          *local.Site
	queues        *fedqueue.Queues
	subscriptions *subscription.Registry

	ids messageIDs
	log copyLog

	sinks map[*topology.SharedQueue][]string // for one topology, and made when first needed

	// These are about the arrival that is being placed.
	tracked   bool
	key       copyKey
	earlier   places
	referrals []referral

	candidates []string // scratch
}

// referral is a message on its way to the arbiter of a queue.
type referral struct {
	pool     *fedqueue.Pool
	to       string
	recordID string // if the queue is a subscription's
}

// mayFork reports whether a message goes to several sites, one of which federates some other exchange, to which its clients may bind it.
func (m *merger) mayFork(exchange graph.Resource, legs []topology.Leg) bool {
	passesOn := func(site string) bool {
		v := m.here.View(site)
		return v.Federated[exchange.Vhost] > 1 || v.Federated[exchange.Vhost] == 1 && v.FanOuts[exchange] == nil
	}
	return severalSites(legs) && slices.ContainsFunc(legs, func(leg topology.Leg) bool { return slices.ContainsFunc(leg.Sites, passesOn) })
}

func severalSites(legs []topology.Leg) bool {
	return len(legs) > 1 || len(legs) == 1 && len(legs[0].Sites) > 1
}

// label gives a message that is leaving this site the id and the arbiters that it needs. Its homes have been chosen.
func (m *merger) label(tx *store.Tx, plan *vhosts.Plan, next *header.Header, legs []topology.Leg, forks bool) {
	if hdr := header.Of(plan); hdr != nil && !hdr.Moved {
		next.ID, next.Arbiters = hdr.ID, slices.Clip(hdr.Arbiters)
	}
	for i := range m.here.Graph.Config.SharedQueues {
		shared := &m.here.Graph.Config.SharedQueues[i]
		if shared.Vhost != plan.Vhost() || next.HasHome(shared) || m.arbiterOf(next, shared) != "" {
			continue
		}
		if site := m.chooseArbiter(tx, shared, legs, forks); site != "" {
			next.Arbiters = append(next.Arbiters, header.Stop{Site: site})
		}
	}
	if next.ID == 0 && (forks || len(next.Arbiters) > 0) {
		next.ID = m.ids.next(m.here.Store.WallClock())
	}
}

// chooseArbiter prefers a site that gets the message anyway. It gives "" if only one site could feed the queue.
func (m *merger) chooseArbiter(tx *store.Tx, shared *topology.SharedQueue, legs []topology.Leg, forks bool) string {
	sinks, reached := m.sinksOf(shared), 0
	m.candidates = m.candidates[:0]
	for _, leg := range legs {
		for _, site := range leg.Sites {
			if graph.TakesPart(shared, site) {
				if reached++; slices.Contains(sinks, site) {
					m.candidates = append(m.candidates, site)
				}
			}
		}
	}
	if reached < 2 && !forks {
		return ""
	}
	if len(m.candidates) > 0 {
		sinks = m.candidates
	}
	site, _ := m.here.Nearest(tx, sinks)
	return site
}

// sinksOf lists the sites to which the rules let every other site hand the queue's work.
func (m *merger) sinksOf(shared *topology.SharedQueue) []string {
	sinks, cached := m.sinks[shared]
	if !cached {
		sinks = slices.DeleteFunc(slices.Clone(shared.Sites), func(site string) bool {
			return !slices.ContainsFunc(m.here.View(site).Shared, func(there topology.SharedQueue) bool {
				return there.Vhost == shared.Vhost && there.Name == shared.Name && len(there.From) > 0 && len(there.From) == len(there.Sites)-1
			})
		})
		m.sinks[shared] = sinks
	}
	return sinks
}

// arbiterOf is the first of a message's arbiters that can serve a shared queue, or "" if the queue has a home or none can.
func (m *merger) arbiterOf(hdr *header.Header, shared *topology.SharedQueue) string {
	for _, arbiter := range hdr.Arbiters {
		if slices.Contains(m.sinksOf(shared), arbiter.Site) && !hdr.HasHome(shared) {
			return arbiter.Site
		}
	}
	return ""
}

// arbitrate says which site decides whether the arrival enters a queue, if any must, and gives the queue's pool.
func (m *merger) arbitrate(hdr *header.Header, plan *vhosts.Plan, q *vhosts.Queue) referral {
	if exchange := q.SubscribedTo(); exchange != "" {
		foreseen := len(hdr.Past) == 0 && slices.ContainsFunc(hdr.Entries, func(at header.Stop) bool { return at.Name == exchange })
		if foreseen {
			return referral{}
		}
		pool, arbiter, recordID := m.subscriptions.Refer(q, plan)
		return referral{pool, arbiter, recordID}
	}
	for i := range m.here.Graph.Config.SharedQueues {
		if shared := &m.here.Graph.Config.SharedQueues[i]; shared.Name == q.Name() && shared.Vhost == hdr.Vhost && graph.TakesPart(shared, m.here.Name) {
			return referral{pool: m.queues.Find(graph.Resource{Vhost: hdr.Vhost, Name: shared.Name}), to: m.arbiterOf(hdr, shared)}
		}
	}
	return referral{}
}

// begin starts on a new arrival.
func (m *merger) begin(plan *vhosts.Plan, hdr *header.Header) {
	m.tracked, m.earlier, m.referrals = false, nil, m.referrals[:0]
	if hdr.Delayed {
		plan.SetDelaying()
	}
}

// screen takes out of the arrival's plan the queues that another site decides on, and all that an earlier copy
// has entered. It reports whether the lanes to those sites have room.
func (m *merger) screen(tx *store.Tx, plan *vhosts.Plan) (room bool) {
	hdr := header.Of(plan)
	if hdr == nil || hdr.ID == 0 {
		return true
	}
	// The origin's own copy needs no record of the exchanges that it was sent to, because every later one names those in its past.
	track, room := hdr.Moved || len(hdr.Past) > 0 || slices.ContainsFunc(plan.Exchanges, func(name string) bool { return m.unforeseen(plan, name) }), true
	if !hdr.Moved {
		plan.Queues = slices.DeleteFunc(plan.Queues, func(q *vhosts.Queue) bool {
			ref := m.arbitrate(hdr, plan, q)
			if track = track || ref.to == m.here.Name; ref.to == "" || ref.to == m.here.Name {
				return false
			}
			fits, _ := m.here.Lanes.Offer(tx, ref.pool.Lane, []string{ref.to}, plan.Message.Key, local.SizeOf(&plan.Message))
			m.referrals, room = append(m.referrals, ref), room && fits
			return true
		})
	}
	if track && !m.tracked {
		m.tracked, m.key = true, keyOfCopy(hdr, &plan.Message)
		m.earlier = m.log.find(tx, m.key)
	}
	if m.earlier != nil {
		plan.Queues = slices.DeleteFunc(plan.Queues, func(q *vhosts.Queue) bool { return m.earlier[inQueue+q.Name()] })
		plan.Exchanges = slices.DeleteFunc(plan.Exchanges, func(name string) bool { return m.earlier[passedOn+name] })
	}
	return room
}

// unforeseen reports whether the arrival was not sent to an exchange that it has reached.
func (m *merger) unforeseen(plan *vhosts.Plan, exchange string) bool {
	a := header.ArrivalOf(plan)
	if len(a.Header.Entries) == 0 {
		return exchange != a.Message.Exchange
	}
	return !slices.Contains(a.Header.Entries, header.Stop{Site: m.here.Name, Name: exchange})
}

// repeats reports whether an earlier copy of the arrival has entered an exchange, and so its shovels.
func (m *merger) repeats(exchange string) bool {
	return m.earlier != nil && m.earlier[inExchange+exchange]
}

func (m *merger) placesOf(plan *vhosts.Plan) (all []string) {
	for _, q := range plan.Queues {
		all = append(all, inQueue+q.Name())
	}
	for _, exchange := range plan.Exchanges {
		if all = append(all, inExchange+exchange); m.unforeseen(plan, exchange) {
			all = append(all, passedOn+exchange)
		}
	}
	return all
}

// work gives the arrival the header with which it goes to an arbiter.
func (m *merger) work(ref referral, plan *vhosts.Plan) message.Message {
	a := header.ArrivalOf(plan)
	work, msg := a.Header.AsWork(ref.pool.Name), a.Message
	if work.ID, work.Delayed = a.Header.ID, plan.Delaying(); ref.recordID != "" {
		work.Record = header.Stop{Site: m.here.Name, Name: ref.recordID}
	}
	msg.RoutingHeader = work.Append(nil)
	return msg
}

// finish records where the arrival went, and sends it to any arbiters. It returns the outcome, which is Placed for a repeat too.
func (m *merger) finish(tx *store.Tx, plan *vhosts.Plan, outcome vhosts.Outcome) vhosts.Outcome {
	if outcome == vhosts.Unrouted && (m.earlier != nil || len(m.referrals) > 0) {
		outcome = vhosts.Placed
	}
	if outcome != vhosts.Placed {
		return outcome
	}
	if m.tracked {
		m.log.add(tx, m.key, m.earlier, m.placesOf(plan))
	}
	for _, ref := range m.referrals {
		m.here.Send(tx, ref.pool.Lane, []string{ref.to}, m.work(ref, plan), plan.Born)
	}
	return outcome
}
