// Package planner turns a message that the broker has routed into lanes and sites. The broker asks it about every message
// in the commit, whether that came from a client or a link, and it then sends what it planned. For a client's message, what
// depends on the topology alone (exit.go) is found before the lock is taken. What depends on stored state, such as demand, is not.
//
// The origin works out all destinations, by a walk over the whole federation graph, so each site gets a message once.
// Where clients' bindings make copies that the origin could not foresee, the planner merges them by a stored log of ids.
package planner

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/node/internal/forward/demand"
	"github.com/ferrymq/ferry/node/internal/forward/fedqueue"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/forward/local"
	"github.com/ferrymq/ferry/node/internal/forward/shovel"
	"github.com/ferrymq/ferry/node/internal/forward/subscription"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// Planner is the vhosts' Forwarder.
type Planner struct {
	here          *local.Site
	demand        *demand.Table
	shovels       *shovel.Shovels
	queues        *fedqueue.Queues
	subscriptions *subscription.Registry

	exits  *exits
	merger merger
	next   onward // of the message being routed
	walk   walk   // reused, so that routing allocates nothing
}

// New makes a planner, which is ready once it has adopted a topology.
func New(here *local.Site, bindings *demand.Table, shovels *shovel.Shovels, queues *fedqueue.Queues, subscriptions *subscription.Registry) *Planner {
	return &Planner{
		here: here, demand: bindings, shovels: shovels, queues: queues, subscriptions: subscriptions,
		merger: merger{here: here, queues: queues, subscriptions: subscriptions},
	}
}

// Adopt puts the planner to work for the broker, under a new topology.
func (pl *Planner) Adopt(tx *store.Tx) {
	found := findExits(pl.here.Graph, pl.here.Name)
	pl.exits = found
	pl.here.Vhosts.SetPreparer(tx, func(plan *vhosts.Plan) {
		if plan.Prepared = len(found.all) > 0; plan.Prepared {
			found.prepare(plan)
		}
	})
	pl.here.Vhosts.SetForwarder(tx, pl)
	pl.merger.sinks = map[*topology.SharedQueue][]string{}
}

// Legs gives the lanes and sites of the latest plan.
func (pl *Planner) Legs() []topology.Leg { return pl.next.legs }

// Commit places an arrival that has been routed, and merges it with any earlier copy of the same message.
func (pl *Planner) Commit(tx *store.Tx, plan *vhosts.Plan) vhosts.Outcome {
	return pl.merger.finish(tx, plan, pl.here.Vhosts.Commit(tx, plan))
}

// Begin starts on an arrival, which has been routed.
func (pl *Planner) Begin(plan *vhosts.Plan, hdr *header.Header) { pl.merger.begin(plan, hdr) }

// onward is where the message being routed goes next.
type onward struct {
	legs    []topology.Leg
	shovels []*topology.Shovel
	reply   []string // the one site that the message answers, if any
	header  []byte
}

