package broker

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/store"
)

// waitingQuotaBytes is how much may arrive from other sites and wait behind a
// full queue, so that it holds up no other queue, before its lane is pushed back.
const waitingQuotaBytes = 64 << 20

// maxTTL keeps a deadline from overflowing the clock.
const maxTTL = 100 * 365 * 24 * time.Hour

// Queue is a list in the store, and the consumers that take from it. A ready
// message costs it no memory.
type Queue struct {
	spec     QueueSpec
	vhost    *vhost
	list     *store.List
	owner    *Client // of an exclusive queue
	bindings map[*binding]struct{}
	declared bool // by the topology
	deleted  bool

	// Messages are keyed 1, 2, 3 and so on, and cursorKey <= visibleKey <= lastKey.
	lastKey    uint64
	awaitedKey uint64 // a sync is on its way for keys up to here
	visibleKey uint64 // safe to hand out
	cursorKey  uint64 // handed out at least once, or gone
	seenKey    uint64 // may have been handed out before the last restart

	requeued       []uint64 // keys behind the cursor that are ready again, highest first when sorted
	requeuedSorted bool
	held           int      // handed out and not yet settled
	rejected       []uint64 // held keys that consumers have discarded, and that are yet to be killed
	readyBytes     int64    // of the bodies; right only if the queue has a limit on them

	consumers    []*consumer
	nextConsumer int
	serving      serving
	servingTurn  int

	lastExchange, lastRoutingKey string // reused, so that reading like messages allocates nothing

	timer   *time.Timer
	timerAt time.Duration
	counts  counts
	unsaved bool

	routingPass uint64
	touched     bool
	watched     bool // by the outlet
	pushedBack  bool // an arrival waits for room here
}

// counts are the messages that left a queue, or never entered it, other than by an ack.
type counts struct{ expired, overflowed, discarded, refused int64 }

func (q *Queue) durable() bool { return q.spec.Durable && !q.spec.Exclusive }

func (q *Queue) ready() int { return q.list.Len() - q.held }

// measure adds up the ready bodies, for a queue that was loaded or has been given a limit on them.
func (q *Queue) measure(tx *store.Tx) {
	if q.spec.MaxBytes == nil {
		return
	}
	q.readyBytes = 0
	for _, key := range q.requeued {
		entry, _ := tx.Next(q.list, key-1)
		q.readyBytes += int64(bodyBytes(entry))
	}
	for entry, ok := tx.Next(q.list, q.cursorKey); ok; entry, ok = tx.Next(q.list, entry.Key) {
		q.readyBytes += int64(bodyBytes(entry))
	}
}

func (q *Queue) rejectsWhenFull() bool {
	return q.spec.Overflow != nil && *q.spec.Overflow == RejectNew
}

// excessBytes is how far the ready messages would pass the queue's limits with
// some more added, estimated in bytes. It is zero within the limits.
func (q *Queue) excessBytes(moreMessages int, moreBytes int64) (excess int64) {
	count, size := int64(q.ready()+moreMessages), q.readyBytes+moreBytes
	if limit := q.spec.MaxLength; limit != nil && count > *limit {
		excess = max(1, q.list.Bytes()/max(1, int64(q.list.Len()))*(count-*limit))
	}
	if limit := q.spec.MaxBytes; limit != nil {
		excess = max(excess, size-*limit)
	}
	return excess
}

// admitted is how many of the ready messages fit the queue's limits. The rest
// came from other sites, and wait their turn behind them.
func (q *Queue) admitted() int {
	count := int64(q.ready())
	if limit := q.spec.MaxBytes; limit != nil && q.readyBytes > *limit {
		count = min(count, *limit/max(1, q.readyBytes/max(1, count)))
	}
	if limit := q.spec.MaxLength; limit != nil {
		count = min(count, *limit)
	}
	return int(count)
}

