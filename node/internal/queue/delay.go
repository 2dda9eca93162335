package queue

import (
	"container/heap"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/store"
)

// maxDelayed bounds the delayed messages of one queue, each of which takes 16 bytes of memory.
const maxDelayed = 1 << 20

// delays is the messages that have been routed to a queue and are not yet due. An entry's Mark is its deadline.
type delays struct {
	list *store.List // nil until there is one
	due  []delayed   // a heap
}

type delayed struct{ deadline, key uint64 }

func (d *delays) Len() int      { return len(d.due) }
func (d *delays) Swap(i, j int) { d.due[i], d.due[j] = d.due[j], d.due[i] }
func (d *delays) Push(x any)    { d.due = append(d.due, x.(delayed)) }

func (d *delays) Less(i, j int) bool {
	a, b := d.due[i], d.due[j]
	return a.deadline < b.deadline || a.deadline == b.deadline && a.key < b.key
}

func (d *delays) Pop() any {
	last := d.due[len(d.due)-1]
	d.due = d.due[:len(d.due)-1]
	return last
}

func (d *delays) open(tx *store.Tx, q *Queue) {
	if d.list != nil {
		return
	}
	d.list = tx.List(delayedPrefix + q.StoreName())
	for entry, ok := tx.Next(d.list, 0); ok; entry, ok = tx.Next(d.list, entry.Key) {
		d.due = append(d.due, delayed{entry.Mark, entry.Key})
	}
	heap.Init(d)
}

func (d *delays) add(tx *store.Tx, entry store.Entry, due time.Duration) {
	entry.Key, entry.Mark = d.list.Last()+1, deadlineAt(due)
	tx.Append(d.list, entry)
	heap.Push(d, delayed{entry.Mark, entry.Key})
}

// releaseDue moves one step of the messages whose time has come to the back of the queue, without copying them.
func (q *Queue) releaseDue(tx *store.Tx, now time.Duration) {
	d, released := &q.delays, &q.engine.released
	for len(d.due) > 0 {
		next := d.due[0]
		if next.deadline >= deadlineAt(now) || !released.Within(quota.StepMessages) {
			q.wakeAt(max(timeOf(next.deadline), now), now)
			return
		}
		entry, _ := tx.Next(d.list, next.key-1)
		msg, ok := q.read(tx, entry)
		if !ok && records.IsDamaged(tx, entry) {
			tx.Remove(d.list, heap.Pop(d).(delayed).key)
			q.countDamaged(tx, 1)
			continue
		} else if !ok {
			return
		}
		parsed := message.Parsed{Message: msg}
		_ = parsed.Parse() // it was checked when it was routed
		q.insert(tx, entry, &parsed, timeOf(next.deadline)-entry.Born)
		tx.Remove(d.list, next.key)
		heap.Pop(d)
		released.Spend(entry, quota.StepMessages)
	}
	d.due = nil
}

func (d *delays) purge(tx *store.Tx) int {
	count := len(d.due)
	if count > 0 {
		tx.Trim(d.list, d.list.Last())
		d.due = nil
	}
	return count
}
