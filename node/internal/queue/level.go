package queue

import (
	"cmp"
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

	requeued       []uint64 // handed out and ready again; highest first when sorted
	requeuedSorted bool
	requeues       int      // how many times any message has been requeued
	lately         []uint64 // the keys of the latest of those, for scans that had passed them
}

// item is a ready message, and where it stands in its level.
type item struct {
	store.Entry
	level *level
	place int // its index in requeued, or one of the two below
}

const (
	atCursor  = -1
	outOfTurn = -2
)

func (b *level) sortRequeued() {
	if !b.requeuedSorted {
		slices.Sort(b.requeued)
		slices.Reverse(b.requeued)
		b.requeuedSorted = true
	}
}

func (b *level) requeuedAt(tx *store.Tx, index int) item {
	entry, _ := tx.Next(b.list, b.requeued[index]-1)
	return item{entry, b, index}
}

// head is the level's next message, if that is safe to hand out.
func (b *level) head(tx *store.Tx, visibleKey uint64) (item, bool) {
	next, ok := b.nextAtCursor(tx, visibleKey)
	b.sortRequeued()
	// A message that a selector took out of turn goes back behind older ones.
	if last := len(b.requeued) - 1; last >= 0 && (!ok || b.requeued[last] < next.Key) {
		return b.requeuedAt(tx, last), true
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
	for i := range b.requeued {
		fn(b.requeuedAt(tx, i).Entry)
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
		b.requeued = slices.Delete(b.requeued, taken.place, taken.place+1)
	}
}

func (b *level) requeue(key uint64) {
	last := len(b.requeued) - 1
	b.requeued, b.requeuedSorted = append(b.requeued, key), last < 0 || b.requeuedSorted && key < b.requeued[last]
	if len(b.lately) == maxRevisits {
		b.lately = slices.Delete(b.lately, 0, maxRevisits/2)
	}
	b.lately, b.requeues = append(b.lately, key), b.requeues+1
}

func (b *level) remove(tx *store.Tx, key uint64) {
	tx.Remove(b.list, key)
	delete(b.ahead, key)
}

// requeuedPlace is a key's index among those that are ready again.
func (b *level) requeuedPlace(key uint64) (place int, found bool) {
	b.sortRequeued()
	return slices.BinarySearchFunc(b.requeued, key, func(each, key uint64) int { return cmp.Compare(key, each) })
}

func (b *level) holds(key uint64) bool {
	_, picked := b.ahead[key]
	_, back := b.requeuedPlace(key)
	return (picked || key <= b.cursorKey) && !back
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
