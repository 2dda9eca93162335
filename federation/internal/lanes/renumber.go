package lanes

import (
	"github.com/ferrymq/ferry/federation/internal/wire"
	"github.com/ferrymq/ferry/store"
)

// A node that is turned back with its memory, as by a snapshot of a virtual machine, keeps its epoch.
// It then gives new messages the numbers of old ones, and the destination would take them for repeats.
const (
	// maxRenumbered bounds one record. What came after the snapshot is the newest.
	maxRenumbered = 1 << 16
	// maxPosition leaves room to go on, whatever a neighbour claims.
	maxPosition = 1 << 62
)

// isOvertaken reports whether a neighbour knows of a position that this process never sent.
// An earlier epoch is left alone: it may come from a copy of the disk, whose messages have crossed already.
func (e *Engine) isOvertaken(f *flow, known uint64) bool {
	return f.isOwn() && f.Epoch == e.config.Epoch && known < maxPosition && known > max(f.offered, f.floor.Position)
}

// catchUp renumbers a flow if a receipt's position calls for that, and reports whether the receipt may be followed.
// It does so once for each sync, or one frame of receipts could have a backlog rewritten hundreds of times.
func (e *Engine) catchUp(tx *store.Tx, f *flow, known uint64) bool {
	switch {
	case !e.isOvertaken(f, known):
	case f.renumbering:
		f.overtakenTo = max(f.overtakenTo, messageEnd(known))
	default:
		e.renumber(tx, f, messageEnd(known))
	}
	return f.overtakenTo == 0
}

// finishRenumbering takes up what was heard while a renumbering went to the disk.
func (e *Engine) finishRenumbering(tx *store.Tx, f *flow) {
	known := f.overtakenTo
	if f.renumbering, f.overtakenTo = false, 0; known == 0 {
		return
	}
	e.renumber(tx, f, known)
	if f.link != nil {
		e.startAttempt(f, mustProbe, f.floor.Position) // for the receipts that were not followed
		f.schedule()
	}
}

// renumber moves the messages whose numbers are taken to the end of their flow. Some may thus arrive twice.
func (e *Engine) renumber(tx *store.Tx, f *flow, known uint64) {
	l, last := f.box.lane, min(known, f.written)
	f.offered, f.top, f.written = max(f.offered, known), max(f.top, known), max(f.written, known)
	subjects := f.latestSubjects()
	moved, end := 0, uint64(0)
	from := last - min(last, maxRenumbered*wire.Stride)
	for entry, ok := tx.Next(f.list, from); ok && entry.Key <= last; entry, ok = tx.Next(f.list, entry.Key) {
		if messageEnd(entry.Key) != end {
			subject, isLatest := subjects[messageEnd(entry.Key)]
			if subjects != nil && !isLatest {
				f.skip(tx, messageEnd(entry.Key)) // moved, it would come after the value that replaces it
				continue
			}
			moved, end, f.written = moved+1, messageEnd(entry.Key), f.written+wire.Stride
			if isLatest {
				f.box.latest[subject] = placed{f, f.written}
			}
		}
		l.sequence++
		tx.Append(f.list, store.Entry{Key: f.written - (end - entry.Key), Mark: l.sequence<<1 | entry.Mark&1, Born: entry.Born, Body: entry.Body})
		tx.Remove(f.list, entry.Key)
	}
	f.box.forkedAt, f.spoiled = max(tx.Now(), 1), nil
	f.save(tx)
	if !f.unsynced {
		f.unsynced, e.unsynced = true, append(e.unsynced, f)
	}
	f.renumbering = true
	tx.AfterSync(func(tx *store.Tx) { e.finishRenumbering(tx, f) })
	e.Finish(tx)
	e.config.Logger.Warn("a destination has more than this node has sent: it was copied or turned back while it ran",
		"lane", f.Lane, "to", f.to, "sent_again", moved)
}

// latestSubjects gives the subjects of the values that nothing has replaced, by position. It is nil if none are indexed.
func (f *flow) latestSubjects() map[uint64]string {
	if f.box.latest == nil {
		return nil
	}
	subjects := map[uint64]string{}
	for subject, at := range f.box.latest {
		if at.flow == f {
			subjects[at.position] = subject
		}
	}
	return subjects
}
