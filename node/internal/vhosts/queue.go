package vhosts

import (
	"cmp"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Queue is a queue, and the part that it plays in its vhost.
type Queue struct {
	*queue.Queue
	Host     *Vhost
	Bindings map[*Binding]struct{} // that lead to it; others only read it
	Owner    *Owner                // of an exclusive queue, or a session's
	Session  Session               // nil unless it is an MQTT session's

	subscription *subscription // nil unless it serves a shared subscription
	draining     []Consumer    // that have asked for their credit to be used up

	declared    bool // by the topology
	deleting    bool // it has begun to lose its bindings and delivery counts
	typePending bool // the topology makes it a stream, or no longer one, and it is still in use
	watched     bool // by the observer
	pushedBack  bool // a message from a link waits for room here
}

// Session has the last word on what enters its queue.
type Session interface {
	// Intercept reports whether it has dealt with a message that was about to enter.
	Intercept(tx *store.Tx, r *Plan) bool
}

// Consumer is the Receiver of every consumer of a Queue.
type Consumer interface {
	// Evict cancels it, since its queue can no longer serve it.
	Evict(tx *store.Tx)
	// QueueDeleted says that it has gone with its queue.
	QueueDeleted()
	// FinishDrain follows each delivery of what the queue can, after a Drain and until it reports true.
	FinishDrain(tx *store.Tx) (done bool)
}

// Drain has the consumer's FinishDrain called.
func (q *Queue) Drain(c Consumer) {
	if !slices.Contains(q.draining, c) {
		q.draining = append(q.draining, c)
	}
}

// queueOwner is a Queue as its messages need it.
type queueOwner struct{ q *Queue }

func (o queueOwner) Watched() bool        { return o.q.watched }
func (o queueOwner) Expired(tx *store.Tx) { o.q.Host.DeleteQueue(tx, o.q) }

func (o queueOwner) Advanced(tx *store.Tx) {
	if o.q.typePending {
		o.q.changeTypeIfIdle(tx)
	}
	if len(o.q.draining) > 0 {
		o.q.draining = slices.DeleteFunc(o.q.draining, func(c Consumer) bool { return c.FinishDrain(tx) })
	}
	o.q.notify(tx)
}

func (o queueOwner) Park(tx *store.Tx, entry store.Entry) bool {
	sharing := o.q.Host.set.sharing
	if o.q.subscription == nil || o.q.Spec.DeadLetter != nil || sharing == nil {
		return false
	}
	sharing.Park(tx, o.q, entry, "it is larger than its subscription's members here take")
	return true
}

func (q *Queue) notify(tx *store.Tx) {
	observer := &q.Host.set.observer
	if q.subscription != nil {
		q.subscriptionChanged(tx)
	}
	if q.watched {
		observer.QueueChanged(tx)
	}
	if q.pushedBack && q.Limit.Relieved() {
		q.pushedBack = false
		observer.QueueHasRoom(tx)
	}
}

// admit says whether the queue can take a message.
func (q *Queue) admit(r *Plan) Outcome {
	crowded := q.DelaysFull() && r.Delay() > 0
	switch {
	case r.Source == FromClient && (crowded || q.Limit.WouldOverflow(len(r.Message.Body))):
		return Rejected
	case r.Source == FromSite && (crowded || q.Limit.Backlogged()):
		q.pushedBack = true
		return MustWait
	}
	return Placed
}

// turnAway dead-letters a message that the queue has no room for, if that is the rule.
func (q *Queue) turnAway(tx *store.Tx, r *Plan) {
	if q.Limit.Overflow() == routing.RejectAndDeadLetter {
		// The entry is not transient, since the dead letter may be bound for a queue that lasts.
		q.DeadLetter(tx, store.Entry{Born: r.Born, Body: r.Stored(tx)})
	}
}

func (q *Queue) enqueue(tx *store.Tx, r *Plan) {
	if q.Session != nil && q.Session.Intercept(tx, r) {
		return
	}
	if r.Source == FromSite && q.Limit.Overflow() == routing.RejectAndDeadLetter && q.Limit.WouldOverflow(len(r.Message.Body)) {
		q.CountOverflow()
		q.turnAway(tx, r)
		return
	}
	durability := q.durabilityOf(r)
	r.MustSync, r.Lasting = r.MustSync || durability == message.Sync, r.Lasting || durability != message.Transient
	entry := store.Entry{Born: r.Born, Body: r.Stored(tx), Transient: durability == message.Transient}
	// Until an arrival or a commit is on disk it may happen again, so nobody may see it.
	q.Add(tx, entry, &r.Parsed, r.Delay(), durability != message.Sync && r.Source == FromClient)
}

// durabilityOf is the message's own choice, or else the queue's, or else the node's.
func (q *Queue) durabilityOf(r *Plan) message.Durability {
	chosen := cmp.Or(r.Durability, routing.ValueOf(q.Spec.Durability), q.Host.set.durability)
	switch {
	case !q.Durable():
		return message.Transient
	case q.Spec.Is(routing.Stream) && chosen == message.Transient:
		return message.Relaxed // its offsets must outlast a restart
	case !r.Message.Persistent && !q.Spec.Is(routing.Stream) && !q.Spec.Is(routing.Quorum):
		return message.Transient
	}
	return chosen
}

func (set *Set) innerQueue(vhostName, name string) *queue.Queue {
	if host := set.vhosts[vhostName]; host != nil && host.Queues[name] != nil {
		return host.Queues[name].Queue
	}
	return nil
}

// AddVariant queues a message that is being committed, with other properties.
func (q *Queue) AddVariant(tx *store.Tx, r *Plan, properties []byte) {
	variant := *r
	variant.written, variant.Message.Properties = false, properties
	q.enqueue(tx, &variant)
	r.MustSync, r.Lasting = variant.MustSync, variant.Lasting
}

// AddCopy queues a copy of a retained value, or counts it as refused.
func (q *Queue) AddCopy(tx *store.Tx, m message.Message, born time.Duration) {
	if r, err := q.Host.Route(tx, m, born, FromClient); err == nil && q.admit(r) == Placed {
		r.Queues = append(r.Queues, q)
		r.deposit(tx)
	} else {
		q.CountRefusal()
		q.turnAway(tx, r)
	}
}
