package queue

import (
	"encoding/binary"
	"math"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// A queue counts how often each message has come back, if it has a delivery limit or is a quorum queue. The store keeps
// what the count would be after a crash. So under a limit a delivery is stored as a return in advance, and a clean
// shutdown takes that back. A queue with no limit writes nothing when it delivers.

// returnsPrefix is followed by the queue's store name, a slash, and the message's key.
const returnsPrefix = "broker/returns/"

func (q *Queue) returnsKey(key uint64) string {
	return returnsPrefix + q.StoreName() + "/" + strconv.FormatUint(key, 10)
}

// deliveryLimit is how often a message may come back.
func (q *Queue) deliveryLimit() (limit int64, limited bool) {
	limit = routing.ValueOf(q.Spec.DeliveryLimit)
	return limit, q.Spec.DeliveryLimit != nil && limit >= 0
}

// setReturns sets a message's count, and what that is to be after a crash. A disk that is short of its reserve is left to acknowledgements.
func (q *Queue) setReturns(tx *store.Tx, entry store.Entry, returns, afterCrash int64) {
	if q.rememberReturns(entry.Key, returns); !entry.Transient && q.engine.disk.MayMove(tx, 0) {
		tx.Put(q.returnsKey(entry.Key), binary.AppendUvarint(nil, uint64(afterCrash)))
	}
}

func (q *Queue) rememberReturns(key uint64, returns int64) {
	if q.returns == nil {
		q.returns = map[uint64]int64{}
	}
	q.returns[key] = returns
}

// failures is a message's count, or else 1 if all that is known is that a consumer may have had it.
func (q *Queue) failures(key uint64, seen bool) uint32 {
	if returns, counted := q.returns[key]; counted || !seen {
		return uint32(min(returns, math.MaxUint32))
	}
	return 1
}

func (q *Queue) forgetReturns(tx *store.Tx, key uint64) {
	if _, counted := q.returns[key]; counted {
		delete(q.returns, key)
		tx.Delete(q.returnsKey(key))
	}
}

func (q *Queue) forgetAllReturns(tx *store.Tx) {
	for key := range q.returns {
		q.forgetReturns(tx, key)
	}
}

// countDelivery makes a delivery count if the node crashes before it is settled. It reports whether the queue does that.
func (q *Queue) countDelivery(tx *store.Tx, entry store.Entry) bool {
	if _, limited := q.deliveryLimit(); !limited || entry.Transient {
		return false
	}
	q.setReturns(tx, entry, q.returns[entry.Key], q.returns[entry.Key]+1)
	return true
}

// countReturn notes that a consumer has given a message back, and reports whether that is once too often.
func (q *Queue) countReturn(tx *store.Tx, held Held, verdict Verdict) (tooOften bool) {
	returns, counted := q.returns[held.key]
	counts := counted || q.Spec.DeliveryLimit != nil || q.Spec.Is(routing.Quorum)
	limit, limited := q.deliveryLimit()
	switch {
	case q.engine.stopped: // a shutdown is not the message's fault
		return false
	case verdict == Release && !limited:
		if !counted && !held.seen { // only memory says that it has not failed, since a crash may be its fault
			q.rememberReturns(held.key, 0)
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
	q.setReturns(tx, entry, returns, returns)
	return false
}

// refundDeliveries takes back, at a clean shutdown, the counts of the deliveries that are still unsettled.
func (q *Queue) refundDeliveries(tx *store.Tx) {
	for key, returns := range q.returns {
		value, stored := tx.Get(q.returnsKey(key))
		switch afterCrash, _ := binary.Uvarint(value); {
		case returns == 0:
			q.forgetReturns(tx, key)
		case stored && int64(afterCrash) != returns:
			q.setReturns(tx, store.Entry{Key: key}, returns, returns)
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
		if queue := queues[name[len(returnsPrefix):slash]]; queue == nil || !queue.restoreReturns(tx, key, int64(returns)) {
			tx.Delete(name)
		}
	}
}

func (q *Queue) restoreReturns(tx *store.Tx, key uint64, returns int64) (kept bool) {
	for _, b := range q.levels {
		entry, ok := tx.Next(b.list, key-1)
		if !ok || entry.Key != key {
			continue
		}
		if limit, limited := q.deliveryLimit(); limited && returns > limit {
			q.readyBytes -= int64(bodyBytes(entry))
			q.kill(tx, item{Entry: entry, level: b}, reasonDeliveryLimit)
			q.saveState(tx)
			return false
		}
		q.rememberReturns(key, returns)
		return true
	}
	return false
}
