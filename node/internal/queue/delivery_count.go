package queue

import (
	"encoding/binary"
	"math"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// returnCounts is how often each message has come back, if its queue has a delivery limit or is a quorum queue. The store keeps
// what the count would be after a crash. So under a limit a delivery is stored as a return in advance, and a clean
// shutdown takes that back. A queue with no limit writes nothing when it delivers.
type returnCounts struct {
	queue *Queue
	byKey map[uint64]int64
}

// returnsPrefix is followed by the queue's store name, a slash, and the message's key.
const returnsPrefix = "broker/returns/"

func (c *returnCounts) storeKey(key uint64) string {
	return returnsPrefix + c.queue.StoreName() + "/" + strconv.FormatUint(key, 10)
}

// limit is how often a message may come back.
func (c *returnCounts) limit() (limit int64, limited bool) {
	limit = routing.ValueOf(c.queue.Spec.DeliveryLimit)
	return limit, c.queue.Spec.DeliveryLimit != nil && limit >= 0
}

// set sets a message's count, and what that is to be after a crash. A disk that is short of its reserve is left to acknowledgements.
func (c *returnCounts) set(tx *store.Tx, entry store.Entry, returns, afterCrash int64) {
	if c.remember(entry.Key, returns); !entry.Transient && c.queue.engine.disk.MayMove(tx, 0) {
		tx.Put(c.storeKey(entry.Key), binary.AppendUvarint(nil, uint64(afterCrash)))
	}
}

func (c *returnCounts) remember(key uint64, returns int64) {
	if c.byKey == nil {
		c.byKey = map[uint64]int64{}
	}
	c.byKey[key] = returns
}

// failures is a message's count, or else 1 if all that is known is that a consumer may have had it.
func (c *returnCounts) failures(key uint64, seen bool) uint32 {
	if returns, counted := c.byKey[key]; counted || !seen {
		return uint32(min(returns, math.MaxUint32))
	}
	return 1
}

func (c *returnCounts) forget(tx *store.Tx, key uint64) {
	if _, counted := c.byKey[key]; counted {
		delete(c.byKey, key)
		tx.Delete(c.storeKey(key))
	}
}

func (c *returnCounts) forgetAll(tx *store.Tx) {
	for key := range c.byKey {
		c.forget(tx, key)
	}
}

// countDelivery makes a delivery count if the node crashes before it is settled. It reports whether the queue does that.
func (c *returnCounts) countDelivery(tx *store.Tx, entry store.Entry) bool {
	if _, limited := c.limit(); !limited || entry.Transient {
		return false
	}
	c.set(tx, entry, c.byKey[entry.Key], c.byKey[entry.Key]+1)
	return true
}

// countReturn notes that a consumer has given a message back, and reports whether that is once too often.
func (c *returnCounts) countReturn(tx *store.Tx, held Held, verdict Verdict) (tooOften bool) {
	returns, counted := c.byKey[held.key]
	counts := counted || c.queue.Spec.DeliveryLimit != nil || c.queue.Spec.Is(routing.Quorum)
	limit, limited := c.limit()
	switch {
	case c.queue.engine.stopped: // a shutdown is not the message's fault
		return false
	case verdict == Release && !limited:
		if !counted && !held.seen { // only memory says that it has not failed, since a crash may be its fault
			c.remember(held.key, 0)
		}
		return false
	case verdict == Release: // it gets back the return that was stored in advance
	case !counts && verdict == Requeue:
		return false
	case !counts && held.seen:
		returns = 2 // its consumer was told of one failure
	default:
		if returns++; limited && returns > limit {
			return true
		}
	}
	entry, _ := tx.Next(held.level.list, held.key-1)
	c.set(tx, entry, returns, returns)
	return false
}

// refund takes back, at a clean shutdown, the counts of the deliveries that are still unsettled.
func (c *returnCounts) refund(tx *store.Tx) {
	for key, returns := range c.byKey {
		value, stored := tx.Get(c.storeKey(key))
		switch afterCrash, _ := binary.Uvarint(value); {
		case returns == 0:
			c.forget(tx, key)
		case stored && int64(afterCrash) != returns:
			c.set(tx, store.Entry{Key: key}, returns, returns)
		}
	}
}

// loadReturns gives the queues, by their store names, their counts. It discards the messages that a crash has taken over the limit.
func loadReturns(tx *store.Tx, queues map[string]*Queue) {
	for _, name := range tx.Keys(returnsPrefix) {
		slash := strings.LastIndexByte(name, '/')
		key, _ := strconv.ParseUint(name[slash+1:], 10, 64)
		value, _ := tx.Get(name)
		returns, _ := binary.Uvarint(value)
		if queue := queues[name[len(returnsPrefix):slash]]; queue == nil || !queue.returns.restore(tx, key, int64(returns)) {
			tx.Delete(name)
		}
	}
}

func (c *returnCounts) restore(tx *store.Tx, key uint64, returns int64) (kept bool) {
	for _, b := range c.queue.levels {
		entry, ok := tx.Next(b.list, key-1)
		if !ok || entry.Key != key {
			continue
		}
		if limit, limited := c.limit(); limited && returns > limit {
			c.queue.Limit.readyBytes -= int64(bodyBytes(entry))
			c.queue.kill(tx, item{Entry: entry, level: b}, reasonDeliveryLimit)
			c.queue.saveState(tx)
			return false
		}
		c.remember(key, returns)
		return true
	}
	return false
}

// ForgetReturns drops as many delivery counts as a budget allows, ahead of the queue's deletion, and reports whether none is left.
func (q *Queue) ForgetReturns(tx *store.Tx, budget *quota.Step) (done bool) {
	for key := range q.returns.byKey {
		if !budget.Take(quota.OneMessage) {
			return false
		}
		q.returns.forget(tx, key)
	}
	return true
}
