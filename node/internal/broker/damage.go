package broker

import (
	"container/heap"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

func (q *Queue) countDamaged(tx *store.Tx, count int) {
	q.counts.damaged += int64(count)
	if q.spec.Is(routing.Stream) {
		q.handedKey = q.lastKey // so that offsets go on after a restart
	}
	q.saveState(tx)
	records.CountDamaged(tx, records.InQueue, count)
}

// dropIfDamaged lets go of a ready message that could not be read, and reports whether it did.
func (q *Queue) dropIfDamaged(tx *store.Tx, ready item) bool {
	if !records.IsDamaged(tx, ready.Entry) {
		return false
	}
	if !q.spec.Is(routing.Stream) {
		q.pass(ready)
	}
	q.remove(tx, ready.band, ready.Key)
	q.countDamaged(tx, 1)
	q.touch()
	return true
}

// dropDamaged lets go of all that a queue which is being loaded is known to have lost.
func (q *Queue) dropDamaged(tx *store.Tx) {
	count := 0
	for _, b := range q.bands {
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

// reviveQueue gives messages whose queue's definition was lost a plain queue of the same name.
func (b *Broker) reviveQueue(tx *store.Tx, storeName string) *Queue {
	length, rest, _ := strings.Cut(storeName, ":")
	n, err := strconv.Atoi(length)
	if err != nil || n >= len(rest) {
		return nil
	}
	queue := b.ensureVhost(rest[:n]).addQueue(tx, routing.QueueSpec{Name: rest[n+1:], Durable: true})
	queue.save(tx)
	b.logger.Warn("a queue's definition was lost, so its messages are in a plain durable queue", "vhost", rest[:n], "queue", queue.spec.Name)
	return queue
}
