package check

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

// relaxedWindow is how long after its confirm a relaxed message may not be on a healthy disk.
const relaxedWindow = time.Second

// overlaps reports whether one of a site's spans meets the time from one moment to another.
func overlaps(spans []journal.Span, site string, from, to time.Duration) bool {
	return slices.ContainsFunc(spans, func(s journal.Span) bool { return s.Site == site && s.From <= to && from <= s.To })
}

// leftEmptyHanded reports whether a session can have had no message left to give back when it ended.
func (h *history) leftEmptyHanded(s journal.Session) bool {
	_, broke := h.Broken[s.Connection]
	return s.Readout || s.Prompt && !broke && h.ending.Settled
}

// addSelfDeletions adds to the journal the times at which auto_delete and expires let a queue be gone.
func (c *checker) addSelfDeletions() {
	for _, version := range c.Versions {
		for _, queue := range version.Oracle.Queues() {
			options := version.Oracle.Options(queue)
			expires := options.Expires > 0 && !version.Oracle.IsShovelled(queue) && !version.Oracle.IsFederated(queue)
			if !expires && !options.AutoDelete {
				continue
			}
			var last *journal.Session // the one that stayed longest so far
			idleUntil := func(until time.Duration) {
				from := journal.Never
				switch {
				case last == nil && expires:
					from = options.Expires
				case last == nil || last.To == journal.Never || c.leftEmptyHanded(*last):
				case options.AutoDelete && !overlaps(c.Crashes, queue.Site, last.To, last.To):
					from = last.To
				case expires:
					from = last.To + options.Expires
				}
				if from <= min(until, c.ending.At) {
					c.Deletions = append(c.Deletions, journal.Deletion{Queue: queue, From: from, To: until, Purged: math.MaxInt})
				}
			}
			for i, s := range c.Sessions {
				if s.Queue != queue {
					continue
				}
				if idleUntil(s.From); last == nil || s.To > last.To {
					last = &c.Sessions[i]
				}
			}
			idleUntil(journal.Never)
		}
	}
}

// usedUpDeliveries reports whether enough consumers have left a queue for the message to have reached its delivery limit.
func (c *checker) usedUpDeliveries(id int, stop oracle.Stop, by time.Duration) bool {
	if stop.Limits.Deliveries == 0 {
		return false
	}
	returns, _ := c.countNacks(id, stop.Queue, by)
	for _, s := range c.Sessions {
		if c.sameQueue(s.Queue, stop.Queue) && !c.leftEmptyHanded(s) && s.To >= c.Messages[id].Sent && s.To-noticeDelay <= by {
			returns++
		}
	}
	return returns >= stop.Limits.Deliveries
}

// diedAfterBreak reports whether an arrival is one of a pair: a delivery that was never acknowledged, and its dead letter.
func (c *checker) diedAfterBreak(a *journal.Arrival) bool {
	state := &c.messages[a.Message]
	follows := func(first, dead *journal.Arrival) bool {
		return c.brokeBetween(first, dead) && state.forecast.hasEnd(dead.Place, func(end *oracle.End) bool {
			return slices.ContainsFunc(end.Stops, func(stop oracle.Stop) bool {
				return stop.DeadLetter && stop.Queue == first.Place && c.mayHaveDied(a.Message, stop, dead.At)
			})
		})
	}
	var paired bool
	for _, index := range state.arrivals {
		other := &c.Arrivals[index]
		if other != a && other.Place == a.Place && other.At <= a.At {
			return false // a repeat at one queue needs an excuse of its own
		}
		paired = paired || other != a && (follows(other, a) || follows(a, other))
	}
	return paired
}

// hasEnd reports whether some way to the queue passes the test.
func (f *forecast) hasEnd(queue oracle.Place, test func(*oracle.End) bool) bool {
	for _, outcome := range f.Outcomes {
		for _, target := range outcome {
			for i := range target {
				if target[i].Place == queue && test(&target[i]) {
					return true
				}
			}
		}
	}
	return false
}

