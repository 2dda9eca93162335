package local

import (
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// One transaction moves about this much from each queue.
const (
	StepMessages = 1024
	StepBytes    = 1 << 20
)

// TurnBytes bounds what one transaction moves from all queues together.
const TurnBytes = 16 << 20

// Move offers one step of a queue's messages to take. The queue's own change then wakes the worker for the next.
func (s *Site) Move(tx *store.Tx, q *vhosts.Queue, take Taker) {
	if q != nil {
		s.MoveBy(tx, q.Move, take)
	}
}

// Taker accepts or declines a message that is leaving its queue.
type Taker = func(msg message.Message, born time.Duration) bool

// MoveBy is Move with the messages that next picks.
func (s *Site) MoveBy(tx *store.Tx, next func(*store.Tx, Taker) bool, take Taker) {
	if s.MovedBytes >= TurnBytes {
		s.Wake()
		return
	}
	limit := s.MovedBytes + StepBytes
	measured := func(msg message.Message, born time.Duration) bool {
		taken := s.Vhosts.MayMove(tx, SizeOf(&msg)) && take(msg, born)
		if taken {
			s.MovedBytes += SizeOf(&msg)
		}
		return taken
	}
	for moved := 0; moved < StepMessages && s.MovedBytes < limit; moved++ {
		if !next(tx, measured) {
			return
		}
	}
}

// Soonest picks the shortest of the waits that the parts ask the worker for. Zero means that a part needs no turn.
func Soonest(waits ...time.Duration) (soonest time.Duration) {
	for _, wait := range waits {
		if wait > 0 && (soonest == 0 || wait < soonest) {
			soonest = wait
		}
	}
	return soonest
}
