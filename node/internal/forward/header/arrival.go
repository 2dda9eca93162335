package header

import (
	"bytes"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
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
	Plan    *broker.Plan // once it has been routed
	Resumed bool         // it was parked at a dead end, and goes on by today's rules to the sites that have not had it
}

// Decode reads the payload of a delivery. The arrival borrows the payload until Forget.
func (a *Arrival) Decode(delivery federation.Delivery) error {
	a.Delivery = delivery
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
		a.Header, a.encoded = decoded, append(a.encoded[:0], notes...)
	}
	return err
}

// Forget lets go of the payload, which may be large.
func (a *Arrival) Forget() {
	a.Payload = nil
	a.Message = message.Message{Exchange: a.Message.Exchange, Key: a.Message.Key}
}

// ArrivalOf gives the arrival that a plan is for, or nil if the message did not come by a lane.
func ArrivalOf(plan *broker.Plan) *Arrival {
	a, _ := plan.Arrival.(*Arrival)
	return a
}

// Of gives the routing header of a plan's message, or nil if that did not come by a lane.
func Of(plan *broker.Plan) *Header {
	if a := ArrivalOf(plan); a != nil {
		return &a.Header
	}
	return nil
}
