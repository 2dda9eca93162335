package bridge

import (
	"slices"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// merger makes one message again of the copies that clients' bindings lead to.
//
// Copies that come to one site meet in its copyLog. A shared queue spans sites, so its copies must first be brought
// together. An origin that knows of a binding names a home for the queue. One that does not names an arbiter: every
// site whose bindings lead to the queue hands the message to that site as work, and the arbiter takes the first.
type merger struct {
	bridge *Bridge
	ids    messageIDs
	log    copyLog

	// These hold for one topology, and are made when first needed.
	topology *topology.Topology
	sinks    map[*topology.SharedQueue][]string
	arbiters map[resource]string // of the subscriptions to an exchange

	// These are about the arrival that is being placed.
	tracked   bool
	key       copyKey
	earlier   places
	referrals []referral

	candidates []string // scratch
}

// referral is a message on its way to the arbiter of a queue.
type referral struct {
	pool *pool
	to   string
}

func (m *merger) refresh() {
	if m.topology != m.bridge.topology {
		m.topology, m.sinks, m.arbiters = m.bridge.topology, map[*topology.SharedQueue][]string{}, map[resource]string{}
	}
}

// mayFork reports whether a message goes to several sites, one of which federates some other exchange, to which its clients may bind it.
func (m *merger) mayFork(exchange resource, legs []topology.Leg) bool {
	passesOn := func(site string) bool {
		v := m.bridge.view(site)
		return v.federated[exchange.vhost] > 1 || v.federated[exchange.vhost] == 1 && v.spreads[exchange] == nil
	}
	return severalSites(legs) && slices.ContainsFunc(legs, func(leg topology.Leg) bool { return slices.ContainsFunc(leg.Sites, passesOn) })
}

func severalSites(legs []topology.Leg) bool {
	return len(legs) > 1 || len(legs) == 1 && len(legs[0].Sites) > 1
}

// label gives a message that is leaving this site the id and the arbiters that it needs. Its homes have been chosen.
func (m *merger) label(tx *store.Tx, vhost string, next *journey, legs []topology.Leg, forks bool) {
	b := m.bridge
	if j := b.current; j != nil && !j.moved {
		next.id, next.arbiters = j.id, slices.Clip(j.arbiters)
	}
	for i := range b.part.SharedQueues {
		shared := &b.part.SharedQueues[i]
		if shared.Vhost != vhost || next.hasHome(shared) || m.arbiterOf(next, shared) != "" {
			continue
		}
		if site := m.chooseArbiter(tx, shared, legs, forks); site != "" {
			next.arbiters = append(next.arbiters, stop{site: site})
		}
	}
	if next.id == 0 && (forks || len(next.arbiters) > 0) {
		next.id = m.ids.next(b.store.WallClock())
	}
}

// chooseArbiter prefers a site that gets the message anyway. It gives "" if only one site could feed the queue.
func (m *merger) chooseArbiter(tx *store.Tx, shared *topology.SharedQueue, legs []topology.Leg, forks bool) string {
	sinks, reached := m.sinksOf(shared), 0
	m.candidates = m.candidates[:0]
	for _, leg := range legs {
		for _, site := range leg.Sites {
			if takesPart(shared, site) {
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
	site, _ := m.bridge.nearest(tx, sinks)
	return site
}

// sinksOf lists the sites to which the rules let every other site hand the queue's work.
func (m *merger) sinksOf(shared *topology.SharedQueue) []string {
	m.refresh()
	sinks, cached := m.sinks[shared]
	if !cached {
		sinks = slices.DeleteFunc(slices.Clone(shared.Sites), func(site string) bool {
			return !slices.ContainsFunc(m.bridge.view(site).shared, func(there topology.SharedQueue) bool {
				return there.Vhost == shared.Vhost && there.Name == shared.Name && len(there.From) > 0 && len(there.From) == len(there.Sites)-1
			})
		})
		m.sinks[shared] = sinks
	}
	return sinks
}

// arbiterOf is the first of a message's arbiters that can serve a shared queue, or "" if the queue has a home or none can.
func (m *merger) arbiterOf(j *journey, shared *topology.SharedQueue) string {
	for _, arbiter := range j.arbiters {
		if slices.Contains(m.sinksOf(shared), arbiter.site) && !j.hasHome(shared) {
			return arbiter.site
		}
	}
	return ""
}

// subscriptionArbiter is for a message that a client's binding has led to an exchange with subscriptions, of which
// its origin may know nothing. Sites agree on the first that they federate to and that leads nowhere without a way back.
func (m *merger) subscriptionArbiter(exchange resource) string {
	m.refresh()
	arbiter, cached := m.arbiters[exchange]
	if cached {
		return arbiter
	}
	b := m.bridge
	leads := func(from, to string) bool {
		spread := b.view(from).spreads[exchange]
		return from == to || spread != nil && reaches(spread.Legs(), to)
	}
	sites := b.scope(exchange).sites
	for _, site := range sites {
		if leads(b.site, site) && !slices.ContainsFunc(sites, func(other string) bool { return leads(site, other) && !leads(other, site) }) {
			arbiter = site
			break
		}
	}
	m.arbiters[exchange] = arbiter
	return arbiter
}

// arbitrate says which site decides whether the arrival enters a queue, if any must, and gives the queue's pool.
func (m *merger) arbitrate(j *journey, r *broker.Plan, queue *broker.Queue) referral {
	b := m.bridge
	if exchange := queue.SubscribedTo(); exchange != "" {
		s := b.shares.byName[resource{j.vhost, queue.Name()[len(routing.SubscriptionQueue("")):]}]
		foreseen := len(j.past) == 0 && slices.ContainsFunc(j.entries, func(at stop) bool { return at.name == exchange })
		if foreseen || s == nil || s.pool == nil {
			return referral{}
		}
		arbiter := m.subscriptionArbiter(resource{j.vhost, exchange})
		if !b.mayGo(s.current, &r.Message, arbiter) {
			return referral{}
		}
		return referral{s.pool, arbiter}
	}
	for i := range b.part.SharedQueues {
		if shared := &b.part.SharedQueues[i]; shared.Name == queue.Name() && shared.Vhost == j.vhost && takesPart(shared, b.site) {
			return referral{b.pool(resource{j.vhost, shared.Name}), m.arbiterOf(j, shared)}
		}
	}
	return referral{}
}

// begin starts on a new arrival.
func (m *merger) begin(r *broker.Plan, j *journey) {
	m.tracked, m.earlier, m.referrals = false, nil, m.referrals[:0]
	if j.delayed {
		r.SetDelaying()
	}
}

// screen takes out of the arrival's routing the queues that another site decides on, and all that an earlier copy
// has entered. It reports whether the lanes to those sites have room.
func (m *merger) screen(tx *store.Tx, r *broker.Plan) (room bool) {
	b, j := m.bridge, m.bridge.current
	if j == nil || j.id == 0 {
		return true
	}
	// The origin's own copy needs no record of the exchanges that it was sent to, because every later one names those in its past.
	track, room := j.moved || len(j.past) > 0 || slices.ContainsFunc(r.Exchanges, m.unforeseen), true
	if !j.moved {
		r.Queues = slices.DeleteFunc(r.Queues, func(queue *broker.Queue) bool {
			ref := m.arbitrate(j, r, queue)
			if track = track || ref.to == b.site; ref.to == "" || ref.to == b.site {
				return false
			}
			fits, _ := b.lanes.Offer(tx, federation.Consignment{Lane: ref.pool.Lane, To: []string{ref.to}, Subject: r.Message.Key}, sizeOf(&r.Message))
			m.referrals, room = append(m.referrals, ref), room && fits
			return true
		})
	}
	if track && !m.tracked {
		m.tracked, m.key = true, keyOfCopy(j, &r.Message)
		m.earlier = m.log.find(tx, m.key)
	}
	if m.earlier != nil {
		r.Queues = slices.DeleteFunc(r.Queues, func(q *broker.Queue) bool { return m.earlier[inQueue+q.Name()] })
		r.Exchanges = slices.DeleteFunc(r.Exchanges, func(name string) bool { return m.earlier[passedOn+name] })
	}
	return room
}

// unforeseen reports whether the arrival was not sent to an exchange that it has reached.
func (m *merger) unforeseen(exchange string) bool {
	a := &m.bridge.arrival
	if len(a.journey.entries) == 0 {
		return exchange != a.message.Exchange
	}
	return !slices.Contains(a.journey.entries, stop{m.bridge.site, exchange})
}

// repeats reports whether an earlier copy of the message being routed has entered an exchange, and so its shovels.
func (m *merger) repeats(exchange string) bool {
	return m.bridge.current != nil && m.earlier != nil && m.earlier[inExchange+exchange]
}

func (m *merger) placesOf(r *broker.Plan) (all []string) {
	for _, queue := range r.Queues {
		all = append(all, inQueue+queue.Name())
	}
	for _, exchange := range r.Exchanges {
		if all = append(all, inExchange+exchange); m.unforeseen(exchange) {
			all = append(all, passedOn+exchange)
		}
	}
	return all
}

// work is the arrival as it goes to an arbiter.
func (m *merger) work(ref referral, r *broker.Plan) message.Message {
	a := &m.bridge.arrival
	work, message := a.journey.asWork(ref.pool.Name), a.message
	if work.id, work.delayed = a.journey.id, r.Delaying(); ref.pool.share != nil {
		work.claim = stop{m.bridge.site, ref.pool.share.current.id}
	}
	message.Journey = work.append(nil)
	return message
}

// finish follows the placing of the arrival. It returns the outcome, which is Placed for a repeat too.
func (m *merger) finish(tx *store.Tx, r *broker.Plan, outcome broker.Outcome) broker.Outcome {
	if outcome == broker.Unrouted && (m.earlier != nil || len(m.referrals) > 0) {
		outcome = broker.Placed
	}
	if outcome != broker.Placed {
		return outcome
	}
	if m.tracked {
		m.log.add(tx, m.key, m.earlier, m.placesOf(r))
	}
	for _, ref := range m.referrals {
		m.bridge.send(tx, ref.pool.Lane, []string{ref.to}, m.work(ref, r), r.Born)
	}
	return outcome
}
