package broker

import (
	"cmp"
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
	// It may set the message's Journey and Copies, and take out queues that another site will feed.
	Plan(tx *store.Tx, routing *Routing) Outcome
	// LeadsOn reports whether a rule takes the message on from an exchange, which then needs no alternate.
	LeadsOn(routing *Routing, exchange string) bool
	// UnroutedRule says what becomes of a message that has reached no queue and no site.
	UnroutedRule(routing *Routing) UnroutedRule
	// Send carries out the latest plan, which said Placed.
	Send(tx *store.Tx, routing *Routing)
	// BindingsChanged says that messages may now be routed differently.
	BindingsChanged(tx *store.Tx)
	// QueueChanged says that a watched queue's messages or consumers have changed, or that any queue was made.
	QueueChanged(tx *store.Tx)
	// QueueHasRoom says that a queue which made an arrival wait has room again.
	QueueHasRoom(tx *store.Tx)
}

// SetOutlet connects the broker to the other sites.
func (b *Broker) SetOutlet(_ *store.Tx, outlet Outlet) { b.outlet = outlet }

// SetJournal shows a function each message that is accepted, even if nothing wants it. A confirm covers
// the message if the function reports that it has kept it. Nil ends that.
func (b *Broker) SetJournal(_ *store.Tx, keep func(*store.Tx, *Routing) bool) { b.journal = keep }

// Source is where a message enters routing, which decides what a limit may do to it.
type Source int

// The sources.
const (
	FromClient     Source = iota // may wait or be rejected
	FromSite                     // already confirmed, so it may only wait
	FromDeadLetter               // already out of its queue, so it goes over a queue's or a backlog's limit
	FromCommit                   // its transaction was judged as a whole, so it goes over them too
)

// Forced reports whether a message from this source must be placed whatever the limits.
func (s Source) Forced() bool { return s == FromDeadLetter || s == FromCommit }

// Routing is one message on its way through this site's exchanges. There is
// one per broker, so each is finished before the next starts.
type Routing struct {
	Tx        *store.Tx
	Message   Message
	Source    Source
	Born      time.Duration // on the store's age clock
	Exchanges []string      // reached so far
	Queues    []*Queue      // reached so far

	ReplySite string   // the site that it answers, if it was published to a reply address
	HomeQueue string   // with ReplySite, the queue there that a dead letter returns to
	Copies    int      // at most how many times the outlet's plan would write it; 0 if it stays here
	Revision  Revision // set if the message is to be retained

	vhost     *vhost
	mandatory bool // it goes back to its publisher if nothing wants it
	mustSync  bool
	lasting   bool // some copy of it will outlast a restart
	replaces  bool // its transaction acknowledges at least as much as it publishes
	resent    bool // some queue, or every one, has had it before
	parked    bool
	examined  int // bindings
	instructions

	properties props.Properties
	decoded    bool
	stored     store.Body
	written    bool
}

func (b *Broker) startRouting(tx *store.Tx, host *vhost, message Message, born time.Duration) *Routing {
	b.routingPass++
	r := &b.routing
	r.Tx, r.Message, r.Source, r.Born, r.vhost = tx, message, FromClient, born, host
	r.Exchanges, r.Queues, r.replaces = r.Exchanges[:0], r.Queues[:0], false
	r.ReplySite, r.instructions, r.mustSync, r.decoded, r.written = "", instructions{}, false, false, false
	r.HomeQueue, r.parked, r.mandatory = "", false, false
	r.Copies, r.Revision, r.lasting, r.resent, r.examined = 0, Revision{}, false, false, 0
	return r
}

