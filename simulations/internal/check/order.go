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
		connection int    // competing consumers each see only their own share in order
		wipes      int    // a wiped site cannot tell what it had sent before
		restores   int    // a restored queue starts again from older messages
		key        string // where keys choose the site, a change of topology moves each by itself
		replay     int    // messages that a replay has placed keep their order among themselves
		repeated   bool   // and so do those that a restored relay brings to a site that has lost them
	}
	latest, replayed := map[sequence]int{}, make([]int, len(c.Replays))
	for i, end := range c.firsts {
		a := &c.Arrivals[i]
		if end == nil || end.Unordered || competing[a.Place] && a.Redelivered {
			continue
		}
		message := &c.Messages[a.Message]
		if message.Confirmed == journal.Never || c.messages[a.Message].nacks != nil {
			continue
		}
		key := sequence{route: route{message.Publisher, c.forecaster.ways[end]}, restores: c.queuesRestored(end, a.At)}
		if end.ByKey || c.passesWebhook(end) {
			key.key = message.Publish.Key
		}
		if competing[a.Place] {
			key.connection = a.Connection
		}
		for _, wipe := range c.Wipes {
			if wipe.Site == message.Publish.Site && wipe.From < message.Confirmed {
				key.wipes++
			}
		}
		if latest[key] > a.Message {
			key.replay, key.repeated = c.replayOf(a, end, replayed), c.repeatedByRelay(a)
		}
		if last := latest[key]; last > a.Message {
			c.reordered.add(func() string { return fmt.Sprintf("%s, after message %d", c.describeArrival(a), last) })
		} else {
			latest[key] = a.Message
		}
	}
}

// replayOf returns the replay, counted from 1, that can have placed an overtaken message, or 0. It must have come after the
// message met its missing queue and before it arrived, and it explains no more messages than it placed. used has those so far.
func (h *history) replayOf(a *journal.Arrival, end *oracle.End, used []int) int {
	for i, replay := range h.Replays {
		if replay.Between(end.Place.Site, h.Messages[a.Message].Sent, a.At) && used[i] < replay.Most && h.mayHaveBeenParked(a.Message, end, replay.At) {
			used[i]++
			return i + 1
		}
	}
	return 0
}

func (h *history) replayedBetween(site string, from, to time.Duration) bool {
	return slices.ContainsFunc(h.Replays, func(replay journal.Replay) bool { return replay.Between(site, from, to) })
}

// mayHaveBeenParked reports whether its queue was missing while the message was on its way. Newer ones overtake it then.
// A shovel always parks such a message. An exchange does if that was its only queue, which shows only once there is a replay.
func (h *history) mayHaveBeenParked(id int, end *oracle.End, by time.Duration) bool {
	return (end.ByShovel || len(h.Replays) > 0) && slices.ContainsFunc(h.Deletions, func(d journal.Deletion) bool {
		return d.Queue == end.Place && h.Messages[id].Sent <= d.To && d.From <= by
	})
}
