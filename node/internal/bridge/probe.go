package bridge

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// maxProbedQueues keeps a site's answer to a probe small.
const maxProbedQueues = 64

// ProbedQueues describes the queues that a routed message has reached.
func ProbedQueues(r *broker.Plan) (queues []federation.ProbedQueue) {
	for _, q := range r.Queues[:min(len(r.Queues), maxProbedQueues)] {
		ready, consumers, full := q.Prospect(r)
		queues = append(queues, federation.ProbedQueue{Vhost: r.Vhost(), Name: q.Name(), Ready: ready, Consumers: consumers, Full: full})
	}
	return queues
}

// probe is take, for a message that is only asked about.
func (b *Bridge) probe(tx *store.Tx, parcel federation.Parcel) federation.Finding {
	if err := b.arrival.decode(parcel.Origin, parcel.Payload); err != nil {
		return federation.Finding{Refusal: err.Error()}
	}
	if parcel.Origin != b.site && !b.admits(tx, parcel.Origin, parcel.Lane) {
		return federation.Finding{Refusal: reasonRefused}
	}
	defer func() { b.current = nil }()
	entered, obstacle := b.enter(tx, parcel)
	if obstacle != "" {
		return federation.Finding{Refusal: obstacle}
	}
	found := b.Foresee(tx, entered.Plan)
	switch {
	case len(found.Queues)+len(found.Onward) > 0:
	case !b.current.moved && !entered.served:
		found.Refusal = b.arrival.deadEnd(b.site, b.view)
	case b.current.moved && !b.view(b.site).dropsUnrouted(entered.Plan):
		found.Refusal = noBinding(b.arrival.message.Exchange)
	}
	return found
}

// Foresee says where a routed message would go, by the plan that would send it, and changes nothing.
func (b *Bridge) Foresee(tx *store.Tx, r *broker.Plan) (found federation.Finding) {
	r.Source = broker.FromCommit // so that no full backlog counts it as turned away
	outlet{b}.Plan(tx, r)
	found.Queues = ProbedQueues(r)
	launch := func(lane, to string, message message.Message) {
		found.Onward = append(found.Onward, federation.Parcel{Lane: lane, To: to, Payload: message.AppendHeader(nil)})
	}
	shovel := func(s *topology.Shovel) {
		_, message := b.readdress(s, r.Message, b.current)
		to, _ := b.nearest(tx, s.ToSites)
		launch(s.Lane, to, message)
	}
	for _, leg := range b.plan.legs {
		for _, site := range leg.Sites {
			launch(leg.Lane, site, r.Message)
		}
	}
	if b.current != nil {
		for _, ref := range b.merger.referrals {
			launch(ref.pool.Lane, ref.to, b.merger.work(ref, r))
		}
	}
	for _, s := range b.plan.shovels {
		shovel(s)
	}
	for _, q := range found.Queues {
		for i := range b.part.Shovels {
			if s := &b.part.Shovels[i]; s.FromQueue == q.Name && s.Vhost == q.Vhost && !b.current.carriedBy(b.site, s) {
				shovel(s)
			}
		}
		if p := b.pool(resource{q.Vhost, q.Name}); p != nil && q.Consumers == 0 {
			asking := slices.DeleteFunc(slices.Clone(p.To), func(site string) bool { return p.grants[site] == 0 })
			if to, _ := b.nearest(tx, asking); to != "" {
				work, earlier := r.Message, journey{vhost: q.Vhost, shovels: cmp.Or(b.current, &journey{}).shovels}
				work.Journey = earlier.asWork(q.Name).append(nil)
				launch(p.Lane, to, work)
			}
		}
	}
	return found
}
