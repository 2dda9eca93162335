package bridge

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/store"
)

// maxPathBytes bounds the path of work that moves many times. Its origin and its latest move are kept.
const maxPathBytes = 1024

// largeBytes is the size from which an arrival may be more than the room that its link saw for the batch.
const largeBytes = 32 << 10

// arrival is the message that is coming off a lane. It is reused, so that a run of like messages allocates nothing.
type arrival struct {
	origin  string
	message message.Message
	journey journey
	encoded []byte // what journey was decoded from, but for its id
	path    []byte
	routing *broker.Plan // once it has entered
	resumed bool         // it was parked at a dead end, and goes on by today's rules to the sites that have not had it
}

func (a *arrival) decode(origin string, payload []byte) error {
	a.origin = origin
	if err := a.message.Decode(payload); err != nil {
		return err
	}
	id, notes := cutID(a.message.Journey)
	if a.journey.vhost != "" && bytes.Equal(a.encoded, notes) {
		a.journey.id = id
		return nil
	}
	decoded, err := decodeJourney(a.message.Journey)
	if err == nil {
		a.journey, a.encoded = decoded, append(a.encoded[:0], notes...)
	}
	return err
}

// forget lets go of the payload, which may be large.
func (a *arrival) forget() {
	a.message = message.Message{Exchange: a.message.Exchange, Key: a.message.Key}
}

func (b *Bridge) deliver(tx *store.Tx, parcel federation.Parcel) bool {
	// The broker judges what it places. This also covers a large message that is parked or only retained.
	taken := (len(parcel.Payload) < largeBytes || b.broker.MayMove(tx, len(parcel.Payload))) && b.take(tx, parcel)
	b.declined = b.declined || !taken
	return taken
}

func (b *Bridge) take(tx *store.Tx, parcel federation.Parcel) bool {
	a := &b.arrival
	if err := a.decode(parcel.Origin, parcel.Payload); err != nil {
		return b.parkUnreadable(tx, parcel, err)
	}
	if parcel.Lane == federation.SignalLane {
		b.hear(tx, parcel.Origin, &a.message)
		return true
	}
	if parcel.Origin != b.site {
		if !b.admits(tx, parcel.Origin, parcel.Lane) {
			return b.refuse(tx, parcel)
		}
		// A subscription's work and a site's own retained values also travel against the rules' direction.
		backwards := laneKind(parcel.Lane) == subscriptionLane || parcel.Lane == federation.RetainedLane
		switch earlier := a.message.Path; {
		case len(earlier) == 0 || !backwards && !b.mayComeFrom(earlier, parcel.Origin):
			a.path = message.AppendNames(a.path[:0], parcel.Origin)
		case len(earlier) > maxPathBytes:
			a.path = message.AppendNames(a.path[:0], cmp.Or(append(message.Names(earlier), parcel.Origin)...), parcel.Origin)
		default:
			a.path = append(a.path[:0], earlier...)
		}
		a.path = message.AppendNames(message.AppendNames(a.path, parcel.Via...), b.site)
		a.message.Path = a.path
		b.broker.AddressReplies(tx, a.journey.vhost, &a.message, parcel.Origin)
	}
	if parcel.Lane == federation.RetainedLane {
		b.takeRetained(tx, parcel)
		return true
	}
	if laneKind(parcel.Lane) == subscriptionLane {
		if settled, taken := b.takeShared(tx, parcel); settled {
			return taken
		}
	}
	outcome, obstacle := b.place(tx, parcel)
	switch {
	case obstacle != "" && laneKind(parcel.Lane) == replyLane && broker.Fleeting(a.journey.queue) &&
		!b.broker.DiedHere(tx, a.journey.vhost, a.journey.queue, &a.message):
		b.parked.CountUnrouted() // whoever asked has gone, and cannot come back under that name
	case obstacle != "":
		return b.parkIfRoom(tx, parcel, obstacle, a.message)
	case outcome == broker.Unrouted:
		b.keepUnrouted(tx, parcel)
	case outcome == broker.Placed && a.journey.queue != "":
		if p := b.pool(resource{a.journey.vhost, a.journey.queue}); p != nil && p.Lane == parcel.Lane {
			p.owed[parcel.Origin] = true
		}
	}
	return outcome != broker.MustWait
}

// entry is an arrival that has been routed, and not yet placed.
type entry struct {
	*broker.Plan
	served   bool     // an earlier copy entered a queue here
	homeless []string // queues whose home is here, and that are gone
}

