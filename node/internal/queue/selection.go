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
	revisit      keySet // requeued since the scan passed them
	requeuesSeen int
	wantedKey    uint64 // its latest match, which need not be read again
}

// catchUp notes what has been requeued behind the scan.
func (s *scan) catchUp(b *level) {
	news := b.requeues - s.requeuesSeen
	if s.requeuesSeen = b.requeues; news > len(b.lately) || news+s.revisit.len() > b.maxRevisits() {
		s.requeuedKey, s.revisit = 0, keySet{}
		return
	}
	for _, key := range b.lately[len(b.lately)-news:] {
		if key <= s.requeuedKey {
			s.revisit.add(key)
		}
	}
}

// nextRequeued is the key of the first requeued message that the scan has not passed over, or 0.
func (s *scan) nextRequeued(b *level) uint64 {
	s.catchUp(b)
	for key := s.revisit.next(0); key != 0; key = s.revisit.next(key) {
		if b.requeued.has(key) {
			return key
		}
		s.revisit.remove(key)
	}
	return b.requeued.next(s.requeuedKey)
}

// peek is the first ready message that the scan has not passed over.
func (s *scan) peek(tx *store.Tx, b *level, visibleKey uint64) (item, bool) {
	found, ok := b.fresh(tx, s.freshKey)
	if ok = ok && found.Key <= visibleKey; ok {
		s.freshKey = found.Key - 1
	} else {
		s.freshKey = visibleKey
	}
	if key := s.nextRequeued(b); key != 0 && (!ok || key < found.Key) {
		return b.requeuedAt(tx, key), true
	}
	return found, ok
}

func (s *scan) pass(unwanted item) {
	if unwanted.place == outOfTurn {
		s.freshKey = unwanted.Key
	} else if s.revisit.len() > 0 {
		s.revisit.remove(unwanted.Key)
	} else {
		s.requeuedKey = unwanted.Key
	}
}

// serveSelectors hands out messages from behind a head that nobody with room wants. The
// earliest that any of them wants goes first, so the queue's rule can choose among them.
func (set *consumerSet) serveSelectors(tx *store.Tx, now time.Duration) {
	q := set.queue
	var budget quota.Budget
	for {
		var best item
		bestLevel := -1
		for each := range set.candidates {
			if each.Selector == nil || each.freeSlots() == 0 {
				continue
			}
			wanted, level := set.firstWanted(tx, each, &budget, now)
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
		taker, within := set.chooseFor(&message.Parsed{Message: msg})
		if taker == nil {
			return
		}
		taker.Receiver.Deliver(tx, q.handOut(tx, best, msg, taker, within, taker.AutoAck))
	}
}

// firstWanted finds the next message for a selector, and its level. That is -1 if there is none, or the budget is spent.
func (set *consumerSet) firstWanted(tx *store.Tx, taker *Consumer, budget *quota.Budget, now time.Duration) (wanted item, level int) {
	q := set.queue
	taker.scans = append(taker.scans, make([]scan, len(q.levels)-len(taker.scans))...)
	for level, b := range slices.Backward(q.levels) {
		s := &taker.scans[level]
		for next, ok := s.peek(tx, b, q.keys.visible); ok; next, ok = s.peek(tx, b, q.keys.visible) {
			if !expired(next.Entry, now) && (next.Key == s.wantedKey || set.selected(tx, taker, next.Entry)) {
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

func (set *consumerSet) selected(tx *store.Tx, taker *Consumer, entry store.Entry) bool {
	msg, ok := set.queue.read(tx, entry)
	return ok && taker.selects(&message.Parsed{Message: msg})
}
