package broker

import (
	"fmt"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/parking"
	"github.com/ferrymq/ferry/store"
)

// UnroutedRule is what the topology says of a message that reached no queue and no site.
type UnroutedRule int

// The rules.
const (
	Undeclared   UnroutedRule = iota // it met only standard exchanges and clients' own
	ParkUnrouted                     // the default of an exchange that the topology declares
	DropUnrouted                     // the operator has said that this is intended
	NoDemand                         // a demand rule would have carried it, and no site asks for it
)

// NoRoute is the reason for parking a message that an exchange could not route.
func NoRoute(exchange string) string {
	return fmt.Sprintf("no binding or rule takes it from exchange %q", exchange)
}

// Parking is where the site keeps the messages that it cannot place.
func (b *Broker) Parking() *parking.Store { return b.parking }

func (r *Plan) unroutedRule() UnroutedRule {
	if forwarder := r.vhost.broker.forwarder; forwarder != nil {
		return forwarder.UnroutedRule(r)
	}
	return Undeclared
}

// keepUnrouted applies the topology's rule to a client's message that went nowhere, and reports whether it parked it.
func (r *Plan) keepUnrouted(tx *store.Tx) bool {
	b, rule := r.vhost.broker, r.unroutedRule()
	switch rule {
	case ParkUnrouted:
		r.Park(tx, parking.Label{Reason: NoRoute(r.Message.Exchange), Origin: b.site, Local: true})
	case DropUnrouted:
		b.parking.CountUnrouted()
	}
	return rule == ParkUnrouted
}

// Park keeps a message that has gone nowhere in its vhost's unrouted space. It never waits.
func (r *Plan) Park(tx *store.Tx, label parking.Label) {
	b := r.vhost.broker
	r.mustSync, r.lasting, r.parked = r.Message.Persistent && r.asksForSync(), true, true
	label.Vhost, b.header = r.vhost.name, r.Message.AppendHeader(b.header[:0])
	b.parking.ParkUnrouted(tx, label, r.Born, b.header, r.Message.Body, r.vhost.quota.UnroutedSpace(tx, parking.MaxUnroutedBytes))
	r.vhost.spendDisk(r)
}

// ReplayParked routes a message that was parked here as if it had just been published, and reports whether it was placed.
func (b *Broker) ReplayParked(tx *store.Tx, parked *parking.Message) bool {
	var message message.Message
	host := b.vhosts[parked.Vhost]
	if host == nil || message.Decode(parked.Payload) != nil {
		return false
	}
	// The fix may have been to give the queue another dead-letter exchange or key.
	if queue := host.queues[parked.DiedIn]; queue != nil && queue.Spec.DeadLetter != nil {
		message.Key = parked.OwnKey
		queue.DeadLetterRule().Readdress(&message)
	}
	message.RoutingHeader = nil
	r, err := b.Route(tx, parked.Vhost, message, parked.Born)
	return err == nil && r.Enter(message.Exchange) && b.Commit(tx, r) == Placed
}
