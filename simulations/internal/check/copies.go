package check

import (
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

// losses are the times at which a site lost data, or at which a clone stood in for it and kept what it was given.
func (h *history) losses(site string) (spans []journal.Span) {
	for _, span := range slices.Concat(h.Wipes, h.Damages) {
		if span.Site == site {
			spans = append(spans, journal.Span{Site: site, From: span.From, To: span.From})
		}
	}
	for _, clone := range h.Clones {
		if clone.Site == site {
			spans = append(spans, clone)
		}
	}
	return spans
}

func (h *history) forgotBetween(site string, from, to time.Duration) bool {
	return slices.ContainsFunc(h.losses(site), func(loss journal.Span) bool { return loss.To >= from && loss.From <= to })
}

// wasTurnedBack reports whether a site ended with an older count of its arrivals than it once acknowledged.
func (h *history) wasTurnedBack(site string) bool {
	return slices.ContainsFunc(slices.Concat(h.Restores, h.Clones), func(span journal.Span) bool { return span.Site == site })
}

// queuesRestored counts the restores, by a given time, of the sites whose queues are on a way.
func (h *history) queuesRestored(end *oracle.End, by time.Duration) (count int) {
	for _, restore := range h.Restores {
		if restore.To <= by && slices.ContainsFunc(end.Stops, func(stop oracle.Stop) bool { return stop.Lane == "" && stop.Site == restore.Site }) {
			count++
		}
	}
	return count
}

// repeatedByRelay reports whether a site lost a message with its disk, and a third site then came back from a copy that can have held it.
// The first has gone on to newer messages meanwhile, and takes the old one late rather than not at all.
func (h *history) repeatedByRelay(a *journal.Arrival) bool {
	m := &h.Messages[a.Message]
	return slices.ContainsFunc(h.Restores, func(relay journal.Span) bool {
		return relay.Site != a.Place.Site && relay.Site != m.Publish.Site && m.Sent <= relay.From && relay.To <= a.At &&
			overlaps(h.Wipes, a.Place.Site, m.Sent, relay.To)
	})
}

// sentLate reports whether an origin took both messages before it had caught up. It sends at once the keys that it
// remembers a site to want, and the others when it has been told again. Messages with one key stay in order.
func (h *history) sentLate(m, overtaker *journal.Message) bool {
	return m.Publish.Key != overtaker.Publish.Key && slices.ContainsFunc(h.losses(m.Publish.Site), func(loss journal.Span) bool {
		return loss.From <= m.Sent && overtaker.Sent <= h.calmAfter(loss.To, HearingTime)
	})
}

// outgrewCatchingUp reports whether an origin took the message when it had forgotten who wants it, and may
// have had no room to keep it until it was told again. A site with a roomy disk has no such excuse.
func (h *history) outgrewCatchingUp(m *journal.Message) bool {
	return slices.ContainsFunc(h.losses(m.Publish.Site), func(loss journal.Span) bool {
		caughtUp := h.calmAfter(loss.To, HearingTime)
		return loss.From <= m.Sent && m.Sent <= caughtUp && slices.ContainsFunc(h.Cramped, func(cramped journal.Span) bool {
			return cramped.Site == loss.Site && cramped.From <= caughtUp && m.Sent <= cramped.To
		})
	})
}

// missedCatchingUp also requires the origin to have counted such a message, and uses up one of its count for all the message's copies.
func (c *checker) missedCatchingUp(id int) bool {
	m := &c.Messages[id]
	origin := m.Publish.Site
	if c.outgrown[origin] == nil {
		c.outgrown[origin] = map[int]bool{}
	}
	if int64(len(c.outgrown[origin])) < c.ending.Claims.CatchUpMissed[origin] && c.outgrewCatchingUp(m) {
		c.outgrown[origin][id] = true
	}
	return c.outgrown[origin][id]
}

// missedSubscription is the same for a copy that a shared subscription should have had.
func (c *checker) missedSubscription(a absence) bool {
	return strings.HasPrefix(a.end.Place.Name, "$share/") && c.missedCatchingUp(a.id)
}

// wentToClone reports whether a second node had the links of a site that the copy was on its way to.
func (h *history) wentToClone(a absence) bool {
	message := &h.Messages[a.id]
	return slices.ContainsFunc(h.Clones, func(clone journal.Span) bool {
		return message.Sent <= clone.To && clone.From <= a.by && slices.ContainsFunc(a.end.Stops, func(stop oracle.Stop) bool {
			return stop.Site == clone.Site && (stop.Site != message.Publish.Site || a.end.Shared)
		})
	})
}

// copyRepeats reports whether the message can have been in a queue when that was copied, for a restore or a clone.
// A copied backlog excuses nothing, since the destination knows what it has had.
func (h *history) copyRepeats(a *journal.Arrival, m matching) bool {
	sent := h.Messages[a.Message].Sent
	return slices.ContainsFunc(slices.Concat(h.Restores, h.Clones), func(copied journal.Span) bool {
		return sent <= copied.From && copied.From <= a.At && slices.ContainsFunc(m.outcome, func(target oracle.Target) bool {
			end := endAt(target, a.Place)
			queuedThere := func(stop oracle.Stop) bool { return stop.Lane == "" && stop.Site == copied.Site }
			// Work may have waited in any part of a shared queue before it moved on.
			partThere := func(other oracle.End) bool { return other.Shared && slices.ContainsFunc(other.Stops, queuedThere) }
			return end != nil && (slices.ContainsFunc(end.Stops, queuedThere) || end.Shared && slices.ContainsFunc(target, partThere))
		})
	})
}
