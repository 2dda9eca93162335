package vhosts

import (
	"fmt"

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
func (set *Set) Parking() *parking.Store { return set.parking }

func (r *Plan) unroutedRule() UnroutedRule {
	if forwarder := r.Host.set.forwarder; forwarder != nil {
		return forwarder.UnroutedRule(r)
	}
	return Undeclared
}

// keepUnrouted applies the topology's rule to a client's message that went nowhere, and reports whether it parked it.
func (r *Plan) keepUnrouted(tx *store.Tx) bool {
	set, rule := r.Host.set, r.unroutedRule()
	switch rule {
	case ParkUnrouted:
		r.Park(tx, parking.Label{Reason: NoRoute(r.Message.Exchange), Origin: set.site, Local: true})
	case DropUnrouted:
		set.parking.CountUnrouted()
	}
	return rule == ParkUnrouted
}

// Park keeps a message that has gone nowhere in its vhost's unrouted space. It never waits.
func (r *Plan) Park(tx *store.Tx, label parking.Label) {
	set := r.Host.set
	r.MustSync, r.Lasting, r.Parked = r.Message.Persistent && r.asksForSync(), true, true
	label.Vhost, set.header = r.Host.Name, r.Message.AppendHeader(set.header[:0])
	set.parking.ParkUnrouted(tx, label, r.Born, set.header, r.Message.Body, r.Host.Quota.UnroutedSpace(tx, parking.MaxUnroutedBytes))
	r.Host.spendDisk(r)
}