// StartArrival begins routing a message from a lane. The caller says where it
// enters, then calls Place.
func (b *Broker) StartArrival(tx *store.Tx, vhostName string, message Message, born time.Duration) (*Routing, error) {
	host := b.vhosts[vhostName]
	if host == nil {
		return nil, errorf(NotFound, "no vhost '%s'", vhostName)
	}
	routing := b.startRouting(tx, host, message, born)
	routing.Source = FromSite
	return routing, routing.readProperties()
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
	if queue == nil || queue.mailbox != nil { // a mailbox takes only what its client has asked for
		return false
	}
	r.reach(queue)
	return true
}

// Enter routes the message through an exchange and those bound to it, and reports whether it exists.
func (r *Routing) Enter(name string) bool {
	if name == "" {
		r.EnterQueue(r.Message.Key)
		for _, key := range r.moreKeys {
			r.EnterQueue(key)
		}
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
		r.delaying, r.dedupe = r.delaying || current.spec.Delayed, r.dedupe || current.spec.Dedupe
		matched := false
		for i := -1; i < len(r.moreKeys); i++ {
			key := r.Message.Key
			if i >= 0 {
				key = r.moreKeys[i]
			}
			candidates := current.index.Match(key, r)
			r.examined += len(candidates)
			for _, found := range candidates {
				if !found.spec.Accepts(current.spec.Type, r) {
					continue
				}
				if matched = true; found.queue != nil {
					r.reach(found.queue)
				} else {
					pending = append(pending, found.exchange)
				}
			}
		}
		if alternate := current.spec.Alternate; !matched && alternate != "" && r.vhost.exchanges[alternate] != nil {
			if outlet := r.vhost.broker.outlet; outlet == nil || !outlet.LeadsOn(r, current.spec.Name) {
				pending = append(pending, r.vhost.exchanges[alternate])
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

// judge says what place would do, and whether the message would go on to other sites.
func (b *Broker) judge(tx *store.Tx, r *Routing) (outcome Outcome, onward bool) {
	if r.vhost.lacksDisk(tx, r) {
		return MustWait, false
	}
	// One copy must fit even if the message is refused, since a queue may dead-letter it.
	if verdict := b.judgeRoom(tx, r); verdict != Placed {
		return verdict, false
	}
	retained := r.Revision.Number != 0
	if retained && r.Source == FromClient && !r.vhost.openShelf(tx).fits(&r.Message) {
		return Rejected, false
	}
	reached := len(r.Queues) > 0 || retained
	if b.outlet != nil {
		if outcome = b.outlet.Plan(tx, r); outcome == MustWait || outcome == Rejected {
			return outcome, false
		}
	}
	if onward = outcome == Placed; onward {
		if verdict := b.judgeRoom(tx, r); verdict != Placed {
			return verdict, false
		}
	}
	for _, queue := range r.Queues {
		if verdict := queue.admit(r); verdict != Placed {
			return verdict, false
		}
	}
	if reached || r.resent || len(r.Queues) > 0 {
		outcome = Placed
	}
	return outcome, onward
}

// place is all or nothing, so a publisher that is refused can send the message again without doubling it.
func (b *Broker) place(tx *store.Tx, r *Routing) Outcome {
	outcome, onward := b.judge(tx, r)
	if outcome == Placed && r.Revision.Number != 0 {
		r.retain(tx)
	}
	for _, queue := range r.Queues {
		if outcome == Placed {
			queue.enqueue(tx, r)
		} else if outcome == Rejected && queue.admit(r) == Rejected {
			queue.turnAway(r, &queue.counts.refused)
		}
	}
	if outcome == Placed {
		r.vhost.spendDisk(r)
	}
	if onward {
		r.mustSync = r.mustSync || cmp.Or(r.durability, b.durability) == Sync
		r.lasting = true
		b.outlet.Send(tx, r)
	}
	dropped := outcome == Unrouted && !r.mandatory && r.Source != FromSite
	if b.journal != nil && (outcome == Placed || dropped) && b.journal(tx, r) && dropped {
		r.mustSync = r.Message.Persistent && cmp.Or(r.durability, b.durability) == Sync
	}
	return outcome
}
