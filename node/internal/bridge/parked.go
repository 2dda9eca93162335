package bridge

import (
	"slices"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/parking"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

func labelOf(parcel federation.Parcel, vhost, reason string) parking.Label {
	return parking.Label{Reason: reason, Origin: parcel.Origin, Lane: parcel.Lane, Vhost: vhost}
}

func (b *Bridge) parkIfRoom(tx *store.Tx, parcel federation.Parcel, reason string, message message.Message) bool {
	if !b.parked.HasRoom(tx, vhostOf(&message)) {
		return false
	}
	b.park(tx, parcel, reason, message)
	return true
}

func (b *Bridge) park(tx *store.Tx, parcel federation.Parcel, reason string, message message.Message) (id uint64) {
	return b.parked.Park(tx, labelOf(parcel, vhostOf(&message), reason), parcel.Born, message.AppendHeader(nil), message.Body)
}

// parkUnreadable keeps a message as it came, since a later release may be able to read it.
func (b *Bridge) parkUnreadable(tx *store.Tx, parcel federation.Parcel, cause error) bool {
	if !b.parked.HasRoom(tx, broker.DefaultVhost) {
		return false
	}
	b.parked.Park(tx, labelOf(parcel, broker.DefaultVhost, cause.Error()), parcel.Born, nil, parcel.Payload)
	return true
}

// ParkedTarget says where a parked message was going.
func ParkedTarget(p *parking.Message) parking.Target {
	var a arrival
	if a.decode(p.Origin, p.Payload) != nil {
		return parking.Target{BodyBytes: len(p.Payload)}
	}
	target := parking.Target{Vhost: a.journey.vhost, Queue: a.journey.queue, Exchange: a.message.Exchange, Key: a.message.Key, BodyBytes: len(a.message.Body)}
	if p.Local { // its journey, if any, is over
		if target.Vhost, target.Queue = p.Vhost, ""; target.Exchange == "" {
			target.Queue = target.Key
		}
	}
	return target
}

// ParkingChanged offers again whatever waited for room among the parked messages.
func (b *Bridge) ParkingChanged(tx *store.Tx) {
	b.lanes.Retry(tx)
	b.rouse()
}

// Replay tries again to place a message that was parked on its way from or to a lane.
func (b *Bridge) Replay(tx *store.Tx, p *parking.Message) bool {
	a := &b.arrival
	if a.decode(p.Origin, p.Payload) != nil || !b.broker.MayMove(tx, len(p.Payload)) {
		return false
	}
	// What this site's own shovel set aside goes back to that shovel, and not to a local queue of its target's name.
	if p.Origin == b.site && slices.Contains(a.journey.shovels, stop{b.site, p.Lane}) {
		at := slices.IndexFunc(b.part.Shovels, func(s topology.Shovel) bool { return s.Lane == p.Lane })
		if at >= 0 && !slices.Equal(b.part.Shovels[at].ToSites, []string{b.site}) {
			return b.shovelAgain(tx, p.Lane, a.message, p.Born)
		}
	}
	a.resumed = p.DeadEnd
	defer func() { a.resumed = false }()
	outcome, obstacle := b.place(tx, federation.Parcel{Origin: p.Origin, Lane: p.Lane, Born: p.Born})
	return obstacle == "" && outcome == broker.Placed
}
