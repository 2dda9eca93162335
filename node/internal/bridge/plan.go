package bridge

import (
	"slices"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// headerBytes is about what a stored message holds beside its names, properties and body.
const headerBytes = 8

// plan is where the message being routed goes next.
type plan struct {
	legs    []topology.Leg
	shovels []*topology.Shovel
	journey []byte
}

// Plan decides which sites and shovels get a message, and whether their lanes have room.
func (o outlet) Plan(tx *store.Tx, r *broker.Routing) broker.Outcome {
	o.plan.legs, o.plan.shovels = nil, o.plan.shovels[:0]
	if o.current != nil && len(o.current.homes) > 0 {
		o.leaveToHomes(r, o.current.homes)
	}
	if len(o.exits) == 0 {
		return broker.Unrouted
	}
	o.planSpread(tx, r)
	for _, name := range r.Exchanges {
		if from := o.exits[resource{r.Vhost(), name}]; from != nil {
			for _, shovel := range from.shovels {
				if shovelTakes(shovel, r.ExchangeType(name), r.Message.Key) && !o.current.carriedBy(o.site, shovel) {
					o.plan.shovels = append(o.plan.shovels, shovel)
				}
			}
		}
	}
	if len(o.plan.legs) == 0 && len(o.plan.shovels) == 0 {
		return broker.Unrouted
	}
	if r.Source == broker.FromDeadLetter {
		return broker.Placed
	}
	outcome, size := broker.Placed, sizeOf(&r.Message)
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

func sizeOf(m *broker.Message) int {
	return headerBytes + len(m.Exchange) + len(m.Key) + len(m.Path) + len(m.Journey) + len(m.Properties) + len(m.Body)
}

// Send carries out the plan.
func (o outlet) Send(tx *store.Tx, r *broker.Routing) {
	for _, leg := range o.plan.legs {
		o.lanes.Send(tx, federation.Consignment{Lane: leg.Lane, To: leg.Sites, Subject: r.Message.Key}, r.Stored(tx), r.Born)
	}
	for _, shovel := range o.plan.shovels {
		o.shovel(tx, shovel, r.Message, o.current, r.Born)
	}
}

// planSpread finds the other sites that get the message through exchange federations.
func (b *Bridge) planSpread(tx *store.Tx, r *broker.Routing) {
	fresh := b.current == nil || b.current.moved
	if len(r.Exchanges) == 1 {
		from := b.exits[resource{r.Vhost(), r.Exchanges[0]}]
		if !fresh || from == nil || from.spread == nil {
			return
		}
		if b.isPlain(from) {
			b.plan.legs = from.spread.Route(r.Message.Key, r)
			b.stamp(r, &journey{})
			return
		}
	}
	w := walk{Bridge: b, tx: tx, routing: r, vhost: r.Vhost(), seen: map[stop]bool{}, laneOf: map[string]string{}}
	if !fresh {
		w.recall(b.current)
	}
	if b.plan.legs = w.run(); len(b.plan.legs) > 0 {
		next := journey{past: w.past, homes: w.chooseHomes()}
		if !w.implied() {
			next.entries = w.entered
		}
		b.leaveToHomes(r, next.homes)
		b.stamp(r, &next)
	}
}

func (b *Bridge) stamp(r *broker.Routing, next *journey) {
	if next.vhost = r.Vhost(); b.current != nil {
		next.shovels = b.current.shovels
	}
	b.plan.journey = next.append(b.plan.journey[:0])
	r.Message.Journey = b.plan.journey
}

// leaveToHomes keeps the message out of the shared queues that another site feeds.
func (b *Bridge) leaveToHomes(r *broker.Routing, homes []stop) {
	for _, home := range homes {
		if p := b.pool(resource{r.Vhost(), home.name}); p != nil && home.site != b.site && slices.Contains(p.Sites, home.site) {
			r.Queues = slices.DeleteFunc(r.Queues, func(q *broker.Queue) bool { return q.Name() == home.name })
		}
	}
}
