package queue

import (
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/store"
)

// Purge is the discarding of the messages that no consumer holds. The zero value has not begun.
type Purge struct {
	Count int // discarded so far

	queue   *Queue
	through uint64 // the last key when it began
}

// Step reports whether the purge is done. However long the queue is, that takes one step unless many of its messages have been handed out.
func (p *Purge) Step(tx *store.Tx, q *Queue) (done bool) {
	if p.queue != q {
		p.queue, p.through = q, q.keys.last
		p.Count += q.delays.purge(tx)
		q.keys.reveal(q.keys.last, q.keys.addedBytes)
	}
	q.Touch()
	handedOut := q.held + len(q.returns.byKey)
	for _, b := range q.levels {
		handedOut += b.requeued.len()
	}
	if handedOut <= quota.StepScans {
		p.allAtOnce(tx)
		return true
	}
	left := quota.StepScans
	for _, b := range q.levels {
		for head, ok := b.head(tx, p.through); ok && head.Key <= p.through; head, ok = b.head(tx, p.through) {
			if left--; left < 0 {
				return false
			}
			q.pass(head)
			q.remove(tx, b, head.Key)
			p.Count++
		}
	}
	return true
}

// allAtOnce empties the lists without reading them, and puts back what consumers hold.
func (p *Purge) allAtOnce(tx *store.Tx) {
	q, kept := p.queue, map[uint64]bool{}
	p.Count += q.Ready()
	for _, b := range q.levels {
		var held []store.Entry
		if q.held > 0 {
			held = b.heldEntries(tx)
		}
		if ready := b.list.Len() - len(held); ready < len(held) {
			b.eachReady(tx, func(entry store.Entry) { tx.Remove(b.list, entry.Key) })
		} else {
			tx.Trim(b.list, q.keys.last)
			for _, entry := range held {
				tx.Append(b.list, entry)
			}
		}
		for _, entry := range held {
			kept[entry.Key] = true
		}
		b.requeued, b.lately, b.ahead, b.cursorKey = keySet{}, nil, nil, q.keys.last
	}
	for key := range q.returns.byKey {
		if !kept[key] {
			q.returns.forget(tx, key)
		}
	}
	q.Limit.readyBytes = 0
	q.keys.reveal(q.keys.last, q.keys.addedBytes)
}
