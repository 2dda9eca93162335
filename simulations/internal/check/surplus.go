package check

import (
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

// judgeSurplus deals with an arrival that no target is left for.
func (c *checker) judgeSurplus(arrival int, m matching) {
	a := &c.Arrivals[arrival]
	state := &c.messages[a.Message]
	earlier := c.earlierCopy(arrival, m)
	switch {
	case earlier != nil && (a.Redelivered && c.brokeBetween(earlier, a) || c.crashedFullBetween(earlier, a) || c.wipeRepeats(a, m) || c.copyRepeats(a, m)), earlier != nil && (c.wasRerouted(earlier, a) || c.wasReadLate(a, earlier)), c.handoverRepeats(a), c.diedAfterBreak(a):
		c.verdict.Totals.Redelivered++
	case earlier != nil:
		c.duplicated.add(func() string {
			return fmt.Sprintf("%s (redelivered: %t), and before that %v at %v", c.describeArrival(a), a.Redelivered, earlier.Place, earlier.At.Round(time.Millisecond))
		})
	case state.forecast.places[a.Place]:
		c.duplicated.add(func() string { return c.describeArrival(a) + ", and also went another way" })
	case c.laterVersionSays(a.Message, a.At, a.Place, true):
		if c.Messages[a.Message].Confirmed == journal.Never {
			break
		}
		if a.Readout {
			c.verdict.Totals.Held++
		} else {
			c.verdict.Totals.Delivered++
		}
	default:
		c.misdelivered.add(func() string { return c.describeArrival(a) })
	}
}

// earlierCopy returns the latest earlier arrival at the same queue or for the same target.
func (c *checker) earlierCopy(arrival int, m matching) *journal.Arrival {
	a := &c.Arrivals[arrival]
	for _, other := range slices.Backward(c.messages[a.Message].arrivals) {
		b := &c.Arrivals[other]
		sameTarget := func(target oracle.Target) bool { return endAt(target, a.Place) != nil && endAt(target, b.Place) != nil }
		if other < arrival && (b.Place == a.Place || slices.ContainsFunc(m.outcome, sameTarget)) {
			return b
		}
	}
	return nil
}

// brokeBetween reports whether the acknowledgement of one copy may have been lost before the next came.
func (h *history) brokeBetween(first, repeat *journal.Arrival) bool {
	if broke, ok := h.Broken[first.Connection]; ok && repeat.Connection != first.Connection && broke <= repeat.At+noticeDelay {
		return true
	}
	return slices.ContainsFunc(h.Crashes, func(crash journal.Span) bool {
		return crash.Site == first.Place.Site && crash.From >= first.At && crash.From <= repeat.At
	})
}

// wasReadLate reports whether a slow consumer came to its first copy only after its connection had broken, and another had been given the repeat.
func (h *history) wasReadLate(first, repeat *journal.Arrival) bool {
	broke, ok := h.Broken[first.Connection]
	return ok && repeat.Redelivered && repeat.Connection != first.Connection && broke <= repeat.At+noticeDelay
}

// crashedFullBetween reports whether the site crashed after a delivery that its disk was too full, or too broken, to record.
// The message then comes again without the redelivered flag.
func (h *history) crashedFullBetween(first, repeat *journal.Arrival) bool {
	return slices.ContainsFunc(h.Crashes, func(crash journal.Span) bool {
		return crash.Site == first.Place.Site && crash.From >= first.At && crash.From <= repeat.At &&
			overlaps(h.Stalls, crash.Site, first.At, first.At) && overlaps(h.Stalls, crash.Site, crash.From, crash.From)
	})
}

// noticeDelay is how much later than the node a busy consumer may learn of a break.
const noticeDelay = time.Minute

// wipeRepeats reports whether a site that had taken the message over from its origin has since forgotten that.
func (h *history) wipeRepeats(a *journal.Arrival, m matching) bool {
	message := &h.Messages[a.Message]
	for _, wipe := range h.Wipes {
		if wipe.From < message.Sent || wipe.From > a.At {
			continue
		}
		for _, target := range m.outcome {
			end := endAt(target, a.Place)
			if end != nil && slices.ContainsFunc(end.Stops, func(stop oracle.Stop) bool {
				return stop.Site == wipe.Site && (stop.Site != message.Publish.Site || end.Shared)
			}) {
				return true
			}
		}
	}
	return false
}
