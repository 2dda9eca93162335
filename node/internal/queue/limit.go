package queue

import (
	"time"

	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Limit holds a queue to its greatest length and size.
type Limit struct {
	queue      *Queue
	readyBytes int64                           // of the bodies; wrong while unmeasured
	unmeasured bool                            // the queue was loaded, and has had no need to add up its bodies
	promised   struct{ messages, bytes int64 } // to the commit that is being judged
}

// waitingQuotaBytes is how much may arrive from other sites and wait behind a
// full queue, so that it holds up no other queue, before its lane is pushed back.
const waitingQuotaBytes = 64 << 20

// Overflow is the rule that the queue really follows when it is full.
func (l *Limit) Overflow() routing.Overflow {
	q := l.queue
	switch rule := routing.ValueOf(q.Spec.Overflow); {
	case q.Spec.Is(routing.Stream):
		return routing.DropOldest
	case rule == routing.RejectAndDeadLetter && q.Spec.DeadLetter == nil:
		return routing.RejectNew
	default:
		return rule
	}
}

func (l *Limit) rejectsWhenFull() bool { return l.Overflow() != routing.DropOldest }

// excessBytes is how far the ready messages would pass the queue's limits with
// some more added, estimated in bytes. It is zero within the limits.
func (l *Limit) excessBytes(moreMessages, moreBytes int64) (excess int64) {
	q := l.queue
	if limit := q.Spec.MaxLength; limit != nil {
		messages, bytes := q.Size()
		if count := int64(messages-q.held) + moreMessages; count > *limit {
			excess = max(1, bytes/max(1, int64(messages))*(count-*limit))
		}
	}
	if limit := q.Spec.MaxBytes; limit != nil {
		excess = max(excess, l.readyBytes+moreBytes-*limit)
	}
	return excess
}

// Admitted is how many of the ready messages fit the queue's limits. The rest
// came from other sites, and wait their turn behind them.
func (l *Limit) Admitted() int {
	q := l.queue
	count := int64(q.Ready())
	if !l.rejectsWhenFull() {
		return int(count)
	}
	if limit := q.Spec.MaxBytes; limit != nil && l.readyBytes > *limit {
		count = min(count, *limit/max(1, l.readyBytes/max(1, count)))
	}
	if limit := q.Spec.MaxLength; limit != nil {
		count = min(count, *limit)
	}
	for _, b := range q.levels { // these fitted once, and have come back
		count += int64(b.requeued.len())
	}
	return min(int(count), q.Ready())
}

// WouldOverflow reports whether a queue that rejects messages when full has no room for one with such a body.
func (l *Limit) WouldOverflow(bodyBytes int) bool {
	return l.rejectsWhenFull() && l.excessBytes(l.promised.messages+1, l.promised.bytes+int64(bodyBytes)) > 0
}

// Promise makes WouldOverflow count a message that a commit is about to add, until ClearPromises.
func (l *Limit) Promise(bodyBytes int) {
	l.promised.messages++
	l.promised.bytes += int64(bodyBytes)
}

// ClearPromises undoes every Promise.
func (l *Limit) ClearPromises() { l.promised.messages, l.promised.bytes = 0, 0 }

// Backlogged reports whether so much from other sites waits behind the queue's limit that no more should come.
func (l *Limit) Backlogged() bool {
	return l.Overflow() == routing.RejectNew && l.excessBytes(0, 0) >= waitingQuotaBytes
}

// Relieved reports whether a queue that was Backlogged, or full of delayed messages, has room again.
func (l *Limit) Relieved() bool {
	return l.queue.deleted || l.excessBytes(0, 0) <= waitingQuotaBytes/2 && !l.queue.DelaysFull()
}

// measure adds up the ready bodies of a queue that was loaded, once it has a limit on them.
func (l *Limit) measure(tx *store.Tx) {
	q := l.queue
	if !l.unmeasured || q.Spec.MaxBytes == nil || q.Spec.Is(routing.Stream) {
		return
	}
	l.readyBytes, l.unmeasured = 0, false
	for _, b := range q.levels {
		b.eachReady(tx, func(entry store.Entry) { l.readyBytes += int64(bodyBytes(entry)) })
	}
}

// hasSurplus reports whether a message must make way. Those that consumers are about to be offered do not count yet.
func (l *Limit) hasSurplus() bool {
	q := l.queue
	if l.rejectsWhenFull() || l.excessBytes(0, 0) <= 0 {
		return false
	}
	room, _ := q.consumers.wants()
	if !room && len(q.levels) == 1 {
		return true
	}
	// With priorities, one that waits for the disk may itself be next to go.
	return (!room || q.gate.state != servingOnceSynced) && l.excessBytes(-int64(q.keys.last-q.keys.visible), q.keys.visibleBytes-q.keys.addedBytes) > 0
}

func (l *Limit) enforce(tx *store.Tx, now time.Duration) {
	q := l.queue
	for dropped := 0; l.hasSurplus(); dropped++ {
		head, ok := q.leastUrgent(tx, now)
		if !ok || !l.hasSurplus() || q.engine.deadLetters.behind(q) {
			break
		}
		if dropped == quota.StepMessages {
			q.wakeAt(now, now)
			break
		}
		q.pass(head)
		q.kill(tx, head, reasonMaxLength)
	}
	// Reading the heads of thousands of long queues at every change would flush the store's cache.
	if q.mayExpire = q.mayExpire && !q.Empty(); !q.mayExpire {
		return
	}
	for _, b := range q.levels {
		if head, ok, _ := q.liveHeadOf(tx, b, now, false); ok && deadlineOf(head.Entry) != 0 {
			q.wakeAt(timeOf(deadlineOf(head.Entry)), now)
		}
	}
}
