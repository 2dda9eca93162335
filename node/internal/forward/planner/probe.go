package planner

import (
	"cmp"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// maxProbedQueues keeps a site's answer to a probe small.
const maxProbedQueues = 64

// ProbedQueues describes the queues that a routed message has reached.
func ProbedQueues(plan *vhosts.Plan) (queues []federation.ProbedQueue) {
	for _, q := range plan.Queues[:min(len(plan.Queues), maxProbedQueues)] {
		ready, consumers, full := q.Prospect(plan)
		queues = append(queues, federation.ProbedQueue{Vhost: plan.Vhost(), Name: q.Name(), Ready: ready, Consumers: consumers, Full: full})
	}
	return queues
}

// Foresee says where a routed message would go, by the plan that would send it, and changes nothing.
func (pl *Planner) Foresee(tx *store.Tx, plan *vhosts.Plan) (found federation.Finding) {
	plan.Source = vhosts.FromCommit // so that no full backlog counts it as turned away
	pl.Plan(tx, plan)
	found.Queues = ProbedQueues(plan)
	hdr := header.Of(plan)
	launch := func(lane, to string, msg message.Message) {
		found.Onward = append(found.Onward, federation.Delivery{Lane: lane, To: to, Payload: msg.AppendHeader(nil)})
	}
	launchShovel := func(s *topology.Shovel) {
		sites, msg := pl.shovels.Readdress(s, plan.Message, hdr)
		to := sites[0]
		if to == federation.Anywhere {
			to, _ = pl.here.Nearest(tx, s.ToSites)
		}
		launch(s.Lane, to, msg)
	}
	for _, leg := range pl.next.legs {
		for _, site := range leg.Sites {
			launch(leg.Lane, site, plan.Message)
		}
	}
	if hdr != nil {
		for _, ref := range pl.merger.referrals {
			launch(ref.pool.Lane, ref.to, pl.merger.work(ref, plan))
		}
	}
	for _, s := range pl.next.shovels {
		launchShovel(s)
	}
	for _, q := range found.Queues {
		for i := range pl.here.Graph.Config.Shovels {
			if s := &pl.here.Graph.Config.Shovels[i]; s.FromQueue == q.Name && s.Vhost == q.Vhost && !hdr.CarriedBy(pl.here.Name, s) {
				launchShovel(s)
			}
		}
		if p := pl.queues.Find(graph.Resource{Vhost: q.Vhost, Name: q.Name}); p != nil && q.Consumers == 0 {
			if to, _ := pl.here.Nearest(tx, p.Asking()); to != "" {
				work, earlier := plan.Message, header.Header{Vhost: q.Vhost, Shovels: cmp.Or(hdr, &header.Header{}).Shovels}
				work.RoutingHeader = earlier.AsWork(q.Name).Append(nil)
				launch(p.Lane, to, work)
			}
		}
	}
	return found
}
