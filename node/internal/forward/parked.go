package forward

import (
	"slices"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/forward/local"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/parking"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// parkUnreadable keeps a message as it came, since a later release may be able to read it.
func (f *Forwarder) parkUnreadable(tx *store.Tx, delivery federation.Delivery, cause error) bool {
	if !f.here.Parked.HasRoom(tx, vhosts.Default) {
		return false
	}
	f.here.Parked.Park(tx, local.LabelOf(delivery, vhosts.Default, cause.Error()), delivery.Born, nil, delivery.Payload)
	return true
}

func deliveryOf(p *parking.Message) federation.Delivery {
	return federation.Delivery{Origin: p.Origin, Lane: p.Lane, Payload: p.Payload, Born: p.Born}
}

// ParkedTarget says where a parked message was going.
func ParkedTarget(p *parking.Message) parking.Target {
	var a header.Arrival
	if a.Decode(deliveryOf(p)) != nil {
		return parking.Target{BodyBytes: len(p.Payload)}
	}
	target := parking.Target{Vhost: a.Header.Vhost, Queue: a.Header.Queue, Exchange: a.Message.Exchange, Key: a.Message.Key, BodyBytes: len(a.Message.Body)}
	if p.Local { // its routing header, if any, is over
		if target.Vhost, target.Queue = p.Vhost, ""; target.Exchange == "" {
			target.Queue = target.Key
		}
	}
	return target
}

// ParkingChanged offers again whatever waited for room among the parked messages.
func (f *Forwarder) ParkingChanged(tx *store.Tx) {
	f.here.Lanes.Retry(tx)
	f.here.Wake()
}

// Replay tries again to place a message that was parked on its way from or to a lane.
func (f *Forwarder) Replay(tx *store.Tx, p *parking.Message) bool {
	a := &f.arrival
	if a.Decode(deliveryOf(p)) != nil || !f.here.Vhosts.MayMove(tx, len(p.Payload)) {
		return false
	}
	// What a program has yet to pass goes back to its shovel. If that is gone, only a source queue can have it again.
	if a.Header.Input && p.Origin == f.here.Name {
		if sent := f.shovels.SendAgain(tx, p.Lane, a.Message, p.Born); sent || a.Header.Queue == "" {
			return sent
		}
	}
	// What this site's own shovel set aside goes back to that shovel, and not to a local queue of its target's name.
	if p.Origin == f.here.Name && slices.Contains(a.Header.Shovels, header.Stop{Site: f.here.Name, Name: p.Lane}) {
		at := slices.IndexFunc(f.here.Graph.Config.Shovels, func(s topology.Shovel) bool { return s.Lane == p.Lane })
		if at >= 0 && !slices.Equal(f.here.Graph.Config.Shovels[at].ToSites, []string{f.here.Name}) {
			return f.shovels.SendAgain(tx, p.Lane, a.Message, p.Born)
		}
	}
	a.Resumed = p.DeadEnd
	defer func() { a.Resumed = false }()
	outcome, obstacle := f.place(tx, a)
	return obstacle == "" && outcome == vhosts.Placed
}

// ParkReturned parks a message that an outside broker gave back, if there is room. Its routing header
// still names the shovel's stand-in, so a replay sends it out again.
func (f *Forwarder) ParkReturned(tx *store.Tx, lane, reason string, msg message.Message) (parked bool) {
	return f.here.ParkIfRoom(tx, federation.Delivery{Origin: f.here.Name, Lane: lane, Born: tx.Now()}, reason, msg)
}

// replayIfAllowed is Replay for a message that the guard could not judge in full when it came.
func (f *Forwarder) replayIfAllowed(tx *store.Tx, p *parking.Message) bool {
	return f.arrival.Decode(deliveryOf(p)) == nil && f.guard.Admits(tx, &f.arrival) && f.Replay(tx, p)
}
