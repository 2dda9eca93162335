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

// An entry's Mark is its deadline on the age clock in milliseconds, plus two
// so that zero can mean none and one can mean "before the clock began".
func deadlineMark(deadline time.Duration) uint64 {
	return uint64(max(deadline.Milliseconds(), -1) + 2)
}

func expired(entry store.Entry, now time.Duration) bool {
	return entry.Mark != 0 && entry.Mark < deadlineMark(now)
}

// liveHead is the head, once expired messages are out of the way. It gives up after one step of them.
func (q *Queue) liveHead(tx *store.Tx, now time.Duration) (store.Entry, bool) {
	for dropped, size := 0, 0; dropped < dropsPerStep && size < dropBytesPerStep; dropped++ {
		head, ok := q.head(tx)
		if !ok || !expired(head, now) {
			return head, ok
		}
		size += head.Body.Size()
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
		for dropped, size := 0, 0; ok && q.excessBytes(0, 0) > 0; dropped++ {
			if dropped == dropsPerStep || size >= dropBytesPerStep {
				q.wakeAt(now, now)
				break
			}
			size += head.Body.Size()
			q.pass(head)
			q.kill(tx, head, reasonMaxLength)
			head, ok = q.liveHead(tx, now)
		}
	}
	if ok && head.Mark != 0 {
		q.wakeAt(time.Duration(head.Mark-1)*time.Millisecond, now)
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
