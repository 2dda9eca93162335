package broker

import (
	"slices"

	"github.com/ferrymq/ferry/store"
)

// stalled is the consumers that a limit which they share has stopped, in the order
// in which it did. Room goes to them in turn, at no cost for a client's other queues.
type stalled struct {
	line      []stall
	cancelled int // at most this many in the line
}

// stall points to the consumer's own note that it is in this line.
type stall struct {
	consumer *consumer
	waits    *bool
}

func (s *stalled) add(c *consumer, waits *bool) {
	if !*waits {
		*waits, s.line = true, append(s.line, stall{c, waits})
	}
}

// resume serves their queues for as long as there is room.
func (s *stalled) resume(tx *store.Tx, hasRoom func() bool) {
	for len(s.line) > 0 && hasRoom() {
		next := s.line[0]
		s.line[0], s.line, *next.waits = stall{}, s.line[1:], false
		if c := next.consumer; !c.Cancelled() {
			c.queue.Advance(tx, tx.Now())
		}
	}
}

// noteCancel keeps cancelled consumers from piling up in a line that does not move.
func (s *stalled) noteCancel() {
	if s.cancelled++; 2*s.cancelled > len(s.line) {
		s.line, s.cancelled = slices.DeleteFunc(s.line, func(p stall) bool { return p.consumer.Cancelled() }), 0
	}
}
