package queue

import (
	"maps"
	"slices"

	"github.com/ferrymq/ferry/store"
)

// level is a queue's messages of one priority. Those up to the cursor have been
// handed out; of the later ones, only those that a selector picked out of turn.
type level struct {
	list      *store.List
	cursorKey uint64
	ahead     map[uint64]struct{} // handed out, beyond the cursor

	requeued keySet   // handed out and ready again
	requeues int      // how many times any message has been requeued
	lately   []uint64 // the keys of the latest of those, for scans that had passed them
}

// item is a ready message, and where it stands in its level.
type item struct {
	store.Entry
	level *level
	place place
}

type place int

const (
	returned place = iota // it is among the requeued
	atCursor
	outOfTurn
)

func (b *level) requeuedAt(tx *store.Tx, key uint64) item {
	entry, _ := tx.Next(b.list, key-1)
	return item{entry, b, returned}
}

// head is the level's next message, if that is safe to hand out.
func (b *level) head(tx *store.Tx, visibleKey uint64) (item, bool) {
	next, ok := b.nextAtCursor(tx, visibleKey)
	// A message that a selector took out of turn goes back behind older ones.
	if key := b.requeued.next(0); key != 0 && (!ok || key < next.Key) {
		return b.requeuedAt(tx, key), true
	}
	return next, ok
}

func (b *level) nextAtCursor(tx *store.Tx, visibleKey uint64) (item, bool) {
	for b.cursorKey < min(visibleKey, b.list.Last()) {
		entry, _ := tx.Next(b.list, b.cursorKey)
		if _, taken := b.ahead[entry.Key]; !taken {
			return item{entry, b, atCursor}, entry.Key <= visibleKey
		}
		b.cursorKey = entry.Key
		delete(b.ahead, entry.Key)
	}
	return item{}, false
}

// fresh is the first message after a key that has never been handed out.
func (b *level) fresh(tx *store.Tx, after uint64) (item, bool) {
	for entry, ok := tx.Next(b.list, max(after, b.cursorKey)); ok; entry, ok = tx.Next(b.list, entry.Key) {
		if _, taken := b.ahead[entry.Key]; !taken {
			return item{entry, b, outOfTurn}, true
		}
	}
	return item{}, false
}

// eachReady calls fn for every message that nobody holds.
func (b *level) eachReady(tx *store.Tx, fn func(store.Entry)) {
	for key := b.requeued.next(0); key != 0; key = b.requeued.next(key) {
		fn(b.requeuedAt(tx, key).Entry)
	}
	for next, ok := b.fresh(tx, 0); ok; next, ok = b.fresh(tx, next.Key) {
		fn(next.Entry)
	}
}

// pass marks a message as no longer ready.
func (b *level) pass(taken item) {
	switch taken.place {
	case atCursor:
		b.cursorKey = taken.Key
	case outOfTurn:
		if b.ahead == nil {
			b.ahead = map[uint64]struct{}{}
		}
		b.ahead[taken.Key] = struct{}{}
	default:
		if b.requeued.remove(taken.Key); b.requeued.len() == 0 {
			b.lately = nil
		}
	}
}

func (b *level) requeue(key uint64) {
	if b.requeued.add(key); len(b.lately) >= 2*b.maxRevisits() {
		b.lately = slices.Clone(b.lately[len(b.lately)-b.maxRevisits():])
	}
	b.lately, b.requeues = append(b.lately, key), b.requeues+1
}

// maxRevisits bounds the requeued messages that a scan goes back to one by one. With more, it reads all of them again.
// The bound grows with their number, so that a long scan is not begun anew for a few of them.
func (b *level) maxRevisits() int { return min(max(b.requeued.len(), 256), 1<<16) }

func (b *level) remove(tx *store.Tx, key uint64) {
	tx.Remove(b.list, key)
	delete(b.ahead, key)
}

func (b *level) holds(key uint64) bool {
	_, picked := b.ahead[key]
	return (picked || key <= b.cursorKey) && !b.requeued.has(key)
}

// heldEntries lists, in order, the messages that consumers hold.
func (b *level) heldEntries(tx *store.Tx) (held []store.Entry) {
	for entry, ok := tx.Next(b.list, 0); ok && entry.Key <= b.cursorKey; entry, ok = tx.Next(b.list, entry.Key) {
		if b.holds(entry.Key) {
			held = append(held, entry)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(b.ahead)) {
		if key > b.cursorKey && b.holds(key) {
			entry, _ := tx.Next(b.list, key-1)
			held = append(held, entry)
		}
	}
	return held
}
