package broker

import (
	"cmp"
	"time"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/retained"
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

// Forwarder carries messages on from exchanges to other sites. Its methods run inside a transaction.
type Forwarder interface {
	// Plan decides where else a routed message goes, and changes nothing that lasts unless it rejects.
	// It may set the message's Journey and Copies, and take out queues that another site will feed.
	Plan(tx *store.Tx, routing *Plan) Outcome
	// LeadsOn reports whether a rule takes the message on from an exchange, which then needs no alternate.
	LeadsOn(routing *Plan, exchange string) bool
	// UnroutedRule says what becomes of a message that has reached no queue and no site.
	UnroutedRule(routing *Plan) UnroutedRule
	// Send carries out the latest plan, which said Placed.
	Send(tx *store.Tx, routing *Plan)
}

// Observer hears of changes that may give the forwarder work. Its functions run inside a transaction, and may be nil.
type Observer struct {
	// BindingsChanged says that messages may now be routed differently.
	BindingsChanged func(tx *store.Tx)
	// QueueChanged says that a watched queue's messages or consumers have changed, or that any queue was made.
	QueueChanged func(tx *store.Tx)
	// QueueHasRoom says that a message from a link which had to wait may now be taken.
	QueueHasRoom func(tx *store.Tx)
}

// Observe sets the broker's one observer.
func (b *Broker) Observe(_ *store.Tx, observer Observer) {
	for _, fn := range []*func(*store.Tx){&observer.BindingsChanged, &observer.QueueChanged, &observer.QueueHasRoom} {
		if *fn == nil {
			*fn = func(*store.Tx) {}
		}
	}
	b.observer = observer
}

// SetForwarder connects the broker to the other sites.
func (b *Broker) SetForwarder(_ *store.Tx, outlet Forwarder) { b.forwarder = outlet }

// SetJournal shows a function each message that is accepted, even if nothing wants it. A confirm covers
// the message if the function reports that it has kept it. Nil ends that.
func (b *Broker) SetJournal(_ *store.Tx, keep func(*store.Tx, *Plan) bool) { b.journal = keep }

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

// Plan is one message on its way through this site's exchanges. There is
// one per broker, so each is finished before the next starts.
type Plan struct {
	Tx *store.Tx
	message.Parsed
	Arrival   any // the forwarder's notes on a message from a link; nil for any other
	Source    Source
	Born      time.Duration // on the store's age clock
	Exchanges []string      // reached so far
	Queues    []*Queue      // reached so far

	ReplySite string            // the site that it answers, if it was published to a reply address
	HomeQueue string            // with ReplySite, the queue there that a dead letter returns to
	Copies    int               // at most how many times the outlet's plan would write it; 0 if it stays here
	Revision  retained.Revision // set if the message is to be retained

	vhost     *vhost
	mandatory bool // it goes back to its publisher if nothing wants it
	mustSync  bool
	lasting   bool // some copy of it will outlast a restart
	replaces  bool // its transaction acknowledges at least as much as it publishes
	resent    bool // some queue, or every one, has had it before
	parked    bool
	examined  int    // bindings
	delaying  bool   // it has reached a delayed exchange
	dedupe    bool   // it has reached an exchange that drops resends
	sender    string // whose dedupe id and producer these are
	stored    store.Body
	written   bool
}

func (b *Broker) newPlan(tx *store.Tx, host *vhost, message message.Message, born time.Duration) *Plan {
	b.routingPass++
	r := &b.plan
	r.Reset(message)
	r.Tx, r.Arrival, r.Source, r.Born, r.vhost = tx, nil, FromClient, born, host
	r.Exchanges, r.Queues, r.replaces = r.Exchanges[:0], r.Queues[:0], false
	r.ReplySite, r.sender, r.mustSync, r.delaying, r.dedupe, r.written = "", "", false, false, false, false
	r.HomeQueue, r.parked, r.mandatory = "", false, false
	r.Copies, r.Revision, r.lasting, r.resent, r.examined = 0, retained.Revision{}, false, false, 0
	return r
}

// Route begins routing a message from a lane. The caller says where it
// enters, then calls Place.
func (b *Broker) Route(tx *store.Tx, vhostName string, message message.Message, born time.Duration) (*Plan, error) {
	host := b.vhosts[vhostName]
	if host == nil {
		return nil, errs.Newf(errs.NotFound, "no vhost '%s'", vhostName)
	}
	routing := b.newPlan(tx, host, message, born)
	routing.Source = FromSite
	return routing, routing.Parse()
}

// Vhost names the vhost that the message is in.
func (r *Plan) Vhost() string { return r.vhost.name }

// EnterQueue routes the message straight to a queue, and reports whether that exists.
func (r *Plan) EnterQueue(name string) bool {
	queue := r.vhost.queues[name]
	if queue == nil || queue.session != nil { // a mailbox takes only what its client has asked for
		return false
	}
	r.reach(queue)
	return true
}

// Enter routes the message through an exchange and those bound to it, and reports whether it exists.
func (r *Plan) Enter(name string) bool {
	if name == "" {
		r.EnterQueue(r.Message.Key)
		for _, key := range r.MoreKeys {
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
		for i := -1; i < len(r.MoreKeys); i++ {
			key := r.Message.Key
			if i >= 0 {
				key = r.MoreKeys[i]
			}
			current.index.Find(key, r, func(found *binding) bool {
				if r.examined++; !found.spec.Accepts(current.spec.Type, r) {
					return false
				}
				if matched = true; found.queue != nil {
					r.reach(found.queue)
				} else {
					pending = append(pending, found.exchange)
				}
				return false
			})
		}
		if alternate := current.spec.Alternate; !matched && alternate != "" && r.vhost.exchanges[alternate] != nil {
			if outlet := r.vhost.broker.forwarder; outlet == nil || !outlet.LeadsOn(r, current.spec.Name) {
				pending = append(pending, r.vhost.exchanges[alternate])
			}
		}
	}
	return true
}

// Forget drops what the message has reached so far, and keeps it from reaching those again. It reports whether any was a queue.
func (r *Plan) Forget() (hadQueue bool) {
	hadQueue = len(r.Queues) > 0
	r.Exchanges, r.Queues = r.Exchanges[:0], r.Queues[:0]
	return hadQueue
}

func (r *Plan) reach(queue *Queue) {
	if pass := r.vhost.broker.routingPass; queue.routingPass != pass {
		queue.routingPass = pass
		r.Queues = append(r.Queues, queue)
	}
}

// Stored writes the message into the transaction, once however often it is called.
func (r *Plan) Stored(tx *store.Tx) store.Body {
	if !r.written {
		b := r.vhost.broker
		b.header = r.Message.AppendHeader(b.header[:0])
		r.stored, r.written = tx.Write(b.header, r.Message.Body), true
	}
	return r.stored
}

// judge says what place would do, and whether the message would go on to other sites.
func (b *Broker) judge(tx *store.Tx, r *Plan) (outcome Outcome, onward bool) {
	if r.vhost.lacksDisk(tx, r) {
		return MustWait, false
	}
	// One copy must fit even if the message is refused, since a queue may dead-letter it.
	if verdict := b.judgeRoom(tx, r); verdict != Placed {
		return verdict, false
	}
	retained := r.Revision.Number != 0
	if retained && r.Source == FromClient && !r.vhost.retained(tx).Fits(&r.Message) {
		return Rejected, false
	}
	reached := len(r.Queues) > 0 || retained
	if b.forwarder != nil {
		if outcome = b.forwarder.Plan(tx, r); outcome == MustWait || outcome == Rejected {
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

// Commit puts a routed message into its queues, and forwards it where rules say so.
// It is all or nothing, so a publisher that is refused can send the message again without doubling it.
func (b *Broker) Commit(tx *store.Tx, r *Plan) Outcome {
	outcome, onward := b.judge(tx, r)
	if outcome == Placed && r.Revision.Number != 0 {
		r.retain(tx)
	}
	for _, queue := range r.Queues {
		if outcome == Placed {
			queue.enqueue(tx, r)
		} else if outcome == Rejected && queue.admit(r) == Rejected {
			queue.CountRefusal()
			queue.turnAway(tx, r)
		}
	}
	if outcome == Placed {
		r.vhost.spendDisk(r)
	}
	if onward {
		r.mustSync = r.mustSync || cmp.Or(r.Durability, b.durability) == message.Sync
		r.lasting = true
		b.forwarder.Send(tx, r)
	}
	dropped := outcome == Unrouted && !r.mandatory && r.Source != FromSite
	if b.journal != nil && (outcome == Placed || dropped) && b.journal(tx, r) && dropped {
		r.mustSync = r.Message.Persistent && cmp.Or(r.Durability, b.durability) == message.Sync
	}
	return outcome
}

func (r *Plan) delay() time.Duration {
	if r.delaying {
		return max(r.OwnDelay, r.ExchangeDelay)
	}
	return r.OwnDelay
}

// Delaying reports whether the message has reached a delayed exchange.
func (r *Plan) Delaying() bool { return r.delaying }

// SetDelaying says that it did so at another site, which passed it on without queueing it.
func (r *Plan) SetDelaying() { r.delaying = true }
