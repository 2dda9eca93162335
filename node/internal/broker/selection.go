package broker

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/store"
)

// scan is how far a consumer with a selector has looked through one band. What it passes over costs no memory.
type scan struct {
	freshKey    uint64
	requeuedKey uint64
	wantedKey   uint64 // its latest match, which need not be read again
}

// peek is the first ready message that the scan has not passed over.
func (s *scan) peek(tx *store.Tx, b *band, visibleKey uint64) (item, bool) {
	found, ok := b.fresh(tx, s.freshKey)
	if ok = ok && found.Key <= visibleKey; ok {
		s.freshKey = found.Key - 1
	} else {
		s.freshKey = visibleKey
	}
	b.sortRequeued()
	later, _ := slices.BinarySearchFunc(b.requeued, s.requeuedKey, func(key, bound uint64) int {
		if key > bound {
			return -1
		}
		return 1
	})
	if later > 0 && (!ok || b.requeued[later-1] < found.Key) {
		return b.requeuedAt(tx, later-1), true
	}
	return found, ok
}

func (s *scan) pass(unwanted item) {
	if unwanted.place == outOfTurn {
		s.freshKey = unwanted.Key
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
		for _, each := range q.candidates() {
			if each.spec.Selector == nil || each.freeSlots() == 0 {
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
		message, ok := q.read(tx, best.Entry)
		if !ok {
			q.dropIfDamaged(tx, best)
			return
		}
		taker := q.choose(&content{message: &message})
		q.deliver(tx, best, message, taker.channel, taker, nil, taker.spec.AutoAck)
	}
}

// firstWanted finds the next message for a selector, and its band. That is -1 if there is none, or the budget is spent.
func (q *Queue) firstWanted(tx *store.Tx, taker *consumer, budget *quota.Budget, now time.Duration) (wanted item, level int) {
	taker.scans = append(taker.scans, make([]scan, len(q.bands)-len(taker.scans))...)
	if taker.requeuesSeen != q.requeues {
		taker.requeuesSeen = q.requeues
		for i := range taker.scans {
			taker.scans[i].requeuedKey = 0
		}
	}
	for level, b := range slices.Backward(q.bands) {
		s := &taker.scans[level]
		for next, ok := s.peek(tx, b, q.visibleKey); ok; next, ok = s.peek(tx, b, q.visibleKey) {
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

func (q *Queue) selected(tx *store.Tx, taker *consumer, entry store.Entry) bool {
	message, ok := q.read(tx, entry)
	return ok && taker.selects(&content{message: &message})
}
