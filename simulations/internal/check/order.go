package check

import (
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

// checkOrder requires the first copies of confirmed messages on each route to arrive in the order sent.
func (c *checker) checkOrder() {
	firstConsumer, competing := map[oracle.Place]int{}, map[oracle.Place]bool{}
	for _, a := range c.Arrivals {
		if first, seen := firstConsumer[a.Place]; !seen {
			firstConsumer[a.Place] = a.Consumer
		} else if first != a.Consumer && !a.Readout {
			competing[a.Place] = true
		}
	}
	type sequence struct {
		route
		connection int // competing consumers each see only their own share in order
		wipes      int // a wiped site cannot tell what it had sent before
	}
	latest := map[sequence]int{}
	for i, end := range c.firsts {
		a := &c.Arrivals[i]
		if end == nil || end.Unordered || competing[a.Place] && a.Redelivered {
			continue
		}
		message := &c.Messages[a.Message]
		if message.Confirmed == journal.Never || c.mayHaveBeenParked(a.Message, end, a.At) {
			continue
		}
		key := sequence{route: route{message.Publisher, c.ways[end]}}
		if competing[a.Place] {
			key.connection = a.Connection
		}
		for _, wipe := range c.Wipes {
			if wipe.Site == message.Publish.Site && wipe.From < message.Confirmed {
				key.wipes++
			}
		}
		if last, seen := latest[key]; seen && last > a.Message {
			c.reordered.add(func() string { return fmt.Sprintf("%s, after message %d", c.describeArrival(a), last) })
		} else {
			latest[key] = a.Message
		}
	}
}

// mayHaveBeenParked reports whether its queue was missing while the message was on its way. Newer ones overtake it then.
// A shovel always parks such a message. An exchange does if that was its only queue, which shows only once there is a replay.
func (c *checker) mayHaveBeenParked(id int, end *oracle.End, by time.Duration) bool {
	return (end.ByShovel || c.ending.Claims.Replayed > 0) && slices.ContainsFunc(c.Deletions, func(d journal.Deletion) bool {
		return d.Queue == end.Place && c.Messages[id].Sent <= d.To && d.From <= by
	})
}
