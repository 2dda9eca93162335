package broker

import (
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

// killRejected lets go of one step of the messages that consumers have discarded.
func (q *Queue) killRejected(tx *store.Tx, now time.Duration) {
	for ; len(q.rejected) > 0; q.rejected = q.rejected[1:] {
		if !q.mayKill() {
			q.wakeAt(now, now)
			return
		}
		q.held--
		if entry, ok := tx.Next(q.list, q.rejected[0]-1); ok {
			q.kill(tx, entry, reasonRejected)
		}
	}
	q.rejected = nil
}

// liveHead is the head, once expired messages are out of the way. It gives up after one step of them.
func (q *Queue) liveHead(tx *store.Tx, now time.Duration) (store.Entry, bool) {
	for range dropsPerStep {
		head, ok := q.head(tx)
		if !ok || !expired(head, now) {
			return head, ok
		}
		if !q.mayKill() {
			break
		}
		q.pass(head)
		q.kill(tx, head, reasonExpired)
	}
	q.wakeAt(now, now)
	return store.Entry{}, false
}

func (q *Queue) enforceLimits(tx *store.Tx, now time.Duration) {
	head, ok := q.liveHead(tx, now)
	// Messages that consumers are about to be offered are not surplus yet.
	undecided := q.visibleKey < q.lastKey || q.serving == servingOnceSynced
	if !q.rejectsWhenFull() && (!undecided || q.pickConsumer() < 0) {
		for dropped := 0; ok && q.excessBytes(0, 0) > 0; dropped++ {
			if dropped == dropsPerStep || !q.mayKill() {
				q.wakeAt(now, now)
				break
			}
			q.pass(head)
			q.kill(tx, head, reasonMaxLength)
			head, ok = q.liveHead(tx, now)
		}
	}
	if ok && deadlineOf(head) != 0 {
		q.wakeAt(time.Duration(deadlineOf(head)-1)*time.Millisecond, now)
	}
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
