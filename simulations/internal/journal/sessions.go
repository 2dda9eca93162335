package journal

import (
	"slices"

	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

// Session is the time for which one connection consumed a queue.
type Session struct {
	Span
	Queue           oracle.Place
	Connection      int
	Prompt, Readout bool
}

// StreamEntry is a message at an offset of a stream. All readers see it, and it is one arrival.
type StreamEntry struct {
	Stream    oracle.Place
	Offset    int64
	MessageID string
}

// Options returns a queue's, as the newest topology that declares it has them.
func (j *Journal) Options(queue oracle.Place) oracle.QueueOptions {
	for _, version := range slices.Backward(j.Versions) {
		if version.Applied != Never && version.Oracle.HasQueue(queue) {
			return version.Oracle.Options(queue)
		}
	}
	return oracle.QueueOptions{}
}
