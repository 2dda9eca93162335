package queue

import (
	"container/heap"
	"slices"

	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

func (q *Queue) countDamaged(tx *store.Tx, count int) {
	q.stats.counts.Damaged += int64(count)
	if q.Spec.Is(routing.Stream) {
		q.keys.handed = q.keys.last // so that offsets go on after a restart
	}
	q.saveState(tx)
	records.CountDamaged(tx, records.InQueue, count)
}

// dropIfDamaged lets go of a ready message that could not be read, and reports whether it did.
func (q *Queue) dropIfDamaged(tx *store.Tx, ready item) bool {
	if !records.IsDamaged(tx, ready.Entry) {
		return false
	}
	if !q.Spec.Is(routing.Stream) {
		q.pass(ready)
	}
	q.remove(tx, ready.level, ready.Key)
	q.countDamaged(tx, 1)
	q.Touch()
	return true
}

// dropDamaged lets go of all that a queue which is being loaded is known to have lost.
func (q *Queue) dropDamaged(tx *store.Tx) {
	count := 0
	for _, b := range q.levels {
		for _, entry := range tx.Damaged(b.list) {
			b.remove(tx, entry.Key)
			count++
		}
	}
	if d := &q.delays; d.list != nil {
		gone := map[uint64]bool{}
		for _, entry := range tx.Damaged(d.list) {
			gone[entry.Key] = tx.Remove(d.list, entry.Key)
		}
		d.due, count = slices.DeleteFunc(d.due, func(each delayed) bool { return gone[each.key] }), count+len(gone)
		heap.Init(d)
	}
	if count > 0 {
		q.countDamaged(tx, count)
	}
}