func (q *Queue) admit(r *Routing) Outcome {
	if !q.rejectsWhenFull() {
		return Placed
	}
	switch {
	case r.Source == FromClient && q.excessBytes(1, int64(len(r.Message.Body))) > 0:
		q.counts.refused++
		q.unsaved = true
		q.touch()
		return Rejected
	case r.Source == FromSite && q.excessBytes(0, 0) >= waitingQuotaBytes:
		q.pushedBack = true
		return MustWait
	}
	return Placed
}

func (q *Queue) enqueue(tx *store.Tx, r *Routing) {
	q.lastKey++
	entry := store.Entry{Key: q.lastKey, Born: r.Born, Body: r.Stored(tx), Transient: !r.Message.Persistent || !q.durable()}
	var deadline uint64
	if r.expires {
		deadline = deadlineAt(r.expiresAt)
	}
	if ttl := q.spec.MessageTTL; ttl != nil {
		if own := deadlineAt(tx.Now() + min(*ttl, maxTTL)); deadline == 0 || own < deadline {
			deadline = own
		}
	}
	entry.Mark = mark(deadline, entry.Body.Size()-len(r.Message.Body))
	q.readyBytes += int64(bodyBytes(entry))
	tx.Append(q.list, entry)
	// Until an arrival is on disk its origin may send it again, so nobody may see it.
	if entry.Transient && r.Source == FromClient && q.visibleKey == q.lastKey-1 {
		q.visibleKey = q.lastKey
	}
	r.mustSync = r.mustSync || !entry.Transient
	q.touch()
}

func (q *Queue) touch() {
	if !q.touched {
		q.touched = true
		q.vhost.broker.touched = append(q.vhost.broker.touched, q)
	}
}

// head is the next message to hand out.
func (q *Queue) head(tx *store.Tx) (store.Entry, bool) {
	after := q.cursorKey
	if len(q.requeued) > 0 {
		if !q.requeuedSorted {
			slices.Sort(q.requeued)
			slices.Reverse(q.requeued)
			q.requeuedSorted = true
		}
		after = q.requeued[len(q.requeued)-1] - 1
	} else if after >= q.visibleKey {
		return store.Entry{}, false
	}
	entry, ok := tx.Next(q.list, after)
	return entry, ok && entry.Key <= q.visibleKey
}

// pass moves on from the head, and reports whether anyone may have seen it before.
func (q *Queue) pass(head store.Entry) (redelivered bool) {
	q.readyBytes -= int64(bodyBytes(head))
	if len(q.requeued) > 0 {
		q.requeued = q.requeued[:len(q.requeued)-1]
		return true
	}
	q.cursorKey = head.Key
	return head.Key <= q.seenKey
}

func (q *Queue) release(held unacked) bool {
	if q.deleted {
		return false
	}
	q.held--
	q.touch()
	return true
}

func (q *Queue) settle(tx *store.Tx, held unacked) {
	if q.release(held) {
		tx.Remove(q.list, held.key)
	}
}

func (q *Queue) requeue(held unacked) {
	if q.release(held) {
		q.requeued, q.requeuedSorted = append(q.requeued, held.key), false
		q.readyBytes += int64(held.size)
	}
}

func (q *Queue) discard(held unacked) {
	if !q.deleted {
		q.rejected = append(q.rejected, held.key)
		q.touch()
	}
}

func (q *Queue) purge(tx *store.Tx) int {
	count := q.ready()
	if q.held == 0 {
		tx.Trim(q.list, q.lastKey)
	} else {
		for _, key := range q.requeued {
			tx.Remove(q.list, key)
		}
		for entry, ok := tx.Next(q.list, q.cursorKey); ok; entry, ok = tx.Next(q.list, entry.Key) {
			tx.Remove(q.list, entry.Key)
		}
	}
	q.requeued, q.readyBytes, q.cursorKey, q.visibleKey = nil, 0, q.lastKey, q.lastKey
	q.touch()
	return count
}

func (q *Queue) notify(tx *store.Tx) {
	outlet := q.vhost.broker.outlet
	if q.watched {
		outlet.QueueChanged(tx)
	}
	if q.pushedBack && (q.deleted || q.excessBytes(0, 0) <= waitingQuotaBytes/2) {
		q.pushedBack = false
		outlet.QueueHasRoom(tx)
	}
}
