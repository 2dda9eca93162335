package queue

import (
	"math"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/store"
)

// Name is the queue's name within its vhost.
func (q *Queue) Name() string { return q.Spec.Name }

// Move offers the next ready message to take, and removes it if take accepts.
// Whatever take writes is in the same record, so the message is never in both places or in neither.
func (q *Queue) Move(tx *store.Tx, take func(message message.Message, born time.Duration) bool) bool {
	head, ok := q.liveHead(tx, tx.Now())
	if !ok {
		return false
	}
	message, ok := q.read(tx, head.Entry)
	if !ok {
		q.dropIfDamaged(tx, head) // the owner hears of that change, and asks again
		return false
	}
	return q.offer(tx, head, message, take)
}

// offer removes a ready message if take accepts it.
func (q *Queue) offer(tx *store.Tx, ready item, m message.Message, take func(message.Message, time.Duration) bool) bool {
	m.Seen, m.Returns = m.Seen || q.seen(ready), q.returns.byKey[ready.Key]
	if !take(m, ready.Born) {
		return false
	}
	q.pass(ready)
	q.remove(tx, ready.level, ready.Key)
	q.Touch()
	return true
}

// Credit reports how much work the queue has, and how much its consumers could take.
func (q *Queue) Credit(*store.Tx) Credit {
	credit := Credit{
		Consumers: q.ConsumerCount(), Ready: q.Ready(), Unacked: q.held, Entered: q.stats.traffic.Entered, Acked: q.stats.traffic.Acked,
		MaxLength: math.MaxInt64, MaxBytes: math.MaxInt64,
	}
	if q.Spec.MaxLength != nil {
		credit.MaxLength = *q.Spec.MaxLength
	}
	if q.Spec.MaxBytes != nil {
		credit.MaxBytes = *q.Spec.MaxBytes
	}
	for each := range q.consumers.candidates {
		if each.Selector == nil { // it might want none of what another site would send
			credit.FreeSlots = min(credit.FreeSlots+each.freeSlots(), MaxUnacked)
		}
	}
	return credit
}

// Search is how far one taker has looked through a queue for messages that it may have.
type Search struct {
	scans []scan
}

// MoveNext is Move for a taker that may have only some messages. It passes over the
// others, for good, and says to try again if it gave up after a long run of them.
func (q *Queue) MoveNext(tx *store.Tx, search *Search, eligible func(*message.Message) bool, take func(message.Message, time.Duration) bool) (moved, again bool) {
	search.scans = append(search.scans, make([]scan, len(q.levels)-len(search.scans))...)
	var budget quota.Budget
	for level, b := range slices.Backward(q.levels) {
		s := &search.scans[level]
		for next, ok := s.peek(tx, b, q.keys.visible); ok; next, ok = s.peek(tx, b, q.keys.visible) {
			message, readable := q.read(tx, next.Entry)
			if !readable && q.dropIfDamaged(tx, next) {
				return false, true
			}
			if !readable || expired(next.Entry, tx.Now()) || !eligible(&message) {
				if s.pass(next); !budget.Spend(next.Entry, quota.StepScans) {
					return false, true
				}
				continue
			}
			return q.offer(tx, next, message, take), false
		}
	}
	return false, false
}

// ShareAll appends every message to a list without copying it, each with a Mark of 1 if a consumer may have seen it.
func (q *Queue) ShareAll(tx *store.Tx, into *store.List) {
	var lists []*store.List
	for _, b := range q.levels {
		lists = append(lists, b.list)
	}
	if q.delays.list != nil {
		lists = append(lists, q.delays.list)
	}
	for i := 0; i < len(lists); i++ {
		for entry, ok := tx.Next(lists[i], 0); ok; entry, ok = tx.Next(lists[i], entry.Key) {
			moved := store.Entry{Key: into.Last() + 1, Born: entry.Born, Transient: entry.Transient, Body: entry.Body}
			if lists[i] != q.delays.list && entry.Key <= max(q.keys.seen, q.keys.handed) {
				moved.Mark = 1
			}
			tx.Append(into, moved)
		}
	}
}
