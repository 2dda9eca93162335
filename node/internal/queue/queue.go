package queue

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/alarm"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Queue is some lists in the store, and the consumers that take from them. A ready message costs it no memory.
type Queue struct {
	// Spec is read freely, and changed with Respecify.
	Spec routing.QueueSpec

	Limit   Limit
	Browser Browser

	engine *Engine
	owner  Owner
	vhost  string

	levels    []*level // by priority, from 0
	delays    delays
	keys      keys
	consumers consumerSet
	gate      gate
	alarm     alarm.Alarm
	alarmAt   time.Duration
	stats     stats

	held     int // handed out and not yet settled
	returns  returnCounts
	usedAt   time.Duration
	lastRead struct{ exchange, key string } // reused, so that reading like messages allocates nothing

	refilled  bool // a message has been requeued since the queue last advanced
	mayExpire bool // some message may have a deadline
	loading   bool // a message from a slow disk
	touched   bool
	deleted   bool
}

// Owner is the vhost, as one queue needs it. Its methods run inside a transaction.
type Owner interface {
	// Advanced says that the queue's messages or consumers may have changed.
	Advanced(tx *store.Tx)
	// Watched reports whether something other than a consumer uses the queue, so that it must not expire.
	Watched() bool
	// Expired asks for the queue to be deleted, since it has gone unused for too long.
	Expired(tx *store.Tx)
	// Park reports whether it has set aside a message that was too large for its consumer.
	Park(tx *store.Tx, entry store.Entry) bool
}

// keys is how far a queue has got. Its messages are keyed 1, 2, 3 and so on, across all priority levels.
type keys struct {
	last    uint64
	awaited uint64 // a sync is on its way for keys up to here
	visible uint64 // safe to hand out
	handed  uint64 // no later one has been handed out
	seen    uint64 // may have been handed out before the last restart

	addedBytes   int64 // of all the bodies since the queue was loaded
	visibleBytes int64 // of those up to visible
}

// reveal lets the messages up to a key be handed out.
func (k *keys) reveal(key uint64, addedBytes int64) {
	k.visible, k.visibleBytes = max(k.visible, key), max(k.visibleBytes, addedBytes)
}

// Touch makes the queue advance at the end of the transaction.
func (q *Queue) Touch() {
	if !q.touched {
		q.touched, q.engine.touched = true, append(q.engine.touched, q)
	}
}

// Use starts the time after which an unused queue expires anew.
func (q *Queue) Use(tx *store.Tx) {
	q.usedAt = tx.Now()
	q.Touch()
}

// Respecify gives the queue other options.
func (q *Queue) Respecify(tx *store.Tx, spec routing.QueueSpec) {
	q.Spec = spec
	q.saveState(tx)
	q.Limit.measure(tx)
}

// Deleted reports whether Delete has been called. Deliveries may still be settled, to no effect.
func (q *Queue) Deleted() bool { return q.deleted }

// Delete drops the queue's messages and state, and returns its consumers and browsers, which it cancels.
func (q *Queue) Delete(tx *store.Tx) (cancelled []*Consumer) {
	q.deleted = true
	cancelled = slices.AppendSeq(slices.Collect(q.Consumers), q.Browser.consumers.each)
	for _, each := range cancelled {
		each.cancelled = true
		q.consumers.open.remove(&each.inOpen)
	}
	q.engine.alarms.Cancel(&q.alarm)
	if q.Durable() {
		tx.Delete(statePrefix + q.StoreName())
		q.returns.forgetAll(tx)
	}
	for _, b := range q.levels {
		tx.Drop(b.list)
	}
	if q.delays.list != nil {
		tx.Drop(q.delays.list)
	}
	q.consumers.all, q.Browser.consumers, q.levels, q.delays = line{}, line{}, nil, delays{}
	return cancelled
}

// Stop stores what a clean shutdown knows, and a crash would not.
func (q *Queue) Stop(tx *store.Tx) {
	q.engine.alarms.Cancel(&q.alarm)
	q.gate.shut(tx)
	q.returns.refund(tx)
}

// Durable reports whether the queue outlasts a restart.
func (q *Queue) Durable() bool { return q.Spec.Durable && !q.Spec.Exclusive }

// Size covers the messages that are ready or held, and their stored bytes.
func (q *Queue) Size() (messages int, bytes int64) {
	for _, b := range q.levels {
		messages, bytes = messages+b.list.Len(), bytes+b.list.Bytes()
	}
	return messages, bytes
}

// Ready counts the messages that nobody holds, other than delayed ones.
func (q *Queue) Ready() int {
	messages, _ := q.Size()
	return messages - q.held
}

// Empty reports whether the queue has no message at all.
func (q *Queue) Empty() bool {
	messages, _ := q.Size()
	return messages+len(q.delays.due) == 0
}

// level gives the level of a priority, which it makes if need be.
func (q *Queue) level(tx *store.Tx, priority int) *level {
	for len(q.levels) <= priority {
		q.levels = append(q.levels, &level{list: tx.List(q.listName(len(q.levels)))})
	}
	return q.levels[priority]
}

// pass takes a message out of the ready ones, and reports whether anyone may have seen it before.
func (q *Queue) pass(taken item) (redelivered bool) {
	taken.level.pass(taken)
	q.Limit.readyBytes -= int64(bodyBytes(taken.Entry))
	q.keys.handed = max(q.keys.handed, taken.Key)
	return q.seen(taken)
}

func (q *Queue) seen(ready item) bool { return ready.place == returned || ready.Key <= q.keys.seen }

func (q *Queue) remove(tx *store.Tx, from *level, key uint64) {
	from.remove(tx, key)
	q.returns.forget(tx, key)
}
