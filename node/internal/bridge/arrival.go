package bridge

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// maxPathBytes bounds the path of work that moves many times. Its origin and its latest move are kept.
const maxPathBytes = 1024

// arrival is the message that is coming off a lane. It is reused, so that a run of like messages allocates nothing.
type arrival struct {
	origin  string
	message broker.Message
	journey journey
	encoded []byte // what journey was decoded from
	path    []byte
}

func (a *arrival) decode(origin string, payload []byte) error {
	a.origin = origin
	if err := a.message.Decode(payload); err != nil {
		return err
	}
	if a.journey.vhost != "" && bytes.Equal(a.encoded, a.message.Journey) {
		return nil
	}
	decoded, err := decodeJourney(a.message.Journey)
	if err == nil {
		a.journey, a.encoded = decoded, append(a.encoded[:0], a.message.Journey...)
	}
	return err
}

func (b *Bridge) deliver(tx *store.Tx, parcel federation.Parcel) bool {
	a := &b.arrival
	if err := a.decode(parcel.Origin, parcel.Payload); err != nil {
		return b.parkUnreadable(tx, parcel, err)
	}
	if parcel.Lane == federation.SignalLane {
		b.hear(tx, parcel.Origin, &a.message)
		return true
	}
	if parcel.Origin != b.site {
		switch earlier := a.message.Path; {
		case len(earlier) == 0:
			a.path = broker.AppendNames(a.path[:0], parcel.Origin)
		case len(earlier) > maxPathBytes:
			a.path = broker.AppendNames(a.path[:0], cmp.Or(append(broker.Names(earlier), parcel.Origin)...), parcel.Origin)
		default:
			a.path = append(a.path[:0], earlier...)
		}
		a.path = broker.AppendNames(broker.AppendNames(a.path, parcel.Via...), b.site)
		a.message.Path = a.path
	}
	outcome, obstacle := b.place(tx, parcel.Born)
	switch {
	case obstacle != "":
		return b.parkIfRoom(tx, parcel, obstacle, a.message)
	case outcome == broker.Unrouted:
		b.unrouted++
	case outcome == broker.Placed && a.journey.queue != "":
		if p := b.pool(resource{a.journey.vhost, a.journey.queue}); p != nil && p.Lane == parcel.Lane {
			p.owed[parcel.Origin] = true
		}
	}
	return outcome != broker.MustWait
}

// place routes the decoded arrival. An obstacle is a reason to park it.
func (b *Bridge) place(tx *store.Tx, born time.Duration) (outcome broker.Outcome, obstacle string) {
	j, message := &b.arrival.journey, b.arrival.message
	r, err := b.broker.StartArrival(tx, j.vhost, message, born)
	if err != nil {
		return broker.Unrouted, err.Error()
	}
	for _, at := range j.past {
		if at.site == b.site {
			r.Enter(at.name)
		}
	}
	r.Forget()
	switch {
	case j.queue != "":
		if !r.EnterQueue(j.queue) {
			return broker.Unrouted, fmt.Sprintf("there is no queue %q", j.queue)
		}
	case len(j.entries) == 0:
		if !r.Enter(message.Exchange) {
			return broker.Unrouted, fmt.Sprintf("there is no exchange %q", message.Exchange)
		}
	default:
		found := false
		for _, at := range j.entries {
			found = at.site == b.site && r.Enter(at.name) || found
		}
		if !found {
			return broker.Unrouted, "its exchanges no longer exist here"
		}
	}
	b.current = j
	outcome = r.Place(tx)
	b.current = nil
	if outcome == broker.Unrouted && j.moved {
		return outcome, fmt.Sprintf("no binding of exchange %q matches", message.Exchange)
	}
	return outcome, ""
}

// release takes back a message whose destination was retired. Work goes to another
// site or is parked. A federated copy was for that site alone, and is only counted.
func (b *Bridge) release(tx *store.Tx, parcel federation.Parcel) {
	a := &b.arrival
	if a.decode(parcel.Origin, parcel.Payload) != nil || parcel.Lane == federation.SignalLane {
		return
	}
	// It may have reached the retired site before that was lost.
	a.message.Seen = a.message.Seen || parcel.To != federation.Anywhere
	if a.journey.moved {
		b.reassign(tx, parcel, a.journey, a.message)
	}
	for _, home := range a.journey.homes {
		if home.site == parcel.To {
			work := journey{vhost: a.journey.vhost, queue: home.name, moved: true, shovels: a.journey.shovels}
			message := a.message
			message.Journey = work.append(nil)
			b.reassign(tx, parcel, work, message)
		}
	}
}

func (b *Bridge) reassign(tx *store.Tx, parcel federation.Parcel, j journey, message broker.Message) {
	if b.shovelAgain(tx, parcel.Lane, message, parcel.Born) {
		return
	}
	var sites []string
	for _, shared := range b.part.SharedQueues {
		if shared.Vhost == j.vhost && shared.Name == j.queue {
			sites = append(sites, shared.Sites...)
		}
	}
	if len(sites) == 0 && slices.ContainsFunc(b.part.Queues, func(q topology.Queue) bool {
		return q.Vhost == j.vhost && q.Name == j.queue
	}) && !slices.Contains(j.shovels, stop{b.site, parcel.Lane}) {
		sites = []string{b.site} // the queue was shared with the retired site alone
	}
	if site, _ := b.nearest(tx, sites); site != "" {
		b.send(tx, parcel.Lane, []string{site}, message, parcel.Born)
		return
	}
	b.park(tx, parcel, "its destination or its rule left the topology", message)
}
