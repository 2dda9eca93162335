package lanes

import (
	"container/heap"
	"time"

	"github.com/ferrymq/ferry/store"
)

// skipsPerStep bounds the messages that one transaction expires.
const skipsPerStep = 4096

// expiries is a heap of the outboxes that may hold something too old, soonest first.
type expiries []*outbox

func (h expiries) Len() int           { return len(h) }
func (h expiries) Less(i, j int) bool { return h[i].expiryAt < h[j].expiryAt }

func (h expiries) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].expiryIndex, h[j].expiryIndex = i, j
}

func (h *expiries) Push(box any) {
	box.(*outbox).expiryIndex = len(*h)
	*h = append(*h, box.(*outbox))
}

func (h *expiries) Pop() any {
	box := (*h)[len(*h)-1]
	*h, box.expiryAt = (*h)[:len(*h)-1], 0
	return box
}

// next is when the first is due, or zero.
func (h expiries) next() time.Duration {
	if len(h) == 0 {
		return 0
	}
	return h[0].expiryAt
}

// add makes sure that an outbox is looked at by the given time.
func (h *expiries) add(box *outbox, at time.Duration) {
	switch at = max(at, 1); {
	case box.expiryAt == 0:
		box.expiryAt = at
		heap.Push(h, box)
	case at < box.expiryAt:
		box.expiryAt = at
		heap.Fix(h, box.expiryIndex)
	}
}

func (o *Origin) scheduleExpiry(box *outbox, at time.Duration) {
	before := o.expiries.next()
	if o.expiries.add(box, at); o.expiries.next() != before {
		o.config.Wake()
	}
}

// expire skips what is older than its lane allows, and catches up on rules that are new.
func (o *Origin) expire(tx *store.Tx) {
	now := tx.Now()
	for budget := skipsPerStep; budget > 0 && len(o.expiries) > 0 && o.expiries.next() <= now; {
		box := heap.Pop(&o.expiries).(*outbox)
		limit := box.lane.rule.Backlog
		if limit.KeepLatest && box.latest == nil {
			o.indexSubjects(tx, box)
		}
		var removed removals
		for limit.MaxAge > 0 {
			holder, entry, ok := box.oldest(tx)
			if !ok {
				break
			}
			if deadline := entry.Born + limit.MaxAge; deadline > now || budget == 0 {
				o.expiries.add(box, max(deadline, now))
				break
			}
			budget--
			o.announceDrop(tx, holder, messageEnd(entry.Key))
			removed.trim(tx, holder, messageEnd(entry.Key), skipForAge)
		}
		box.addRemovals(tx, removed)
		o.shrank(tx, box)
		o.noteLocalWork(box)
	}
}
