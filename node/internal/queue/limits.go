package queue

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// liveHead is the next message to hand out, once expired ones are out of the way. It gives up after one step of them.
func (q *Queue) liveHead(tx *store.Tx, now time.Duration) (item, bool) {
	if q.engine.deadLetters.overflowing(q) {
		return item{}, false
	}
	for _, b := range slices.Backward(q.levels) {
		if head, ok, gaveUp := q.liveHeadOf(tx, b, now, true); ok || gaveUp {
			return head, ok
		}
	}
	return item{}, false
}

// leastUrgent is the oldest live message of the lowest priority, once the expired heads of all priorities are out of the way.
func (q *Queue) leastUrgent(tx *store.Tx, now time.Duration) (least item, found bool) {
	for _, b := range slices.Backward(q.levels) {
		switch head, ok, gaveUp := q.liveHeadOf(tx, b, now, false); {
		case gaveUp:
			return item{}, false
		case ok:
			least, found = head, true
		}
	}
	return least, found
}

// expired gives a new message until the end of its last millisecond, so that one with no time to live is offered once.
func (i item) expired(now time.Duration) bool {
	if i.place == returned {
		now += time.Millisecond
	}
	return expired(i.Entry, now)
}

// liveHeadOf leaves expired messages in place while the queue's dead letters are behind, unless somebody wants what follows them.
func (q *Queue) liveHeadOf(tx *store.Tx, b *level, now time.Duration, wanted bool) (head item, ok, gaveUp bool) {
	for range quota.StepMessages {
		if head, ok = b.head(tx, q.keys.visible); !ok || !head.expired(now) {
			return head, ok, false
		}
		if !wanted && q.engine.deadLetters.behind(q) {
			return item{}, false, true
		}
		q.pass(head)
		q.kill(tx, head, reasonExpired)
	}
	q.wakeAt(now, now)
	return item{}, false, true
}

// hasSurplus reports whether a message must make way. Those that consumers are about to be offered do not count yet.
func (q *Queue) hasSurplus() bool {
	if q.rejectsWhenFull() || q.excessBytes(0, 0) <= 0 {
		return false
	}
	room, _ := q.consumers.wants()
	if !room && len(q.levels) == 1 {
		return true
	}
	// With priorities, one that waits for the disk may itself be next to go.
	return (!room || q.gate.state != servingOnceSynced) && q.excessBytes(-int64(q.keys.last-q.keys.visible), q.keys.visibleBytes-q.keys.addedBytes) > 0
}

func (q *Queue) enforceLimits(tx *store.Tx, now time.Duration) {
	for dropped := 0; q.hasSurplus(); dropped++ {
		head, ok := q.leastUrgent(tx, now)
		if !ok || !q.hasSurplus() || q.engine.deadLetters.behind(q) {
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

// abandoned reports whether a queue that expires has gone unused for that long. A shovel or a federation uses it.
func (q *Queue) abandoned(now time.Duration) bool {
	if q.Spec.Expires == nil || q.ConsumerCount() > 0 || q.owner.Watched() {
		return false
	}
	end := q.usedAt + *q.Spec.Expires
	if now < end {
		q.wakeAt(end, now)
	}
	return now >= end
}

// wakeAt makes sure that the queue advances again no later than the given time.
func (q *Queue) wakeAt(at, now time.Duration) {
	if !q.alarm.IsSet() || at < q.alarmAt {
		q.alarmAt = at
		q.engine.alarms.Set(&q.alarm, at-now, func(*store.Tx) { q.Touch() })
	}
}

// measure adds up the ready bodies of a queue that was loaded, once it has a limit on them.
func (q *Queue) measure(tx *store.Tx) {
	if !q.unmeasured || q.Spec.MaxBytes == nil || q.Spec.Is(routing.Stream) {
		return
	}
	q.readyBytes, q.unmeasured = 0, false
	for _, b := range q.levels {
		b.eachReady(tx, func(entry store.Entry) { q.readyBytes += int64(bodyBytes(entry)) })
	}
}

// Overflow is the rule that the queue really follows when it is full.
func (q *Queue) Overflow() routing.Overflow {
	switch rule := routing.ValueOf(q.Spec.Overflow); {
	case q.Spec.Is(routing.Stream):
		return routing.DropOldest
	case rule == routing.RejectAndDeadLetter && q.Spec.DeadLetter == nil:
		return routing.RejectNew
	default:
		return rule
	}
}

func (q *Queue) rejectsWhenFull() bool { return q.Overflow() != routing.DropOldest }

// excessBytes is how far the ready messages would pass the queue's limits with
// some more added, estimated in bytes. It is zero within the limits.
func (q *Queue) excessBytes(moreMessages, moreBytes int64) (excess int64) {
	if limit := q.Spec.MaxLength; limit != nil {
		messages, bytes := q.Size()
		if count := int64(messages-q.held) + moreMessages; count > *limit {
			excess = max(1, bytes/max(1, int64(messages))*(count-*limit))
		}
	}
	if limit := q.Spec.MaxBytes; limit != nil {
		excess = max(excess, q.readyBytes+moreBytes-*limit)
	}
	return excess
}

// Admitted is how many of the ready messages fit the queue's limits. The rest
// came from other sites, and wait their turn behind them.
func (q *Queue) Admitted() int {
	count := int64(q.Ready())
	if !q.rejectsWhenFull() {
		return int(count)
	}
	if limit := q.Spec.MaxBytes; limit != nil && q.readyBytes > *limit {
		count = min(count, *limit/max(1, q.readyBytes/max(1, count)))
	}
	if limit := q.Spec.MaxLength; limit != nil {
		count = min(count, *limit)
	}
	for _, b := range q.levels { // these fitted once, and have come back
		count += int64(b.requeued.len())
	}
	return min(int(count), q.Ready())
}