// Plan decides which sites and shovels get a message, and whether their lanes have room.
func (pl *Planner) Plan(tx *store.Tx, plan *vhosts.Plan) vhosts.Outcome {
	pl.next.legs, pl.next.shovels, pl.next.reply = nil, pl.next.shovels[:0], pl.next.reply[:0]
	if plan.ReplySite != "" {
		return pl.planReply(plan)
	}
	hdr := header.Of(plan)
	if hdr != nil {
		pl.leaveToHomes(plan, hdr.Unfed)
	}
	if pl.subscriptions.LeaveToFeeders(plan); !pl.merger.screen(tx, plan) && !plan.Source.Forced() {
		return vhosts.MustWait
	}
	if pl.here.Retired && pl.entersShovelQueue(plan) && refuseRetired(plan) {
		return vhosts.Rejected
	}
	if len(pl.exits.all) == 0 {
		return vhosts.Unrouted
	}
	d := pl.exits.departureOf(plan)
	pl.planFanOut(tx, plan, d)
	for _, name := range plan.Exchanges {
		if from := d.from(plan, name); from != nil && (hdr == nil || !pl.merger.repeats(name)) {
			for _, rule := range from.shovels {
				if graph.ShovelTakes(rule, plan.ExchangeType(name), plan) && !hdr.CarriedBy(pl.here.Name, rule) {
					pl.next.shovels = append(pl.next.shovels, rule)
				}
			}
		}
	}
	if len(pl.next.legs) == 0 && len(pl.next.shovels) == 0 {
		return vhosts.Unrouted
	}
	if pl.here.Retired && (len(pl.next.legs) > 0 || slices.ContainsFunc(pl.next.shovels, pl.leavesSite)) && refuseRetired(plan) {
		return vhosts.Rejected
	}
	outcome, size := vhosts.Placed, local.SizeOf(&plan.Message)
	// Each lane cuts a large message into pieces of its own, and a shovel readdresses it first.
	if plan.Copies = 1 + len(pl.next.legs) + 2*len(pl.next.shovels); size > message.MaxRecordBytes/plan.Copies {
		return vhosts.Rejected
	}
	if plan.Source.Forced() {
		return vhosts.Placed
	}
	offer := func(lane string, to []string, key string, hasRoom bool) {
		ok, rule := pl.here.Lanes.Offer(tx, lane, to, key, size)
		switch ok = ok && hasRoom; {
		case ok || outcome == vhosts.Rejected:
		case rule == topology.Reject && plan.Source == vhosts.FromClient:
			outcome = vhosts.Rejected
			pl.here.Lanes.CountRejected(tx, lane, to)
		default:
			outcome = vhosts.MustWait
		}
	}
	for _, leg := range pl.next.legs {
		offer(leg.Lane, leg.Sites, plan.Message.Key, true)
	}
	for _, rule := range pl.next.shovels {
		to, key := shovel.Address(rule, plan.Message.Key)
		offer(rule.Lane, to, key, pl.shovels.Transforms.HasRoom(rule.Lane))
	}
	return outcome
}

// LeadsOn reports whether a federation or a shovel takes the message from an exchange.
func (pl *Planner) LeadsOn(plan *vhosts.Plan, exchange string) bool {
	from := pl.exits.all[graph.Resource{Vhost: plan.Vhost(), Name: exchange}]
	if from == nil {
		return false
	}
	// A federated arrival has been given to every site that it is for.
	if fresh := isFresh(plan); fresh && from.fanOut != nil {
		for _, leg := range from.fanOut.Route(plan.Message.Key, plan) {
			if !leg.OnDemand || len(pl.demand.Wanting(plan.Tx, make([]string, 0, demand.FewSites), leg.Sites, graph.Resource{Vhost: plan.Vhost(), Name: exchange}, plan)) > 0 {
				return true
			}
		}
	}
	return slices.ContainsFunc(from.shovels, func(s *topology.Shovel) bool { return graph.ShovelTakes(s, plan.ExchangeType(exchange), plan) })
}

// Send carries out the plan.
func (pl *Planner) Send(tx *store.Tx, plan *vhosts.Plan) {
	pl.here.NoteRequest(tx, &plan.Message)
	if len(pl.next.reply) > 0 {
		pl.here.Lanes.Send(tx, header.LaneIn(header.ReplyLane, plan.Vhost()), pl.next.reply, "", plan.Stored(tx), plan.Born)
	}
	for _, leg := range pl.next.legs {
		pl.here.Lanes.Send(tx, leg.Lane, leg.Sites, plan.Message.Key, plan.Stored(tx), plan.Born)
	}
	for _, rule := range pl.next.shovels {
		pl.shovels.Take(tx, rule, plan.Message, header.Of(plan), plan.Born)
	}
}

// isFresh reports whether a message has yet to be federated: it was published here, or moved here by a shovel or a shared queue.
func isFresh(plan *vhosts.Plan) bool {
	hdr := header.Of(plan)
	return hdr == nil || hdr.Moved
}

