package broker

import (
	"time"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
)

// Outcome is what became of a message.
type Outcome int

// The outcomes.
const (
	Unrouted Outcome = iota // nothing wants it
	Placed                  // it is in a queue, or on its way to another site
	Rejected                // a limit turned it away
	MustWait                // nothing was done; offer it again when there is room
)

// Outlet carries messages on from exchanges to other sites. Its methods run inside a transaction.
type Outlet interface {
	// Plan decides where else a routed message goes, and changes nothing that lasts unless it rejects.
	// It may set the message's Journey, and take out queues that another site will feed.
	Plan(tx *store.Tx, routing *Routing) Outcome
	// Send carries out the latest plan, which said Placed.
	Send(tx *store.Tx, routing *Routing)
	// BindingsChanged says that messages may now be routed differently.
	BindingsChanged(tx *store.Tx)
	// QueueChanged says that a watched queue's messages or consumers have changed, or that any queue was made.
	QueueChanged(tx *store.Tx)
	// QueueHasRoom says that a queue which made an arrival wait has room again.
	QueueHasRoom(tx *store.Tx)
	// Finish ends a transaction.
	Finish(tx *store.Tx)
}

// SetOutlet connects the broker to the other sites.
func (b *Broker) SetOutlet(_ *store.Tx, outlet Outlet) { b.outlet = outlet }

// Source is where a message enters routing, which decides what a limit may do to it.
type Source int

// The sources.
const (
	FromClient     Source = iota // may wait or be rejected
	FromSite                     // already confirmed, so it may only wait
	FromDeadLetter               // already out of its queue, so it goes over a queue's or a backlog's limit
)

// Routing is one message on its way through this site's exchanges. There is
// one per broker, so each is finished before the next starts.
type Routing struct {
	Message   Message
	Source    Source
	Born      time.Duration // on the store's age clock
	Exchanges []string      // reached so far
	Queues    []*Queue      // reached so far

	vhost     *vhost
	expires   bool
	expiresAt time.Duration
	mustSync  bool

	properties props.Properties
	decoded    bool
	stored     store.Body
	written    bool
}

func (b *Broker) startRouting(host *vhost, message Message, born time.Duration) *Routing {
	b.routingPass++
	r := &b.routing
	r.Message, r.Source, r.Born, r.vhost = message, FromClient, born, host
	r.Exchanges, r.Queues = r.Exchanges[:0], r.Queues[:0]
	r.expires, r.mustSync, r.decoded, r.written = false, false, false, false
	return r
}

// StartArrival begins routing a message from a lane. The caller says where it
// enters, then calls Place.
func (b *Broker) StartArrival(_ *store.Tx, vhostName string, message Message, born time.Duration) (*Routing, error) {
	host := b.vhosts[vhostName]
	if host == nil {
		return nil, errorf(NotFound, "no vhost '%s'", vhostName)
	}
	routing := b.startRouting(host, message, born)
	routing.Source = FromSite
	return routing, routing.readExpiration()
}

// Vhost names the vhost that the message is in.
func (r *Routing) Vhost() string { return r.vhost.name }

// Field gives selectors a header or property of the message.
func (r *Routing) Field(name string) any { return r.Properties().Field(name) }

// Properties decodes the message's properties, once.
func (r *Routing) Properties() *props.Properties {
	if !r.decoded {
		r.properties, _ = props.Decode(r.Message.Properties) // checked when routing began
		r.decoded = true
	}
	return &r.properties
}

// EnterQueue routes the message straight to a queue, and reports whether that exists.
func (r *Routing) EnterQueue(name string) bool {
	queue := r.vhost.queues[name]
	if queue != nil {
		r.reach(queue)
	}
	return queue != nil
}

// Enter routes the message through an exchange and those bound to it, and reports whether it exists.
func (r *Routing) Enter(name string) bool {
	if name == "" {
		r.EnterQueue(r.Message.Key)
		return true
	}
	first := r.vhost.exchanges[name]
	if first == nil {
		return false
	}
	pass := r.vhost.broker.routingPass
	var buffer [4]*exchange
	for pending := append(buffer[:0], first); len(pending) > 0; pending = pending[1:] {
		current := pending[0]
		if current.routingPass == pass {
			continue
		}
		current.routingPass = pass
		r.Exchanges = append(r.Exchanges, current.spec.Name)
		for _, found := range current.index.Match(r.Message.Key) {
			switch {
			case !found.spec.Accepts(current.spec.Type, r):
			case found.queue != nil:
				r.reach(found.queue)
			default:
				pending = append(pending, found.exchange)
			}
		}
	}
	return true
}

// Forget drops what the message has reached so far, and keeps it from reaching those again. It reports whether any was a queue.
func (r *Routing) Forget() (hadQueue bool) {
	hadQueue = len(r.Queues) > 0
	r.Exchanges, r.Queues = r.Exchanges[:0], r.Queues[:0]
	return hadQueue
}

func (r *Routing) reach(queue *Queue) {
	if pass := r.vhost.broker.routingPass; queue.routingPass != pass {
		queue.routingPass = pass
		r.Queues = append(r.Queues, queue)
	}
}

// Stored writes the message into the transaction, once however often it is called.
func (r *Routing) Stored(tx *store.Tx) store.Body {
	if !r.written {
		b := r.vhost.broker
		b.header = r.Message.AppendHeader(b.header[:0])
		r.stored, r.written = tx.Write(b.header, r.Message.Body), true
	}
	return r.stored
}

// Place puts an arrival into the queues that it reached, and passes it on where rules say so.
func (r *Routing) Place(tx *store.Tx) Outcome { return r.vhost.broker.place(tx, r) }

// place is all or nothing, so a publisher that is refused can send the message again without doubling it.
func (b *Broker) place(tx *store.Tx, r *Routing) Outcome {
	reached := len(r.Queues) > 0
	onward := Unrouted
	if b.outlet != nil {
		if onward = b.outlet.Plan(tx, r); onward == MustWait || onward == Rejected {
			return onward
		}
	}
	for _, queue := range r.Queues {
		if outcome := queue.admit(r); outcome != Placed {
			return outcome
		}
	}
	for _, queue := range r.Queues {
		queue.enqueue(tx, r)
	}
	if onward == Placed {
		r.mustSync = true
		b.outlet.Send(tx, r)
	}
	if reached || len(r.Queues) > 0 {
		return Placed
	}
	return onward
}
