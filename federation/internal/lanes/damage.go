package lanes

import (
	"errors"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/varint"
)

// An origin sends an empty piece in place of one that its disk has damaged. Relays pass that on
// like any other, and the destination counts the message as damaged. Any other holder's
// damaged copy is only a cache, so it goes back to before that message and asks again.

// maxStandIns bounds the holes of one flow that are filled after changes were lost.
const maxStandIns = 1 << 22

var errDamagedAtOrigin = errors.New("the origin's copy of the message was damaged")

// spoil notes that one of the origin's pieces cannot be read, so that an empty one goes in its place.
func (f *flow) spoil(position uint64) {
	if f.spoiled == nil {
		f.spoiled = map[uint64]struct{}{}
	}
	f.spoiled[messageEnd(position)] = struct{}{}
}

// spoiledMessages counts those that the destination has yet to hear of.
func (f *flow) spoiledMessages() int64 {
	maps.DeleteFunc(f.spoiled, func(end uint64, _ struct{}) bool { return end <= f.floor.Position })
	return int64(len(f.spoiled))
}

// refetch forgets the segments that reach above a position, and asks its senders for that again.
func (r *relay) refetch(tx *store.Tx, f *flow, keep uint64) {
	before := f.heldBytes()
	keep = f.wholeSegments(tx, keep)
	for entry, ok := tx.Next(f.segments, keep); ok; entry, ok = tx.Next(f.segments, entry.Key) {
		tx.Remove(f.segments, entry.Key)
	}
	for entry, ok := tx.Next(f.list, keep); ok; entry, ok = tx.Next(f.list, entry.Key) {
		if tx.Remove(f.list, entry.Key); entry.Key%wire.Stride != 0 {
			f.leading--
		}
	}
	r.heldBytes -= before - f.heldBytes()
	f.top, f.written = max(keep, f.floor.Position), max(keep, f.floor.Position)
	f.save(tx)
	for _, g := range f.inboundFlows {
		if g.verdict == wire.Taking {
			g.verdict = wire.Resend
			g.changed()
		}
	}
	if r.full {
		r.full = false
		r.engine.Retry(tx)
	}
}

// rewind goes back to the start of the message that has partly arrived.
func (p *epoch) rewind(tx *store.Tx) {
	p.dropParts(tx)
	p.position -= p.position % wire.Stride
}

// adoptOrphans makes a record for each of this site's own lists that has lost its own. It precedes loading.
func (e *Engine) adoptOrphans(tx *store.Tx) {
	for _, prefix := range []string{relayedPrefix, segmentsPrefix} {
		for _, name := range tx.Lists(prefix) {
			if _, found := tx.Get(relayedPrefix + name[len(prefix):]); !found {
				tx.Drop(tx.List(name))
			}
		}
	}
	for _, name := range tx.Lists(flowPrefix) {
		if _, found := tx.Get(name); found {
			continue
		}
		if wire.ReadName(varint.NewReader([]byte(name[len(flowPrefix):]))) == e.config.Site {
			put(tx, name, append([]uint64{1}, make([]uint64, flowFields-1)...)...)
		} else {
			tx.Drop(tx.List(name))
		}
	}
}

// mend deals with the damage that the store has found. It follows loading.
func (e *Engine) mend(tx *store.Tx) {
	for _, f := range slices.Collect(maps.Values(e.flows)) {
		switch {
		case !tx.Incomplete():
		case f.isOwn():
			f.fillHoles(tx)
		default:
			e.relay.refetch(tx, f, 0) // it may have holes
			f.leading = 0
			f.save(tx)
		}
		for _, entry := range tx.Damaged(f.list) {
			if !f.isOwn() {
				e.relay.refetch(tx, f, entry.Key-1)
				break
			}
			f.spoil(entry.Key)
		}
	}
	if !tx.Incomplete() {
		return
	}
	e.relay.heldBytes = 0
	for _, in := range e.Inboxes.byLane {
		for _, p := range in.epochs {
			if p.position%wire.Stride != 0 {
				p.rewind(tx)
				p.save(tx)
			}
		}
	}
}

// fillHoles puts an empty piece wherever a message is missing, since it is no longer known that a rule skipped it.
func (f *flow) fillHoles(tx *store.Tx) {
	var entries []store.Entry
	next, empty, standIns := f.floor.Position+wire.Stride, tx.Write(), 0
	fillBelow := func(position uint64, like store.Entry) {
		for ; next < position && standIns < maxStandIns; next, standIns = next+wire.Stride, standIns+1 {
			entries = append(entries, store.Entry{Key: next, Mark: like.Mark &^ 1, Born: like.Born, Body: empty})
			f.spoiled[next] = struct{}{}
		}
	}
	last := store.Entry{Born: tx.Now()}
	f.leading, f.spoiled = 0, map[uint64]struct{}{}
	for entry, ok := tx.Next(f.list, f.floor.Position); ok; entry, ok = tx.Next(f.list, entry.Key) {
		fillBelow(entry.Key, entry)
		if entries, last, next = append(entries, entry), entry, (entry.Key/wire.Stride+1)*wire.Stride; entry.Key%wire.Stride != 0 {
			f.leading++
		}
	}
	fillBelow(f.written+1, last)
	if standIns == 0 {
		tx.Trim(f.list, f.floor.Position)
	} else {
		tx.Trim(f.list, f.list.Last())
		for _, entry := range entries {
			tx.Append(f.list, entry)
		}
	}
	f.save(tx)
}
