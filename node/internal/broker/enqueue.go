package broker

import (
	"cmp"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// waitingQuotaBytes is how much may arrive from other sites and wait behind a
// full queue, so that it holds up no other queue, before its lane is pushed back.
const waitingQuotaBytes = 64 << 20

// maxTTL keeps a deadline from overflowing the clock.
const maxTTL = 100 * 365 * 24 * time.Hour

// measure adds up the ready bodies, for a queue that was loaded or has been given a limit on them.
func (q *Queue) measure(tx *store.Tx) {
	if q.spec.MaxBytes == nil || q.spec.Is(routing.Stream) {
		return
	}
	q.readyBytes = 0
	for _, b := range q.bands {
		b.eachReady(tx, func(entry store.Entry) { q.readyBytes += int64(bodyBytes(entry)) })
	}
}

func (q *Queue) overflow() routing.Overflow {
	switch rule := routing.ValueOf(q.spec.Overflow); {
	case q.spec.Is(routing.Stream):
		return routing.DropOldest
	case rule == routing.RejectAndDeadLetter && q.spec.DeadLetter == nil:
		return routing.RejectNew
	default:
		return rule
	}
}

func (q *Queue) rejectsWhenFull() bool { return q.overflow() != routing.DropOldest }

// excessBytes is how far the ready messages would pass the queue's limits with
// some more added, estimated in bytes. It is zero within the limits.
func (q *Queue) excessBytes(moreMessages, moreBytes int64) (excess int64) {
	if limit := q.spec.MaxLength; limit != nil {
		messages, bytes := q.size()
		if count := int64(messages-q.held) + moreMessages; count > *limit {
			excess = max(1, bytes/max(1, int64(messages))*(count-*limit))
		}
	}
	if limit := q.spec.MaxBytes; limit != nil {
		excess = max(excess, q.readyBytes+moreBytes-*limit)
	}
	return excess
}

// admitted is how many of the ready messages fit the queue's limits. The rest
// came from other sites, and wait their turn behind them.
func (q *Queue) admitted() int {
	count := int64(q.ready())
	if !q.rejectsWhenFull() {
		return int(count)
	}
	if limit := q.spec.MaxBytes; limit != nil && q.readyBytes > *limit {
		count = min(count, *limit/max(1, q.readyBytes/max(1, count)))
	}
	if limit := q.spec.MaxLength; limit != nil {
		count = min(count, *limit)
	}
	for _, b := range q.bands { // these fitted once, and have come back
		count += int64(len(b.requeued))
	}
	return min(int(count), q.ready())
}

func (q *Queue) wouldOverflow(r *Plan) bool {
	return q.rejectsWhenFull() && q.excessBytes(q.promised.messages+1, q.promised.bytes+int64(len(r.Message.Body))) > 0
}

// admit says whether the queue can take a message.
func (q *Queue) admit(r *Plan) Outcome {
	crowded := len(q.delays.due) >= maxDelayed && r.delay() > 0
	switch {
	case r.Source == FromClient && (crowded || q.wouldOverflow(r)):
		return Rejected
	case r.Source == FromSite && (crowded || q.overflow() == routing.RejectNew && q.excessBytes(0, 0) >= waitingQuotaBytes):
		q.pushedBack = true
		return MustWait
	}
	return Placed
}

// turnAway counts a message that the queue has no room for, and dead-letters it if that is the rule.
func (q *Queue) turnAway(r *Plan, count *int64) {
	*count++
	q.unsaved = true
	q.touch()
	if q.overflow() == routing.RejectAndDeadLetter {
		// The dead letter may be bound for a queue that lasts, even if this one does not.
		entry := store.Entry{Born: r.Born, Body: r.Stored(r.Tx)}
		q.vhost.broker.deadLetters.add(r.Tx, q, entry, reasonMaxLength)
	}
}

// durabilityOf is the message's own choice, or else the queue's, or else the node's.
func (q *Queue) durabilityOf(r *Plan) message.Durability {
	chosen := cmp.Or(r.Durability, routing.ValueOf(q.spec.Durability), q.vhost.broker.durability)
	switch {
	case !q.durable():
		return message.Transient
	case q.spec.Is(routing.Stream) && chosen == message.Transient:
		return message.Relaxed // its offsets must outlast a restart
	case !r.Message.Persistent && !q.spec.Is(routing.Stream) && !q.spec.Is(routing.Quorum):
		return message.Transient
	}
	return chosen
}

func (q *Queue) enqueue(tx *store.Tx, r *Plan) {
	if q.mailbox != nil && q.mailbox.intercept(tx, r) {
		return
	}
	if r.Source == FromSite && q.overflow() == routing.RejectAndDeadLetter && q.wouldOverflow(r) {
		q.turnAway(r, &q.counts.overflowed)
		return
	}
	q.traffic.Entered++
	durability := q.durabilityOf(r)
	r.mustSync, r.lasting = r.mustSync || durability == message.Sync, r.lasting || durability != message.Transient
	entry := store.Entry{Born: r.Born, Body: r.Stored(tx), Transient: durability == message.Transient}
	// One that is overdue still must not overtake those about to be released. One that consumers have returned has had its turn.
	if due := r.Born + r.delay(); r.delay() > 0 && r.Message.Returns == 0 && (due > tx.Now() || len(q.delays.due) > 0) {
		q.postpone(tx, entry, due)
		return
	}
	q.insert(tx, entry, r)
	// Until an arrival or a commit is on disk it may happen again, so nobody may see it.
	if durability != message.Sync && r.Source == FromClient && q.visibleKey == q.lastKey-1 {
		q.reveal(q.lastKey, q.addedBytes)
	}
}

// reveal lets the messages up to a key be handed out.
func (q *Queue) reveal(key uint64, addedBytes int64) {
	q.visibleKey, q.visibleBytes = max(q.visibleKey, key), max(q.visibleBytes, addedBytes)
}

// insert makes a stored message the queue's newest.
func (q *Queue) insert(tx *store.Tx, entry store.Entry, r *Plan) {
	q.lastKey++
	q.touch()
	if entry.Key = q.lastKey; q.spec.Is(routing.Stream) {
		q.appendToStream(tx, entry)
		return
	}
	var deadline uint64
	if r.Expires {
		deadline = deadlineAt(r.Born + r.delay() + r.Expiration)
	}
	if ttl := q.spec.MessageTTL; ttl != nil {
		if own := deadlineAt(tx.Now() + min(*ttl, maxTTL)); deadline == 0 || own < deadline {
			deadline = own
		}
	}
	entry.Mark = mark(deadline, entry.Body.Size()-len(r.Message.Body))
	q.readyBytes += int64(bodyBytes(entry))
	q.addedBytes += int64(bodyBytes(entry))
	tx.Append(q.band(tx, min(int(r.Priority), int(routing.ValueOf(q.spec.MaxPriority)))).list, entry)
	if returns := r.Message.Returns; returns > 0 {
		q.setReturns(tx, entry, returns, returns)
	}
}
