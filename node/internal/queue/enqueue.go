package queue

import (
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// maxTTL keeps a deadline from overflowing the clock.
const maxTTL = 100 * 365 * 24 * time.Hour

// DelaysFull reports whether the queue has all the delayed messages that it may.
func (q *Queue) DelaysFull() bool { return len(q.delays.due) >= maxDelayed }

// CountOverflow counts a message that was dropped on its way in.
func (q *Queue) CountOverflow() { q.count(&q.stats.counts.Overflowed) }

// CountRefusal counts a message that its publisher was told did not fit.
func (q *Queue) CountRefusal() { q.count(&q.stats.counts.Refused) }

func (q *Queue) count(counter *int64) {
	*counter++
	q.stats.unsaved = true
	q.Touch()
}

// DeadLetter passes on a message that found no room. The queue must have a dead-letter exchange.
func (q *Queue) DeadLetter(tx *store.Tx, entry store.Entry) {
	q.engine.deadLetters.add(tx, q, entry, reasonMaxLength)
}

// Add takes a message whose body is in the entry, whatever the queue's limits. Unless atOnce is set, nobody sees it until it is on disk.
func (q *Queue) Add(tx *store.Tx, entry store.Entry, m *message.Parsed, delay time.Duration, atOnce bool) {
	q.stats.traffic.Entered++
	// One that is overdue still must not overtake those about to be released. One that consumers have returned has had its turn.
	if due := entry.Born + delay; delay > 0 && m.Message.Returns == 0 && (due > tx.Now() || len(q.delays.due) > 0) {
		q.delays.open(tx, q)
		q.delays.add(tx, entry, due)
		q.Touch()
		return
	}
	if q.insert(tx, entry, m, delay); atOnce && q.keys.visible == q.keys.last-1 {
		q.keys.reveal(q.keys.last, q.keys.addedBytes)
	}
}

// insert makes a stored message the queue's newest.
func (q *Queue) insert(tx *store.Tx, entry store.Entry, m *message.Parsed, delay time.Duration) {
	q.keys.last++
	q.Touch()
	if entry.Key = q.keys.last; q.Spec.Is(routing.Stream) {
		q.timeline().append(tx, entry)
		return
	}
	var deadline uint64
	if m.Expires {
		deadline = deadlineAt(entry.Born + delay + m.Expiration)
	}
	if ttl := q.Spec.MessageTTL; ttl != nil {
		if own := deadlineAt(tx.Now() + min(*ttl, maxTTL)); deadline == 0 || own < deadline {
			deadline = own
		}
	}
	q.mayExpire = q.mayExpire || deadline != 0
	entry.Mark = mark(deadline, entry.Body.Size()-len(m.Message.Body))
	q.Limit.readyBytes += int64(bodyBytes(entry))
	q.keys.addedBytes += int64(bodyBytes(entry))
	tx.Append(q.level(tx, min(int(m.Priority), int(routing.ValueOf(q.Spec.MaxPriority)))).list, entry)
	if returns := m.Message.Returns; returns > 0 {
		q.returns.set(tx, entry, returns, returns)
	}
}
