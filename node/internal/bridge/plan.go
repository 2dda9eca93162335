package bridge

import (
	"slices"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// headerBytes is about what a stored message holds beside its names, properties and body.
const headerBytes = 8

// plan is where the message being routed goes next.
type plan struct {
	legs    []topology.Leg
	shovels []*topology.Shovel
	reply   []string // the one site that the message answers, if any
	journey []byte
}

// Plan decides which sites and shovels get a message, and whether their lanes have room.
func (o outlet) Plan(tx *store.Tx, r *broker.Plan) broker.Outcome {
	o.plan.legs, o.plan.shovels, o.plan.reply = nil, o.plan.shovels[:0], o.plan.reply[:0]
	if r.ReplySite != "" {
		return o.planReply(r)
	}
	if o.current != nil {
		o.leaveToHomes(r, o.current.unfed)
	}
	if o.leaveToFeeders(r); !o.merger.screen(tx, r) && !r.Source.Forced() {
		return broker.MustWait
	}
	if len(o.exits) == 0 {
		return broker.Unrouted
	}
	o.planSpread(tx, r)
	for _, name := range r.Exchanges {
		if from := o.exits[resource{r.Vhost(), name}]; from != nil && !o.merger.repeats(name) {
			for _, shovel := range from.shovels {
				if shovelTakes(shovel, r.ExchangeType(name), r) && !o.current.carriedBy(o.site, shovel) {
					o.plan.shovels = append(o.plan.shovels, shovel)
				}
			}
		}
	}
	if len(o.plan.legs) == 0 && len(o.plan.shovels) == 0 {
		return broker.Unrouted
	}
	outcome, size := broker.Placed, sizeOf(&r.Message)
	// Each lane cuts a large message into pieces of its own, and a shovel readdresses it first.
	if r.Copies = 1 + len(o.plan.legs) + 2*len(o.plan.shovels); size > message.MaxRecordBytes/r.Copies {
		return broker.Rejected
	}
	if r.Source.Forced() {
		return broker.Placed
	}
	offer := func(c federation.Consignment) {
		switch ok, rule := o.lanes.Offer(tx, c, size); {
		case ok || outcome == broker.Rejected:
		case rule == topology.Reject && r.Source == broker.FromClient:
			outcome = broker.Rejected
			o.lanes.CountRejected(tx, c)
		default:
			outcome = broker.MustWait
		}
	}
	for _, leg := range o.plan.legs {
		offer(federation.Consignment{Lane: leg.Lane, To: leg.Sites, Subject: r.Message.Key})
	}
	for _, shovel := range o.plan.shovels {
		offer(consignment(shovel, r.Message.Key))
	}
	return outcome
}

// LeadsOn reports whether a federation or a shovel takes the message from an exchange.
func (o outlet) LeadsOn(r *broker.Plan, exchange string) bool {
	from := o.exits[resource{r.Vhost(), exchange}]
	if from == nil {
		return false
	}
	// A federated arrival has been given to every site that it is for.
	if fresh := o.current == nil || o.current.moved; fresh && from.spread != nil {
		for _, leg := range from.spread.Route(r.Message.Key, r) {
			if !leg.OnDemand || len(o.wanting(r.Tx, make([]string, 0, fewSites), leg.Sites, resource{r.Vhost(), exchange}, r)) > 0 {
				return true
			}
		}
	}
	return slices.ContainsFunc(from.shovels, func(s *topology.Shovel) bool { return shovelTakes(s, r.ExchangeType(exchange), r) })
}

func sizeOf(m *message.Message) int {
	return headerBytes + len(m.Exchange) + len(m.Key) + len(m.Path) + len(m.Journey) + len(m.Properties) + len(m.Body)
}

// Send carries out the plan.
func (o outlet) Send(tx *store.Tx, r *broker.Plan) {
	o.noteRequest(tx, &r.Message)
	if len(o.plan.reply) > 0 {
		o.lanes.Send(tx, federation.Consignment{Lane: laneIn(replyLane, r.Vhost()), To: o.plan.reply}, r.Stored(tx), r.Born)
	}
	for _, leg := range o.plan.legs {
		o.lanes.Send(tx, federation.Consignment{Lane: leg.Lane, To: leg.Sites, Subject: r.Message.Key}, r.Stored(tx), r.Born)
	}
	for _, shovel := range o.plan.shovels {
		o.shovel(tx, shovel, r.Message, o.current, r.Born)
	}
}

// planSpread finds the other sites that get the message through exchange federations.
func (b *Bridge) planSpread(tx *store.Tx, r *broker.Plan) {
	fresh := b.current == nil || b.current.moved
	stranded := fresh && b.stopsAtHub(r)
	if len(r.Exchanges) == 1 {
		from := b.exits[resource{r.Vhost(), r.Exchanges[0]}]
		if !fresh && !b.arrival.resumed || from == nil || from.spread == nil {
			return
		}
		if fresh && !stranded && b.isPlain(from) {
			b.plan.legs = from.spread.Route(r.Message.Key, r)
			var next journey
			if legs := b.plan.legs; from.forks && severalSites(legs) {
				b.merger.label(tx, r.Vhost(), &next, legs, true)
			}
			b.stamp(r, &next)
			return
		}
	}
	if !slices.ContainsFunc(r.Exchanges, func(name string) bool {
		from := b.exits[resource{r.Vhost(), name}]
		return from != nil && from.spread != nil
	}) {
		return
	}
	w := b.startWalk(tx, r)
	if !fresh {
		w.recall(b.current)
	}
	if b.plan.legs = w.run(); len(b.plan.legs) > 0 {
		w.chooseHomes()
		next := journey{past: w.past, homes: w.homes, unfed: w.unfed}
		only := resource{r.Vhost(), r.Message.Exchange}
		if !w.implied() {
			next.entries, only.name = w.entered, ""
		}
		if stranded {
			next.entries = w.entered
			if severalSites(b.plan.legs) { // replays at two hubs may meet
				next.id = b.merger.ids.next(b.store.WallClock())
			}
		}
		b.merger.label(tx, r.Vhost(), &next, b.plan.legs, b.merger.mayFork(only, b.plan.legs))
		b.leaveToHomes(r, next.unfed)
		b.leaveToFeeders(r)
		b.merger.screen(tx, r) // a federation may have led back here
		b.stamp(r, &next)
	}
}

func (b *Bridge) stamp(r *broker.Plan, next *journey) {
	if next.vhost, next.revision = r.Vhost(), r.Revision; b.current != nil {
		next.shovels = b.current.shovels
	}
	b.plan.journey = next.append(b.plan.journey[:0])
	r.Message.Journey = b.plan.journey
}

// leaveToHomes keeps the message out of the shared queues that another site feeds.
func (b *Bridge) leaveToHomes(r *broker.Plan, unfed []stop) {
	for _, queue := range unfed {
		if queue.site == b.site {
			r.Queues = slices.DeleteFunc(r.Queues, func(q *broker.Queue) bool { return q.Name() == queue.name })
		}
	}
}