// enter routes the decoded arrival, and changes nothing. An obstacle is a reason to park it.
func (b *Bridge) enter(tx *store.Tx, parcel federation.Parcel) (e entry, obstacle string) {
	j, message := &b.arrival.journey, b.arrival.message
	message.Returns = j.returns
	r, err := b.broker.Route(tx, j.vhost, message, parcel.Born)
	if err != nil {
		return e, err.Error()
	}
	r.Revision = j.revision
	b.merger.begin(r, j)
	first := true // no earlier copy has been here
	for _, at := range j.past {
		if at.site == b.site {
			// With an id, the copyLog knows where bindings really led that copy. They may have changed since.
			if first = false; j.id != 0 {
				r.EnterAlone(at.name)
			} else {
				r.Enter(at.name)
			}
		}
	}
	e.Plan, e.served = r, r.Forget()
	b.current, b.arrival.routing = j, r
	switch {
	case j.queue != "":
		if !r.EnterQueue(j.queue) {
			return e, fmt.Sprintf("there is no queue %q", j.queue)
		}
	case len(j.entries) == 0:
		if !r.Enter(message.Exchange) {
			return e, fmt.Sprintf("there is no exchange %q", message.Exchange)
		}
	default:
		found := false
		for _, at := range j.entries {
			found = at.site == b.site && r.Enter(at.name) || found
		}
		if !found {
			return e, "its exchanges no longer exist at " + b.site
		}
	}
	// Every other site keeps the message out of a queue whose home is here, so it enters even if the binding has gone.
	for _, home := range j.homes {
		if first && home.site == b.site && !r.EnterQueue(home.name) {
			e.homeless = append(e.homeless, home.name)
		}
	}
	return e, ""
}

func noBinding(exchange string) string {
	return fmt.Sprintf("no binding of exchange %q matches", exchange)
}

// place puts the decoded arrival where it belongs. An obstacle is a reason to park it.
func (b *Bridge) place(tx *store.Tx, parcel federation.Parcel) (outcome broker.Outcome, obstacle string) {
	defer func() { b.current = nil }()
	e, obstacle := b.enter(tx, parcel)
	if obstacle != "" {
		return broker.Unrouted, obstacle
	}
	j, message, homeless := &b.arrival.journey, b.arrival.message, e.homeless
	if len(homeless) > 0 && !b.parked.HasRoom(tx, j.vhost) {
		return broker.MustWait, ""
	}
	b.rechecks.noteArrival(tx, e.Plan)
	outcome = b.merger.finish(tx, e.Plan, b.broker.Commit(tx, e.Plan))
	switch {
	case outcome == broker.MustWait:
		return outcome, ""
	case outcome == broker.Rejected:
		return outcome, "it is too large for the number of rules that lead on from " + b.site
	case outcome == broker.Unrouted && j.moved && !b.view(b.site).dropsUnrouted(e.Plan):
		return outcome, noBinding(message.Exchange)
	case e.served || len(homeless) > 0:
		outcome = broker.Placed
	}
	for _, queue := range homeless {
		message.Journey = j.asWork(queue).append(nil)
		b.park(tx, parcel, fmt.Sprintf("there is no queue %q", queue), message)
	}
	return outcome, ""
}

// isWork reports whether release would keep a message.
func (b *Bridge) isWork(parcel federation.Parcel) bool {
	a := &b.arrival
	return a.decode(parcel.Origin, parcel.Payload) == nil &&
		(a.journey.moved || slices.ContainsFunc(a.journey.homes, func(home stop) bool { return home.site == parcel.To }))
}

// release takes back a message whose destination was retired. Work goes to another
// site or is parked. A federated copy was for that site alone, and is only counted.
func (b *Bridge) release(tx *store.Tx, parcel federation.Parcel) (kept bool) {
	a := &b.arrival
	if a.decode(parcel.Origin, parcel.Payload) != nil || parcel.Lane == federation.SignalLane {
		return false
	}
	// It may have reached the retired site before that was lost.
	a.message.Seen = a.message.Seen || parcel.To != federation.Anywhere
	if kept = a.journey.moved; kept {
		b.reassign(tx, parcel, &a.journey, a.message)
	}
	for _, home := range a.journey.homes {
		if home.site == parcel.To {
			work := a.journey.asWork(home.name)
			message := a.message
			message.Journey = work.append(nil)
			b.reassign(tx, parcel, work, message)
			kept = true
		}
	}
	return kept
}

func (b *Bridge) reassign(tx *store.Tx, parcel federation.Parcel, j *journey, message message.Message) {
	if b.shovelAgain(tx, parcel.Lane, message, parcel.Born) {
		return
	}
	if site, _ := b.nearest(tx, b.heirs(j, parcel.Lane)); site != "" {
		b.send(tx, parcel.Lane, []string{site}, message, parcel.Born)
		return
	}
	b.park(tx, parcel, "its destination or its rule left the topology", message)
}

// heirs lists the sites that may have the work which was on its way to a retired site's queue.
func (b *Bridge) heirs(j *journey, lane string) (sites []string) {
	switch laneKind(lane) {
	case replyLane:
		return nil
	case subscriptionLane:
		return []string{b.site}
	}
	queue := resource{j.vhost, j.queue}
	for _, shared := range b.part.SharedQueues {
		if (resource{shared.Vhost, shared.Name}) == queue {
			sites = append(sites, shared.Sites...)
		}
	}
	if len(sites) > 0 || slices.Contains(j.shovels, stop{b.site, lane}) {
		return sites
	}
	// The queue was shared between the retired site and one other.
	if b.view(b.site).queues[queue] {
		return []string{b.site}
	}
	for _, site := range b.topology.Sites() {
		if b.view(site.Name).queues[queue] {
			sites = append(sites, site.Name)
		}
	}
	if len(sites) > 1 {
		return nil // nothing says which of them it was
	}
	return sites
}
