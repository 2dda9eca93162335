package broker

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/store"
)

// Dropping is done in steps, so that a mass expiry neither stalls the node nor makes a huge record.
const (
	dropsPerStep     = 1024
	dropBytesPerStep = 4 << 20
)

// mayKill reports whether this record has room for another of the queue's dead letters.
func (q *Queue) mayKill() bool {
	return q.spec.DeadLetter == nil || q.vhost.broker.deadLetterBytes < dropBytesPerStep
}

// killDoomed lets go of one step of the messages that consumers have discarded, or returned too often.
func (q *Queue) killDoomed(tx *store.Tx, now time.Duration) {
	for ; len(q.doomed) > 0; q.doomed = q.doomed[1:] {
		if !q.mayKill() {
			q.wakeAt(now, now)
			return
		}
		q.held--
		next := q.doomed[0]
		if entry, ok := tx.Next(next.band.list, next.key-1); ok {
			q.kill(tx, item{Entry: entry, band: next.band}, next.reason)
		}
	}
	q.doomed = nil
}

// liveHead is the next message to hand out, once expired ones are out of the way. It gives up after one step of them.
func (q *Queue) liveHead(tx *store.Tx, now time.Duration) (item, bool) {
	for _, b := range slices.Backward(q.bands) {
		if head, ok, gaveUp := q.liveHeadOf(tx, b, now); ok || gaveUp {
			return head, ok
		}
	}
	return item{}, false
}

// expired gives a new message until the end of its last millisecond, so that one with no time to live is offered once.
func (i item) expired(now time.Duration) bool {
	if i.place >= 0 {
		now += time.Millisecond
	}
	return expired(i.Entry, now)
}

func (q *Queue) liveHeadOf(tx *store.Tx, b *band, now time.Duration) (head item, ok, gaveUp bool) {
	for range dropsPerStep {
		if head, ok = b.head(tx, q.visibleKey); !ok || !head.expired(now) {
			return head, ok, false
		}
		if !q.mayKill() {
			break
		}
		q.pass(head)
		q.kill(tx, head, reasonExpired)
	}
	q.wakeAt(now, now)
	return item{}, false, true
}

func (q *Queue) enforceLimits(tx *store.Tx, now time.Duration) {
	// Messages that consumers are about to be offered are not surplus yet.
	undecided := q.visibleKey < q.lastKey || q.serving == servingOnceSynced
	if room, _ := q.wants(); !q.rejectsWhenFull() && (!undecided || !room) {
		for dropped := 0; q.excessBytes(0, 0) > 0; dropped++ {
			head, ok := q.liveHead(tx, now)
			if !ok || q.excessBytes(0, 0) <= 0 {
				break
			}
			if dropped == dropsPerStep || !q.mayKill() {
				q.wakeAt(now, now)
				break
			}
			q.pass(head)
			q.kill(tx, head, reasonMaxLength)
		}
	}
	for _, b := range q.bands {
		if head, ok, _ := q.liveHeadOf(tx, b, now); ok && deadlineOf(head.Entry) != 0 {
			q.wakeAt(timeOf(deadlineOf(head.Entry)), now)
		}
	}
}

// abandoned reports whether a queue that expires has gone unused for that long.
func (q *Queue) abandoned(now time.Duration) bool {
	if q.spec.Expires == nil || len(q.consumers) > 0 {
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
		b.update(func(*store.Tx) {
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
