package broker

import (
	"cmp"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Queue is a queue, and the part that it plays in its vhost.
type Queue struct {
	*queue.Queue
	vhost    *vhost
	bindings map[*binding]struct{}

	owner        *Client       // of an exclusive queue, or a session's
	session      *liveSession  // nil unless it is an MQTT session's
	subscription *subscription // nil unless it serves a shared subscription
	draining     []*consumer   // that have asked for their credit to be used up

	declared    bool // by the topology
	typePending bool // the topology makes it a stream, or no longer one, and it is still in use
	watched     bool // by the observer
	pushedBack  bool // a message from a link waits for room here
}

// queueOwner is a Queue as its messages need it.
type queueOwner struct{ q *Queue }

func (o queueOwner) Watched() bool        { return o.q.watched }
func (o queueOwner) Expired(tx *store.Tx) { o.q.vhost.deleteQueue(tx, o.q) }

func (o queueOwner) Advanced(tx *store.Tx) {
	if o.q.typePending {
		o.q.changeTypeIfIdle(tx)
	}
	if len(o.q.draining) > 0 {
		o.q.finishDrains(tx)
	}
	o.q.notify(tx)
}

func (o queueOwner) Park(tx *store.Tx, entry store.Entry) bool {
	sharing := o.q.vhost.broker.sharing
	if o.q.subscription == nil || o.q.Spec.DeadLetter != nil || sharing == nil {
		return false
	}
	sharing.Park(tx, o.q, entry, "it is larger than its subscription's members here take")
	return true
}

func (q *Queue) notify(tx *store.Tx) {
	observer := &q.vhost.broker.observer
	if q.subscription != nil {
		q.subscriptionChanged(tx)
	}
	if q.watched {
		observer.QueueChanged(tx)
	}
	if q.pushedBack && q.Relieved() {
		q.pushedBack = false
		observer.QueueHasRoom(tx)
	}
}

// admit says whether the queue can take a message.
func (q *Queue) admit(r *Plan) Outcome {
	crowded := q.DelaysFull() && r.Delay() > 0
	switch {
	case r.Source == FromClient && (crowded || q.WouldOverflow(len(r.Message.Body))):
		return Rejected
	case r.Source == FromSite && (crowded || q.Backlogged()):
		q.pushedBack = true
		return MustWait
	}
	return Placed
}

// turnAway dead-letters a message that the queue has no room for, if that is the rule.
func (q *Queue) turnAway(tx *store.Tx, r *Plan) {
	if q.Overflow() == routing.RejectAndDeadLetter {
		// The entry is not transient, since the dead letter may be bound for a queue that lasts.
		q.DeadLetter(tx, store.Entry{Born: r.Born, Body: r.Stored(tx)})
	}
}

func (q *Queue) enqueue(tx *store.Tx, r *Plan) {
	if q.session != nil && q.session.intercept(tx, r) {
		return
	}
	if r.Source == FromSite && q.Overflow() == routing.RejectAndDeadLetter && q.WouldOverflow(len(r.Message.Body)) {
		q.CountOverflow()
		q.turnAway(tx, r)
		return
	}
	durability := q.durabilityOf(r)
	r.mustSync, r.lasting = r.mustSync || durability == message.Sync, r.lasting || durability != message.Transient
	entry := store.Entry{Born: r.Born, Body: r.Stored(tx), Transient: durability == message.Transient}
	// Until an arrival or a commit is on disk it may happen again, so nobody may see it.
	q.Add(tx, entry, &r.Parsed, r.Delay(), durability != message.Sync && r.Source == FromClient)
}

// durabilityOf is the message's own choice, or else the queue's, or else the node's.
func (q *Queue) durabilityOf(r *Plan) message.Durability {
	chosen := cmp.Or(r.Durability, routing.ValueOf(q.Spec.Durability), q.vhost.broker.durability)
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

func (b *Broker) findQueue(vhostName, name string) *queue.Queue {
	if host := b.vhosts[vhostName]; host != nil && host.queues[name] != nil {
		return host.queues[name].Queue
	}
	return nil
}
