package broker

import (
	"slices"

	"github.com/ferrymq/ferry/store"
)

// stalled is the consumers that a limit which they share has stopped, in the order
// in which it did. Room goes to them in turn, at no cost for a client's other queues.
type stalled struct {
	line    []*consumer
	members map[*consumer]struct{}
}

func (s *stalled) add(c *consumer) {
	if _, waits := s.members[c]; waits {
		return
	}
	if s.members == nil {
		s.members = map[*consumer]struct{}{}
	}
	s.line, s.members[c] = append(s.line, c), struct{}{}
}

// resume serves their queues for as long as there is room.
func (s *stalled) resume(tx *store.Tx, hasRoom func() bool) {
	for len(s.line) > 0 && hasRoom() {
		next := s.line[0]
		s.line[0], s.line = nil, s.line[1:]
		delete(s.members, next)
		if !next.cancelled && !next.queue.deleted {
			next.queue.advance(tx, tx.Now())
		}
	}
}

// remove is for a consumer that is cancelled.
func (s *stalled) remove(gone *consumer) {
	if delete(s.members, gone); len(s.line) > 2*len(s.members) {
		s.line = slices.DeleteFunc(s.line, func(c *consumer) bool { return c.cancelled })
	}
}
