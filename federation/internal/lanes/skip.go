package lanes

import (
	"maps"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// Only an origin skips. A skipped message leaves a gap in the positions, and
// the destination counts the gaps that it really meets.

func (o *Origin) applyLimits(f *flow, subject string, born time.Duration) {
	box, limit := f.box, f.box.lane.rule.Backlog
	if limit.KeepLatest {
		box.latest[subject] = placed{f, f.written}
	}
	if limit.MaxAge > 0 {
		o.scheduleExpiry(box, born+limit.MaxAge)
	}
}

// dropOldest runs once more of the current flow is on disk. It counts only what is there, or
// a backlog that overflows during every sync would never hold anything that may be sent.
func (o *Origin) dropOldest(tx *store.Tx, f *flow) {
	var removed removals
	for limit := f.box.lane.rule.Backlog; limit.Overflow == topology.DropOldest && limit.MaxBytes > 0; {
		if _, bytes := f.box.size(); bytes-f.unsyncedBytes <= limit.MaxBytes {
			break
		}
		holder, entry, _ := f.box.oldest(tx)
		if holder == f && messageEnd(entry.Key) >= f.top {
			break // a message above the limit may go alone
		}
		o.announceDrop(tx, holder, messageEnd(entry.Key))
		removed.trim(tx, holder, messageEnd(entry.Key), skipForRoom)
	}
	f.box.addRemovals(tx, removed)
}

// announceDrop tells the host of a message that a backlog's rule is about to skip.
func (o *Origin) announceDrop(tx *store.Tx, f *flow, end uint64) {
	if o.config.Dropped != nil && end > f.floor.Position {
		if first, ok := tx.Next(f.list, end-wire.Stride); ok && first.Key <= end {
			o.config.Dropped(tx, f.Lane, f.to, first.Body)
		}
	}
}

// skip removes the message that ends at a position, if the flow still has it.
func (f *flow) skip(tx *store.Tx, end uint64) {
	if end <= f.floor.Position {
		return
	}
	leading := f.leading
	for entry, ok := tx.Next(f.list, end-wire.Stride); ok && entry.Key <= end; entry, ok = tx.Next(f.list, entry.Key) {
		tx.Remove(f.list, entry.Key)
		if entry.Key != end {
			f.leading--
		} else {
			f.keepTag(entry)
		}
	}
	// Otherwise the list itself says how far the flow was written.
	if leading != f.leading || end > f.list.Last() {
		f.save(tx)
	}
}

func (o *outbox) holds(subject string) bool {
	at, ok := o.latest[subject]
	return ok && at.position > at.flow.floor.Position
}

// replace skips a message once this transaction is on disk. Were it skipped at once, a power cut
// could take both values, and a subject that changes during every sync would never be sent.
func (o *Origin) replace(tx *store.Tx, at placed) {
	var bytes int64
	list := at.flow.list
	if at.position <= at.flow.floor.Position {
		return
	}
	for entry, ok := tx.Next(list, at.position-wire.Stride); ok && entry.Key <= at.position; entry, ok = tx.Next(list, entry.Key) {
		bytes += int64(entry.Body.Size())
	}
	at.flow.box.replacedBytes += bytes
	o.replaced = append(o.replaced, extent{at, bytes})
}

func (o *Origin) skipReplaced(tx *store.Tx, replaced []extent) {
	for _, old := range replaced {
		old.flow.box.replacedBytes -= old.bytes
		old.flow.box.noteSkip(tx, skipForNewer)
		o.announceDrop(tx, old.flow, old.position)
		old.flow.skip(tx, old.position)
	}
}

// supersede replaces the held message with the same subject.
func (o *Origin) supersede(tx *store.Tx, box *outbox, subject string) {
	if box.latest == nil {
		o.indexSubjects(tx, box)
	}
	if at, ok := box.latest[subject]; ok {
		o.replace(tx, at)
	}
	if messages, _ := box.size(); int64(len(box.latest)) > 2*messages+64 {
		maps.DeleteFunc(box.latest, func(_ string, at placed) bool {
			if at.position <= at.flow.floor.Position {
				return true
			}
			entry, ok := tx.Next(at.flow.list, at.position-1)
			return !ok || entry.Key != at.position
		})
	}
}

// indexSubjects reads a backlog that was made before a restart or under another rule, and conflates it.
func (o *Origin) indexSubjects(tx *store.Tx, box *outbox) {
	box.latest = map[string]placed{}
	for _, f := range box.flows {
		for entry, ok := tx.Next(f.list, 0); ok; entry, ok = tx.Next(f.list, messageEnd(entry.Key)) {
			payload, err := readMessage(tx, f.list, entry)
			if isDamage(err) {
				continue
			} else if err != nil {
				return
			}
			subject := o.config.Subject(payload)
			if older, ok := box.latest[subject]; ok && entry.Key > f.top {
				o.replace(tx, older)
			} else if ok {
				box.noteSkip(tx, skipForNewer)
				o.announceDrop(tx, older.flow, older.position)
				older.flow.skip(tx, older.position)
			}
			box.latest[subject] = placed{f, messageEnd(entry.Key)}
		}
	}
}
