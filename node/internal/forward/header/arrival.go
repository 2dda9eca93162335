package header

import (
	"bytes"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/vhosts"
)

// MaxPathBytes bounds the path of work that moves many times. Its origin and its latest move are kept.
const MaxPathBytes = 1024

// Arrival is the message that is coming off a lane. It is reused, so that a run of like messages allocates nothing.
type Arrival struct {
	federation.Delivery
	Message message.Message
	Header  Header
	encoded []byte // the bytes that Header was decoded from, without its id
	Path    []byte
	Resumed bool // it was parked at a dead end, and goes on by today's rules to the sites that have not had it

	// These are set by routing it.
	Plan     vhosts.Plan
	Served   bool     // an earlier copy entered a queue here
	Homeless []string // queues whose home is here, and that are gone
	// AdmittedBy is set if the guard has passed it, and it has been routed, before the lock was taken.
	AdmittedBy *graph.Graph
}

// DecodeAfter is Decode for one of a run of arrivals, each of which may share the strings of the one before.
func (a *Arrival) DecodeAfter(before *Arrival, delivery federation.Delivery) error {
	a.Message.Exchange, a.Message.Key = before.Message.Exchange, before.Message.Key
	if a.Header.Vhost == "" || !bytes.Equal(a.encoded, before.encoded) {
		a.Header, a.encoded = before.Header, before.encoded
	}
	return a.Decode(delivery)
}

// Decode reads the payload of a delivery. The arrival borrows the payload until Forget.
func (a *Arrival) Decode(delivery federation.Delivery) error {
	a.Delivery, a.AdmittedBy = delivery, nil
	if err := a.Message.Decode(delivery.Payload); err != nil {
		return err
	}
	id, notes := cutID(a.Message.RoutingHeader)
	if a.Header.Vhost != "" && bytes.Equal(a.encoded, notes) {
		a.Header.ID = id
		return nil
	}
	decoded, err := Decode(a.Message.RoutingHeader)
	if err == nil {
		a.Header, a.encoded = decoded, bytes.Clone(notes)
	}
	return err
}

// Forget lets go of the payload, which may be large.
func (a *Arrival) Forget() {
	if a.Payload == nil {
		return
	}
	a.Payload, a.Plan.Parsed = nil, message.Parsed{}
	a.Message = message.Message{Exchange: a.Message.Exchange, Key: a.Message.Key}
}

// ArrivalOf gives the arrival that a plan is for, or nil if the message did not come by a lane.
func ArrivalOf(plan *vhosts.Plan) *Arrival {
	a, _ := plan.Arrival.(*Arrival)
	return a
}

// Of gives the routing header of a plan's message, or nil if that did not come by a lane.
func Of(plan *vhosts.Plan) *Header {
	if a := ArrivalOf(plan); a != nil {
		return &a.Header
	}
	return nil
}
