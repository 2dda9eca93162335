package broker

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/store"
)

// scanBudget bounds how much one transaction reads in vain for selectors.
type scanBudget struct{ messages, bytes int }

func (b *scanBudget) spend(entry store.Entry) (more bool) {
	b.messages, b.bytes = b.messages+1, b.bytes+entry.Body.Size()
	return b.messages < 4*dropsPerStep && b.bytes < dropBytesPerStep
}

// scan is how far a consumer with a selector has looked through one band. What it passes over costs no memory.
type scan struct {
	freshKey    uint64
	requeuedKey uint64
}

// next is the first ready message that the scan has not looked at.
func (s *scan) next(tx *store.Tx, b *band, visibleKey uint64) (item, bool) {
	b.sortRequeued()
	later, _ := slices.BinarySearchFunc(b.requeued, s.requeuedKey, func(key, bound uint64) int {
		if key > bound {
			return -1
		}
		return 1
	})
	if later > 0 {
		s.requeuedKey = b.requeued[later-1]
		return b.requeuedAt(tx, later-1), true
	}
	found, ok := b.fresh(tx, s.freshKey)
	if ok = ok && found.Key <= visibleKey; ok {
		s.freshKey = found.Key
	}
	return found, ok
}

// serveSelectors lets consumers with selectors take, in turn, messages from behind a head that none of them wants.
func (q *Queue) serveSelectors(tx *store.Tx, now time.Duration) {
	var budget scanBudget
	for served := true; served; {
		served = false
		for _, each := range q.candidates() {
			if each.spec.Selector == nil || each.freeSlots() == 0 {
				continue
			}
			found, more := q.serveSelector(tx, each, &budget, now)
			if !more {
				q.wakeAt(now, now)
				return
			}
			served = served || found
		}
	}
}

func (q *Queue) serveSelector(tx *store.Tx, taker *consumer, budget *scanBudget, now time.Duration) (found, more bool) {
	taker.scans = append(taker.scans, make([]scan, len(q.bands)-len(taker.scans))...)
	if taker.requeuesSeen != q.requeues {
		taker.requeuesSeen = q.requeues
		for i := range taker.scans {
			taker.scans[i].requeuedKey = 0
		}
	}
	for level, b := range slices.Backward(q.bands) {
		for {
			next, ok := taker.scans[level].next(tx, b, q.visibleKey)
			if !ok {
				break
			}
			if !expired(next.Entry, now) {
				message, ok := q.read(tx, next.Entry)
				if !ok {
					return false, true
				}
				if taker.selects(&content{message: &message}) {
					q.deliver(next, message, taker.session, taker, nil, taker.spec.AutoAck)
					return true, true
				}
			}
			if !budget.spend(next.Entry) {
				return false, false
			}
		}
	}
	return false, true
}
