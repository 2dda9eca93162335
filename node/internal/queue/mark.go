package queue

import (
	"time"

	"github.com/ferrymq/ferry/store"
)

// An entry's Mark holds what a queue must know without reading the message: its
// deadline, and in the low bits how many of its stored bytes are not its body.
const (
	headerBits     = 22
	maxHeaderBytes = 1<<headerBits - 1
	maxDeadline    = 1<<(64-headerBits) - 1
)

// A deadline is milliseconds on the age clock, plus two so that zero can mean
// none and one can mean "before the clock began".
func deadlineAt(at time.Duration) uint64 {
	return min(uint64(max(at.Milliseconds(), -1)+2), maxDeadline)
}

// timeOf is the first moment at which a deadline has passed.
func timeOf(deadline uint64) time.Duration { return time.Duration(deadline-1) * time.Millisecond }

func mark(deadline uint64, headerBytes int) uint64 {
	return deadline<<headerBits | uint64(min(max(headerBytes, 0), maxHeaderBytes))
}

func deadlineOf(entry store.Entry) uint64 { return entry.Mark >> headerBits }

func bodyBytes(entry store.Entry) int { return entry.Body.Size() - int(entry.Mark&maxHeaderBytes) }

func expired(entry store.Entry, now time.Duration) bool {
	return deadlineOf(entry) != 0 && deadlineOf(entry) < deadlineAt(now)
}