// lostInCrash returns the durability of a queue on the copy's way that lets a crash take it, if there is one.
func (h *history) lostInCrash(a absence) string {
	message := &h.Messages[a.id]
	for _, stop := range a.end.Stops {
		for _, crash := range h.Crashes {
			if stop.Durability == "" || crash.Site != stop.Site || crash.From < message.Sent || a.by < crash.From {
				continue
			}
			// What comes from another site is sent again until it is on disk.
			unsynced := stop.Site == message.Publish.Site &&
				(crash.From-message.Confirmed <= relaxedWindow || overlaps(h.Stalls, stop.Site, message.Sent, message.Confirmed+relaxedWindow))
			if stop.Durability == "transient" || unsynced {
				return stop.Durability
			}
		}
	}
	return ""
}

// mayHaveGoneUncounted reports whether the copy could also have gone with its queue, or in a crash, which no drop count shows.
func (h *history) mayHaveGoneUncounted(a absence) bool {
	return h.lostInCrash(a) != "" || slices.ContainsFunc(h.Deletions, func(d journal.Deletion) bool {
		return d.Queue == a.end.Place && h.Messages[a.id].Sent <= d.To && d.From <= a.by
	})
}

// isDelayed reports whether the copy may not be due yet, and its queue says that it has such a message.
func (h *history) isDelayed(absences []absence, left cover) bool {
	for _, a := range absences {
		for _, stop := range a.end.Stops {
			if stop.Delay > 0 && h.Messages[a.id].Sent+stop.Delay+noticeDelay > h.ending.At && left.delayed[stop.Queue] > 0 {
				left.delayed[stop.Queue]--
				return true
			}
		}
	}
	return false
}

// checkQueueOptions holds arrivals to their queues' delays, priorities, delivery limits and single active consumers.
func (c *checker) checkQueueOptions() []Failure {
	var early, outranked, shared tally
	lowest, active, replaced := map[oracle.Place]int64{}, map[oracle.Place]*journal.Arrival{}, map[int]time.Duration{}
	for i, end := range c.firsts {
		if end == nil {
			continue
		}
		a, last := &c.Arrivals[i], end.Stops[len(end.Stops)-1]
		describe := func() string { return c.describeArrival(a) }
		sent := c.Messages[a.Message].Sent
		for _, stop := range end.Stops {
			// A node that restarts has only its wall clock to tell how long it was away.
			if a.At < sent+stop.Delay-time.Millisecond && !overlaps(c.Crashes, stop.Site, sent, a.At) {
				early.add(describe)
			}
		}
		if len(c.Versions) > 1 {
			continue
		}
		// Nothing joins a settled queue, so the readout must find it sorted.
		if a.Readout && c.ending.Settled && !c.ending.FaultStands && !a.Redelivered && len(end.Stops) <= 2 && !end.Shared && last.Delay == 0 {
			if before, any := lowest[a.Place]; any && last.Priority > before {
				outranked.add(describe)
			}
			lowest[a.Place] = last.Priority
		}
		if a.Prompt && c.Options(a.Place).SingleActive {
			if since, was := replaced[a.Connection]; was && a.At > since {
				shared.add(describe)
			}
			if before := active[a.Place]; before != nil && before.Connection != a.Connection {
				replaced[before.Connection] = a.At
			}
			active[a.Place] = a
		}
	}
	return slices.Concat(
		early.failures("delay", "messages that arrived before their delay was over: %d"),
		outranked.failures("priority", "messages that a queue kept behind one of lower priority: %d"),
		shared.failures("single-active", "messages that went to a consumer which was not the active one: %d"),
	)
}

// rankOf tells apart the messages on one way that may overtake each other.
func rankOf(end *oracle.End) (rank string) {
	for _, stop := range end.Stops {
		rank += fmt.Sprint(" ", stop.Priority, stop.Delay)
	}
	return rank
}