// planFanOut finds the other sites that get the message through exchange federations.
func (pl *Planner) planFanOut(tx *store.Tx, plan *vhosts.Plan, d *departure) {
	fresh, stranded := isFresh(plan), d.stranded
	if len(plan.Exchanges) == 1 {
		from := d.from(plan, plan.Exchanges[0])
		if !fresh && !header.ArrivalOf(plan).Resumed || from == nil || from.fanOut == nil {
			return
		}
		if fresh && !stranded && pl.isPlain(from) {
			if pl.next.legs = d.legs; from != d.exit {
				pl.next.legs = from.fanOut.Route(plan.Message.Key, plan)
			}
			var next header.Header
			if legs := pl.next.legs; from.forks && severalSites(legs) {
				pl.merger.label(tx, plan, &next, legs, true)
			}
			pl.stamp(plan, &next)
			return
		}
	}
	if !slices.ContainsFunc(plan.Exchanges, func(name string) bool {
		from := d.from(plan, name)
		return from != nil && from.fanOut != nil
	}) {
		return
	}
	w := pl.startWalk(tx, plan)
	if !fresh {
		w.recall()
	}
	if pl.next.legs = w.run(); len(pl.next.legs) > 0 {
		w.chooseHomes()
		next := header.Header{Past: w.past, Homes: w.homes, Unfed: w.unfed}
		only := graph.Resource{Vhost: plan.Vhost(), Name: plan.Message.Exchange}
		if !w.implied() {
			next.Entries, only.Name = w.entered, ""
		}
		if stranded {
			next.Entries = w.entered
			if severalSites(pl.next.legs) { // replays at two hubs may meet
				next.ID = pl.merger.ids.next(pl.here.Store.WallClock())
			}
		}
		pl.merger.label(tx, plan, &next, pl.next.legs, pl.merger.mayFork(only, pl.next.legs))
		pl.leaveToHomes(plan, next.Unfed)
		pl.subscriptions.LeaveToFeeders(plan)
		pl.merger.screen(tx, plan) // a federation may have led back here
		pl.stamp(plan, &next)
	}
}

// stamp gives the message the routing header with which it leaves.
func (pl *Planner) stamp(plan *vhosts.Plan, next *header.Header) {
	next.Vhost, next.Revision = plan.Vhost(), plan.Revision
	if hdr := header.Of(plan); hdr != nil {
		next.Shovels = hdr.Shovels
	}
	pl.next.header = next.Append(pl.next.header[:0])
	plan.Message.RoutingHeader = pl.next.header
}

// leaveToHomes keeps the message out of the shared queues that another site feeds.
func (pl *Planner) leaveToHomes(plan *vhosts.Plan, unfed []header.Stop) {
	for _, queue := range unfed {
		if queue.Site == pl.here.Name {
			plan.Queues = slices.DeleteFunc(plan.Queues, func(q *vhosts.Queue) bool { return q.Name() == queue.Name })
		}
	}
}

// planReply sends a message to the queue of its key at the site that it answers.
func (pl *Planner) planReply(plan *vhosts.Plan) vhosts.Outcome {
	if plan.ReplySite == pl.here.Name {
		plan.EnterQueue(plan.Message.Key)
		return vhosts.Unrouted
	}
	queue := cmp.Or(plan.HomeQueue, plan.Message.Key)
	if _, member := pl.here.Graph.Site(plan.ReplySite); !member || queue == "" {
		return vhosts.Unrouted
	}
	if pl.here.Retired && refuseRetired(plan) {
		return vhosts.Rejected
	}
	pl.next.reply, plan.Copies = append(pl.next.reply, plan.ReplySite), 2 // the lane cuts a large one into pieces
	pl.stamp(plan, &header.Header{Queue: queue, Moved: true})
	return vhosts.Placed
}
