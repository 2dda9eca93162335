package queue

import (
	"slices"
	"sort"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/store"
)

// A stream keeps its messages until they pass its retention, and each consumer
// reads at its own place. A message's offset is its key less one, its Mark the
// wall clock in milliseconds when it was added, and Born the same on the age clock.

// firstPlausibleMark is the year 2000. A wall clock that reads less has not been set.
const firstPlausibleMark = 946_684_800_000

// timeline is a stream's messages, by offset and by time.
type timeline struct {
	queue   *Queue
	list    *store.List
	lastKey uint64
	clock   *store.Store
}

func (q *Queue) timeline() timeline {
	return timeline{q, q.levels[0].list, q.keys.last, q.engine.store}
}

func (s timeline) append(tx *store.Tx, entry store.Entry) {
	entry.Mark, entry.Born = uint64(max(s.clock.WallClock().UnixMilli(), 0)), tx.Now()
	if before, ok := tx.Next(s.list, max(s.list.Last(), 1)-1); ok {
		entry.Mark = max(entry.Mark, before.Mark) // a clock that is set back must not spoil the search
	}
	tx.Append(s.list, entry)
}

// seek gives the key after which a new consumer reads.
func (s timeline) seek(tx *store.Tx, start Start) uint64 {
	switch {
	case start.Offset != nil:
		return min(uint64(max(*start.Offset, 0)), s.lastKey)
	case start.Last:
		return max(s.lastKey, 1) - 1
	case start.Time == nil && start.Ago == nil:
		return s.lastKey
	}
	first := s.lastKey
	if oldest, ok := tx.Next(s.list, 0); ok {
		first = oldest.Key - 1
	}
	if start.Ago != nil {
		return s.seekAge(tx, first, s.lastKey, *start.Ago)
	}
	return s.seekTime(tx, first, *start.Time)
}

// seekTime goes by the marks. Those made while the clock was unset or behind say too early
// a time, so such messages are judged by their age and by what the clock says now.
func (s timeline) seekTime(tx *store.Tx, first uint64, since time.Time) uint64 {
	found := s.search(tx, first, s.lastKey, func(e store.Entry) bool { return int64(e.Mark) >= since.UnixMilli() })
	if found == first {
		return found
	}
	if before, _ := tx.Next(s.list, found-1); before.Mark >= firstPlausibleMark {
		// The first with this mark had it from the clock. The others may only have inherited it.
		first = 1 + s.search(tx, first, found-1, func(e store.Entry) bool { return e.Mark >= before.Mark })
	}
	return s.seekAge(tx, first, found, s.clock.WallClock().Sub(since))
}

func (s timeline) seekAge(tx *store.Tx, after, through uint64, ago time.Duration) uint64 {
	// Born is cut to whole milliseconds.
	return s.search(tx, after, through, func(e store.Entry) bool { return tx.Now()-e.Born-time.Millisecond < ago })
}

// search gives the key before the first message in a range that passes a test, which all later ones must pass too.
func (s timeline) search(tx *store.Tx, after, through uint64, passes func(store.Entry) bool) uint64 {
	return after + uint64(sort.Search(int(through-after), func(i int) bool {
		entry, ok := tx.Next(s.list, after+uint64(i))
		return !ok || passes(entry)
	}))
}

// StreamFilter chooses a stream's messages by the header x-stream-filter-value. With no values it takes them all.
type StreamFilter struct {
	Values     []string // sorted
	Unfiltered bool     // it also takes the messages that have no value
}

func (f *StreamFilter) passes(content *message.Parsed) bool {
	if len(f.Values) == 0 {
		return true
	}
	value, given := content.Field("x-stream-filter-value").(string)
	_, found := slices.BinarySearch(f.Values, value)
	return given && found || !given && f.Unfiltered
}

func (s timeline) serve(tx *store.Tx, now time.Duration) {
	q := s.queue
	var budget quota.Budget
	for reader := range q.consumers.all.each {
		for reader.freeSlots() > 0 && reader.readKey < q.keys.visible {
			entry, ok := tx.Next(q.levels[0].list, reader.readKey)
			if !ok || entry.Key > q.keys.visible || q.mustLoad(tx, entry) {
				break
			}
			msg, ok := q.read(tx, entry)
			if !ok {
				q.dropIfDamaged(tx, item{Entry: entry, level: q.levels[0]})
				return
			}
			reader.readKey = entry.Key
			if content := (&message.Parsed{Message: msg}); reader.selects(content) && reader.Filter.passes(content) {
				msg.Seen = false
				d := Delivery{Message: msg, Held: Held{queue: q}}
				q.complete(&d, reader, props.Table{{Name: "x-stream-offset", Value: int64(entry.Key - 1)}})
				reader.Receiver.Deliver(tx, d)
			} else if !budget.Spend(entry, quota.StepScans) {
				q.wakeAt(now, now)
				return
			}
		}
	}
}

// retain lets go of what has passed the stream's age or size. The newest message stays, whatever its size.
func (s timeline) retain(tx *store.Tx, now time.Duration) {
	q := s.queue
	if q.Spec.MaxAge == nil && q.Spec.MaxBytes == nil {
		return
	}
	list := s.list
	through, left := uint64(0), list.Bytes()
	for count := 0; ; count++ {
		entry, ok := tx.Next(list, through)
		if !ok || entry.Key > q.keys.visible {
			break
		}
		if count == 64*quota.StepMessages {
			q.wakeAt(now, now)
			break
		}
		if age := q.Spec.MaxAge; age != nil && now-entry.Born >= *age {
			q.stats.counts.Expired++
		} else if limit := q.Spec.MaxBytes; limit != nil && left > *limit && entry.Key < q.keys.last {
			q.stats.counts.Overflowed++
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
		q.keys.handed, q.stats.unsaved = max(q.keys.handed, through), true // so that offsets go on after a restart
	}
}
