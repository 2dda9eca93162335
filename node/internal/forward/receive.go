package forward

import (
	"cmp"
	"fmt"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/replyto"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// largeBytes is the size from which an arrival may be more than the room that its link saw for the batch.
const largeBytes = 32 << 10

// Deliver takes a message that a lane has brought for this site. False means that there is no room for it yet.
func (f *Forwarder) Deliver(tx *store.Tx, delivery federation.Delivery) bool {
	// The broker judges what it places. This also covers a large message that is parked or only retained.
	taken := (len(delivery.Payload) < largeBytes || f.here.Vhosts.MayMove(tx, len(delivery.Payload))) && f.take(tx, delivery)
	f.here.Declined = f.here.Declined || !taken
	return taken
}

// take reports whether the lane may move past a message. One that is parked or dropped counts as taken,
// since the lane would otherwise offer it for ever.
func (f *Forwarder) take(tx *store.Tx, delivery federation.Delivery) bool {
	if delivery.Lane == federation.UnverifiedLane {
		taken, err := f.guard.ParkUnverified(tx, delivery, &f.arrival)
		return taken || err != nil && f.parkUnreadable(tx, delivery, err)
	}
	a, prepared := delivery.Prepared.(*header.Arrival)
	if prepared = prepared && a.AdmittedBy == f.here.Graph; prepared {
		a.Delivery = delivery
	} else {
		a = &f.arrival
		if err := a.Decode(delivery); err != nil {
			return f.parkUnreadable(tx, delivery, err)
		}
	}
	if delivery.Lane == federation.SignalLane {
		f.hear(tx, delivery.Origin, &a.Message)
		return true
	}
	if delivery.Origin != f.here.Name {
		if !prepared && !f.guard.Admits(tx, a) {
			return f.guard.Refuse(tx, a)
		}
		f.stampPath(tx, a)
	}
	if delivery.Lane == federation.RetainedLane {
		f.retained.Take(tx, a)
		return true
	}
	if header.LaneKind(delivery.Lane) == header.SubscriptionLane {
		if settled, taken := f.subscriptions.Take(tx, a); settled {
			return taken
		}
	}
	outcome, obstacle := f.place(tx, a)
	switch {
	case obstacle != "" && header.LaneKind(delivery.Lane) == header.ReplyLane && vhosts.Fleeting(a.Header.Queue) &&
		!f.here.Vhosts.DiedHere(tx, a.Header.Vhost, a.Header.Queue, &a.Message):
		f.here.Parked.CountUnrouted() // whoever asked has gone, and cannot come back under that name
	case obstacle != "":
		return f.here.ParkIfRoom(tx, delivery, obstacle, a.Message)
	case outcome == vhosts.Unrouted:
		f.planner.KeepUnrouted(tx, a)
	case outcome == vhosts.Placed && a.Header.Queue != "":
		if p := f.queues.Find(graph.Resource{Vhost: a.Header.Vhost, Name: a.Header.Queue}); p != nil && p.Lane == delivery.Lane {
			p.Spend(delivery.Origin, len(delivery.Payload))
		}
	}
	return outcome != vhosts.MustWait
}

// enter makes an arrival's plan ready to commit, and changes nothing. An obstacle is a reason to park it.
func (f *Forwarder) enter(tx *store.Tx, a *header.Arrival) (obstacle string) {
	if a.AdmittedBy != nil && a.Plan.Join(tx, a.Born) {
		a.Plan.Message.Path = a.Message.Path
	} else {
		obstacle = f.route(tx, a)
	}
	a.AdmittedBy = nil // the commit changes the plan
	f.planner.Begin(&a.Plan, &a.Header)
	return obstacle
}

// route finds the queues and exchanges that an arrival enters. With no transaction it needs no lock.
func (f *Forwarder) route(tx *store.Tx, a *header.Arrival) (obstacle string) {
	hdr, plan := &a.Header, &a.Plan
	if err := f.here.Vhosts.StartPlan(plan, hdr.Vhost, a.Message); err != nil {
		return err.Error()
	}
	plan.Tx, plan.Born, plan.Revision, plan.Message.Returns = tx, a.Born, hdr.Revision, hdr.Returns
	first := true // no earlier copy has been here
	for _, at := range hdr.Past {
		if at.Site == f.here.Name {
			// With an id, the planner's log of copies knows where bindings really led that copy. They may have changed since.
			if first = false; hdr.ID != 0 {
				plan.EnterAlone(at.Name)
			} else {
				plan.Enter(at.Name)
			}
		}
	}
	a.Served, a.Homeless, plan.Arrival = plan.Forget(), nil, a
	switch {
	case hdr.Queue != "":
		queue := hdr.Queue
		if _, shared := routing.SubscriptionOf(queue); shared {
			if tx == nil {
				return "a subscription is found under the lock"
			}
			var err error
			if queue, err = f.subscriptions.QueueFor(tx, hdr); err != nil {
				return err.Error()
			}
		}
		if !plan.EnterQueue(queue) {
			return fmt.Sprintf("there is no queue %q", hdr.Queue)
		}
	case len(hdr.Entries) == 0:
		if !plan.Enter(a.Message.Exchange) {
			return fmt.Sprintf("there is no exchange %q", a.Message.Exchange)
		}
	default:
		found := false
		for _, at := range hdr.Entries {
			found = at.Site == f.here.Name && plan.Enter(at.Name) || found
		}
		if !found {
			return "its exchanges no longer exist at " + f.here.Name
		}
	}
	// Every other site keeps the message out of a queue whose home is here, so it enters even if the binding has gone.
	for _, home := range hdr.Homes {
		if first && home.Site == f.here.Name && !plan.EnterQueue(home.Name) {
			a.Homeless = append(a.Homeless, home.Name)
		}
	}
	return ""
}

func noBinding(exchange string) string {
	return fmt.Sprintf("no binding of exchange %q matches", exchange)
}

// place puts an arrival where it belongs. An obstacle is a reason to park it.
func (f *Forwarder) place(tx *store.Tx, a *header.Arrival) (outcome vhosts.Outcome, obstacle string) {
	if obstacle = f.enter(tx, a); obstacle != "" {
		return vhosts.Unrouted, obstacle
	}
	hdr, plan, homeless := &a.Header, &a.Plan, a.Homeless
	if len(homeless) > 0 && !f.here.Parked.HasRoom(tx, hdr.Vhost) {
		return vhosts.MustWait, ""
	}
	f.retained.NoteArrival(tx, plan)
	outcome = f.planner.Commit(tx, plan)
	switch {
	case outcome == vhosts.MustWait:
		return outcome, ""
	case outcome == vhosts.Rejected:
		return outcome, "it is too large for the number of rules that lead on from " + f.here.Name
	case outcome == vhosts.Unrouted && hdr.Moved && !f.here.View(f.here.Name).DropsUnrouted(plan):
		return outcome, noBinding(a.Message.Exchange)
	case a.Served || len(homeless) > 0:
		outcome = vhosts.Placed
	}
	for _, queue := range homeless {
		msg := a.Message
		msg.RoutingHeader = hdr.AsWork(queue).Append(nil)
		f.here.Park(tx, a.Delivery, fmt.Sprintf("there is no queue %q", queue), msg)
	}
	return outcome, ""
}

// stampPath adds the sites that the arrival has just passed to its path. An earlier path that cannot be true is dropped.
func (f *Forwarder) stampPath(tx *store.Tx, a *header.Arrival) {
	// A subscription's work and a site's own retained values also travel against the rules' direction.
	backwards := header.LaneKind(a.Lane) == header.SubscriptionLane || a.Lane == federation.RetainedLane
	switch earlier := a.Message.Path; {
	case len(earlier) == 0 || !backwards && !f.guard.MayComeFrom(earlier, a.Origin):
		a.Path = message.AppendNames(a.Path[:0], a.Origin)
	case len(earlier) > header.MaxPathBytes:
		// Of a path that has grown too long, only the first site is kept.
		a.Path = message.AppendNames(a.Path[:0], cmp.Or(append(message.Names(earlier), a.Origin)...), a.Origin)
	default:
		a.Path = append(a.Path[:0], earlier...)
	}
	a.Path = message.AppendNames(message.AppendNames(a.Path, a.Via...), f.here.Name)
	a.Message.Path = a.Path
	replyto.Address(tx, a.Header.Vhost, &a.Message, a.Origin)
}

// Subject gives the routing key of a payload that this site has put on a lane.
func (f *Forwarder) Subject(payload []byte) string {
	var msg message.Message
	_ = msg.Decode(payload) // this site wrote it
	return msg.Key
}

// Dropped looks at the start of a message that a backlog is about to drop.
func (f *Forwarder) Dropped(tx *store.Tx, lane, to string, start store.Body) {
	f.retained.NoteDropped(tx, lane, to, start)
}
