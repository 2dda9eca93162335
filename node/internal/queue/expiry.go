package queue

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/quota"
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
