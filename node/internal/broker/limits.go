package broker

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/store"
)

// liveHead is the next message to hand out, once expired ones are out of the way. It gives up after one step of them.
func (q *Queue) liveHead(tx *store.Tx, now time.Duration) (item, bool) {
	if q.vhost.broker.deadLetters.overflowing(q) {
		return item{}, false
	}
	for _, b := range slices.Backward(q.bands) {
		if head, ok, gaveUp := q.liveHeadOf(tx, b, now, true); ok || gaveUp {
			return head, ok
		}
	}
	return item{}, false
}

// leastUrgent is the oldest live message of the lowest priority, once the expired heads of all priorities are out of the way.
func (q *Queue) leastUrgent(tx *store.Tx, now time.Duration) (least item, found bool) {
	for _, b := range slices.Backward(q.bands) {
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
	if i.place >= 0 {
		now += time.Millisecond
	}
	return expired(i.Entry, now)
}

// liveHeadOf leaves expired messages in place while the queue's dead letters are behind, unless somebody wants what follows them.
func (q *Queue) liveHeadOf(tx *store.Tx, b *band, now time.Duration, wanted bool) (head item, ok, gaveUp bool) {
	for range quota.StepMessages {
		if head, ok = b.head(tx, q.visibleKey); !ok || !head.expired(now) {
			return head, ok, false
		}
		if !wanted && q.vhost.broker.deadLetters.behind(q) {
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
	room, _ := q.wants()
	if !room && len(q.bands) == 1 {
		return true
	}
	// With priorities, one that waits for the disk may itself be next to go.
	return (!room || q.serving != servingOnceSynced) && q.excessBytes(-int64(q.lastKey-q.visibleKey), q.visibleBytes-q.addedBytes) > 0
}

func (q *Queue) enforceLimits(tx *store.Tx, now time.Duration) {
	for dropped := 0; q.hasSurplus(); dropped++ {
		head, ok := q.leastUrgent(tx, now)
		if !ok || !q.hasSurplus() || q.vhost.broker.deadLetters.behind(q) {
			break
		}
		if dropped == quota.StepMessages {
			q.wakeAt(now, now)
			break
		}
		q.pass(head)
		q.kill(tx, head, reasonMaxLength)
	}
	for _, b := range q.bands {
		if head, ok, _ := q.liveHeadOf(tx, b, now, false); ok && deadlineOf(head.Entry) != 0 {
			q.wakeAt(timeOf(deadlineOf(head.Entry)), now)
		}
	}
}

// abandoned reports whether a queue that expires has gone unused for that long. A shovel or a federation uses it.
func (q *Queue) abandoned(now time.Duration) bool {
	if q.spec.Expires == nil || len(q.consumers) > 0 || q.watched {
		return false
	}
	end := q.usedAt + *q.spec.Expires
	if now < end {
		q.wakeAt(end, now)
	}
	return now >= end
}

// wakeAt makes sure that the queue advances again no later than the given time.
func (q *Queue) wakeAt(at, now time.Duration) {
	b := q.vhost.broker
	if b.stopped || q.timer != nil && q.timerAt <= at {
		return
	}
	q.stopTimer()
	var timer *time.Timer
	timer = time.AfterFunc(at-now, func() {
		b.store.Update(func(*store.Tx) {
			if q.timer == timer {
				q.timer = nil
				q.touch()
			}
		})
	})
	q.timer, q.timerAt = timer, at
}

func (q *Queue) stopTimer() {
	if q.timer != nil {
		q.timer.Stop()
		q.timer = nil
	}
}
