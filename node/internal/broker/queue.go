package broker

import (
	"time"

	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Queue is some lists in the store, and the consumers that take from them. A
// ready message costs it no memory.
type Queue struct {
	spec     routing.QueueSpec
	vhost    *vhost
	bands    []*band // by priority, from 0
	delays   delays
	owner    *Client // of an exclusive queue, or a mailbox's
	mailbox  *mailbox
	bindings map[*binding]struct{}
	declared bool // by the topology
	deleted  bool

	typePending bool // the topology makes it a stream, or no longer one, and it is still in use

	subscription *subscription // nil for an ordinary queue

	// Messages are keyed 1, 2, 3 and so on, across all bands.
	lastKey    uint64
	awaitedKey uint64 // a sync is on its way for keys up to here
	visibleKey uint64 // safe to hand out
	handedKey  uint64 // no later one has been handed out
	seenKey    uint64 // may have been handed out before the last restart

	addedBytes   int64 // of all the bodies since the queue was loaded
	visibleBytes int64 // of those up to visibleKey

	held       int                             // handed out and not yet settled
	returns    map[uint64]int64                // how often each has been requeued, where that is counted
	requeues   uint64                          // how many times any has been
	refilled   bool                            // one has been since the queue last advanced
	readyBytes int64                           // of the bodies; right only if the queue has a limit on them
	promised   struct{ messages, bytes int64 } // to the commit that is being judged

	consumers      []*consumer
	nextConsumer   int
	selective      int // how many of them have a selector
	ranked         int // and a priority
	tickets        uint64
	groups         map[string]*group
	serving        serving
	servingAskedAt time.Duration
	servingTurn    int
	usedAt         time.Duration

	lastExchange, lastRoutingKey string // reused, so that reading like messages allocates nothing

	timer   *time.Timer
	timerAt time.Duration
	counts  counts
	traffic queue.Traffic
	meter   *meter // nil while it has had no message
	unsaved bool
	loading bool // a message from a slow disk

	routingPass uint64
	touched     bool
	watched     bool // by the outlet
	pushedBack  bool // an arrival waits for room here
}

// counts are the messages that left a queue, or never entered it, other than by an ack.
type counts struct{ expired, overflowed, discarded, refused, damaged int64 }

func (q *Queue) durable() bool { return q.spec.Durable && !q.spec.Exclusive }

// size covers the messages that are ready or held, and their stored bytes.
func (q *Queue) size() (messages int, bytes int64) {
	for _, b := range q.bands {
		messages, bytes = messages+b.list.Len(), bytes+b.list.Bytes()
	}
	return messages, bytes
}

func (q *Queue) ready() int {
	messages, _ := q.size()
	return messages - q.held
}

func (q *Queue) empty() bool {
	messages, _ := q.size()
	return messages+len(q.delays.due) == 0
}

// band gives the band of a priority, which it makes if need be.
func (q *Queue) band(tx *store.Tx, priority int) *band {
	for len(q.bands) <= priority {
		q.bands = append(q.bands, &band{list: tx.List(q.listName(len(q.bands)))})
	}
	return q.bands[priority]
}

func (q *Queue) touch() {
	if !q.touched {
		q.touched = true
		q.vhost.broker.touched = append(q.vhost.broker.touched, q)
	}
}

// pass takes a message out of the ready ones, and reports whether anyone may have seen it before.
func (q *Queue) pass(taken item) (redelivered bool) {
	taken.band.pass(taken)
	q.readyBytes -= int64(bodyBytes(taken.Entry))
	q.handedKey = max(q.handedKey, taken.Key)
	return q.seen(taken)
}

func (q *Queue) seen(ready item) bool { return ready.place >= 0 || ready.Key <= q.seenKey }

func (q *Queue) remove(tx *store.Tx, from *band, key uint64) {
	from.remove(tx, key)
	q.forgetReturns(tx, key)
}

// conclude carries out a verdict on a message that a client held.
func (q *Queue) conclude(tx *store.Tx, held unacked, verdict queue.Verdict) {
	if q.deleted {
		return
	}
	q.touch()
	q.leaveGroup(held.group)
	switch {
	case held.band == nil: // a stream keeps its messages
	case verdict == queue.Unfit && q.subscription != nil && q.spec.DeadLetter == nil && q.vhost.broker.sharing != nil:
		if entry, ok := tx.Next(held.band.list, held.key-1); ok {
			q.vhost.broker.sharing.Park(tx, q, entry, "it is larger than its subscription's members here take")
		}
		q.held--
		q.remove(tx, held.band, held.key)
	case verdict == queue.Discard, verdict == queue.Unfit:
		q.killHeld(tx, held, reasonRejected)
	case verdict == queue.Requeue && q.countReturn(tx, held):
		q.killHeld(tx, held, reasonDeliveryLimit)
	case verdict == queue.Requeue:
		q.held--
		q.requeues++
		q.refilled = true
		q.readyBytes += int64(held.size)
		held.band.requeue(held.key)
	default:
		q.held--
		q.remove(tx, held.band, held.key)
	}
}

func (q *Queue) purge(tx *store.Tx) int {
	count := q.ready() + q.purgeDelayed(tx)
	for _, b := range q.bands {
		if q.held == 0 {
			tx.Trim(b.list, q.lastKey)
			q.forgetAllReturns(tx)
		} else {
			b.eachReady(tx, func(entry store.Entry) { q.remove(tx, b, entry.Key) })
		}
		b.requeued, b.ahead, b.cursorKey = nil, nil, q.lastKey
	}
	q.readyBytes = 0
	q.reveal(q.lastKey, q.addedBytes)
	q.touch()
	return count
}

func (q *Queue) notify(tx *store.Tx) {
	observer := &q.vhost.broker.observer
	if q.subscription != nil {
		q.subscriptionChanged(tx)
	}
	if q.watched {
		observer.QueueChanged(tx)
	}
	if q.pushedBack && (q.deleted || q.excessBytes(0, 0) <= waitingQuotaBytes/2 && len(q.delays.due) < maxDelayed) {
		q.pushedBack = false
		observer.QueueHasRoom(tx)
	}
}
