package broker

import (
	"sort"
	"time"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
)

// A stream keeps its messages until they pass its retention, and each consumer
// reads at its own place. A message's offset is its key less one, its Mark the
// wall clock in milliseconds when it was added, and Born the same on the age clock.

// Start is where a consumer begins to read a stream. The zero value means the next message to come.
type Start struct {
	Offset *int64     // clamped to what the stream holds
	Time   *time.Time // the first message added at or after it
	Last   bool
}

func (q *Queue) appendToStream(tx *store.Tx, entry store.Entry) {
	list := q.bands[0].list
	entry.Mark, entry.Born = q.vhost.broker.wallMillis(), tx.Now()
	if before, ok := tx.Next(list, max(list.Last(), 1)-1); ok {
		entry.Mark = max(entry.Mark, before.Mark) // a clock that is set back must not spoil the search
	}
	tx.Append(list, entry)
}

// seek gives the key after which a new consumer reads.
func (q *Queue) seek(tx *store.Tx, start Start) uint64 {
	switch {
	case start.Offset != nil:
		return min(uint64(max(*start.Offset, 0)), q.lastKey)
	case start.Last:
		return max(q.lastKey, 1) - 1
	case start.Time == nil:
		return q.lastKey
	}
	list := q.bands[0].list
	first := q.lastKey
	if oldest, ok := tx.Next(list, 0); ok {
		first = oldest.Key - 1
	}
	return first + uint64(sort.Search(int(q.lastKey-first), func(i int) bool {
		entry, ok := tx.Next(list, first+uint64(i))
		return !ok || int64(entry.Mark) >= start.Time.UnixMilli()
	}))
}

func (q *Queue) serveStream(tx *store.Tx, now time.Duration) {
	var budget effort
	for _, reader := range q.consumers {
		for reader.freeSlots() > 0 && reader.readKey < q.visibleKey {
			entry, ok := tx.Next(q.bands[0].list, reader.readKey)
			if !ok || entry.Key > q.visibleKey || q.mustLoad(tx, entry) {
				break
			}
			message, ok := q.read(tx, entry)
			if !ok {
				q.dropIfDamaged(tx, item{Entry: entry, band: q.bands[0]})
				return
			}
			reader.readKey = entry.Key
			if reader.selects(&content{message: &message}) {
				message.Seen = false
				q.hand(reader.session, reader, unacked{queue: q}, false, message, props.Table{{Name: "x-stream-offset", Value: int64(entry.Key - 1)}})
			} else if !budget.spend(entry, scansPerStep) {
				q.wakeAt(now, now)
				return
			}
		}
	}
}

// retain lets go of what has passed the stream's age or size. The newest message stays, whatever its size.
func (q *Queue) retain(tx *store.Tx, now time.Duration) {
	if q.spec.MaxAge == nil && q.spec.MaxBytes == nil {
		return
	}
	list := q.bands[0].list
	through, left := uint64(0), list.Bytes()
	for count := 0; ; count++ {
		entry, ok := tx.Next(list, through)
		if !ok || entry.Key > q.visibleKey {
			break
		}
		if count == 64*dropsPerStep {
			q.wakeAt(now, now)
			break
		}
		if age := q.spec.MaxAge; age != nil && now-entry.Born >= *age {
			q.counts.expired++
		} else if limit := q.spec.MaxBytes; limit != nil && left > *limit && entry.Key < q.lastKey {
			q.counts.overflowed++
		} else {
			if age != nil {
				q.wakeAt(max(entry.Born+min(*age, maxTTL), now+time.Second), now)
			}
			break
		}
		through, left = entry.Key, left-int64(entry.Body.Size())
	}
	if through > 0 {
		tx.Trim(list, through)
		q.handedKey, q.unsaved = max(q.handedKey, through), true // so that offsets go on after a restart
	}
}
