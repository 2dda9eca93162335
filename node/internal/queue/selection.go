package queue

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/store"
)

// scan is how far a consumer with a selector has looked through one level. What it passes over costs no memory.
type scan struct {
	freshKey     uint64
	requeuedKey  uint64
	revisit      []uint64 // requeued since the scan passed them, in rising order
	requeuesSeen int
	wantedKey    uint64 // its latest match, which need not be read again
}

// maxRevisits bounds the requeued messages that a scan goes back to one by one. With more, it reads all of them again.
const maxRevisits = 256

// catchUp notes what has been requeued behind the scan.
func (s *scan) catchUp(b *level) {
	news := b.requeues - s.requeuesSeen
	if s.requeuesSeen = b.requeues; news > len(b.lately) || news+len(s.revisit) > maxRevisits {
		s.requeuedKey, s.revisit = 0, nil
		return
	}
	for _, key := range b.lately[len(b.lately)-news:] {
		if at, known := slices.BinarySearch(s.revisit, key); !known && key <= s.requeuedKey {
			s.revisit = slices.Insert(s.revisit, at, key)
		}
	}
}

// nextRequeued is the index of the first requeued message that the scan has not passed over, or -1.
func (s *scan) nextRequeued(b *level) int {
	for s.catchUp(b); len(s.revisit) > 0; s.revisit = s.revisit[1:] {
		if place, ready := b.requeuedPlace(s.revisit[0]); ready {
			return place
		}
	}
	later, _ := b.requeuedPlace(s.requeuedKey)
	return later - 1
}

// peek is the first ready message that the scan has not passed over.
func (s *scan) peek(tx *store.Tx, b *level, visibleKey uint64) (item, bool) {
	found, ok := b.fresh(tx, s.freshKey)
	if ok = ok && found.Key <= visibleKey; ok {
		s.freshKey = found.Key - 1
	} else {
		s.freshKey = visibleKey
	}
	if place := s.nextRequeued(b); place >= 0 && (!ok || b.requeued[place] < found.Key) {
		return b.requeuedAt(tx, place), true
	}
	return found, ok
}

func (s *scan) pass(unwanted item) {
	if unwanted.place == outOfTurn {
		s.freshKey = unwanted.Key
	} else if len(s.revisit) > 0 {
		s.revisit = s.revisit[1:]
	} else {
		s.requeuedKey = unwanted.Key
	}
}

// serveSelectors hands out messages from behind a head that nobody with room wants. The
// earliest that any of them wants goes first, so the queue's rule can choose among them.
func (q *Queue) serveSelectors(tx *store.Tx, now time.Duration) {
	var budget quota.Budget
	for {
		var best item
		bestLevel := -1
		for _, each := range q.consumers.candidates() {
			if each.Selector == nil || each.freeSlots() == 0 {
				continue
			}
			wanted, level := q.firstWanted(tx, each, &budget, now)
			if !budget.Within(quota.StepScans) {
				q.wakeAt(now, now)
				return
			}
			if level > bestLevel || level == bestLevel && wanted.Key < best.Key {
				best, bestLevel = wanted, level
			}
		}
		if bestLevel < 0 {
			return
		}
		msg, ok := q.read(tx, best.Entry)
		if !ok {
			q.dropIfDamaged(tx, best)
			return
		}
		taker, within := q.consumers.chooseFor(&message.Parsed{Message: msg})
		if taker == nil {
			return
		}
		taker.Receiver.Deliver(tx, q.handOut(tx, best, msg, taker, within, taker.AutoAck))
	}
}

// firstWanted finds the next message for a selector, and its level. That is -1 if there is none, or the budget is spent.
func (q *Queue) firstWanted(tx *store.Tx, taker *Consumer, budget *quota.Budget, now time.Duration) (wanted item, level int) {
	taker.scans = append(taker.scans, make([]scan, len(q.levels)-len(taker.scans))...)
	for level, b := range slices.Backward(q.levels) {
		s := &taker.scans[level]
		for next, ok := s.peek(tx, b, q.keys.visible); ok; next, ok = s.peek(tx, b, q.keys.visible) {
			if !expired(next.Entry, now) && (next.Key == s.wantedKey || q.selected(tx, taker, next.Entry)) {
				s.wantedKey = next.Key
				return next, level
			}
			if s.pass(next); !budget.Spend(next.Entry, quota.StepScans) {
				return item{}, -1
			}
		}
	}
	return item{}, -1
}

func (q *Queue) selected(tx *store.Tx, taker *Consumer, entry store.Entry) bool {
	msg, ok := q.read(tx, entry)
	return ok && taker.selects(&message.Parsed{Message: msg})
}
