package check

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

// handoverBroke reports whether a connection to an outside broker may have been lost between two moments.
func (h *history) handoverBroke(handover oracle.Handover, from, to time.Duration) bool {
	struck := func(site string) bool {
		crashed := slices.ContainsFunc(h.Crashes, func(s journal.Span) bool { return s.Site == site && from <= s.From && s.From <= to })
		return crashed || overlaps(h.Stalls, site, from, to)
	}
	return struck(handover.Site) || struck(handover.Broker)
}

// handoverRepeats reports whether a repeat is one that at-least-once delivery allows. A healthy connection repeats nothing.
func (c *checker) handoverRepeats(a *journal.Arrival) bool {
	return c.messages[a.Message].forecast.hasEnd(a.Place, func(end *oracle.End) bool {
		return slices.ContainsFunc(end.Handovers, func(h oracle.Handover) bool { return c.handoverBroke(h, c.Messages[a.Message].Sent, a.At) })
	})
}

// mayHaveRepeated reports whether a broken connection to an outside broker may have put more on the lanes than was published.
func (h *history) mayHaveRepeated() bool {
	for _, version := range h.Versions {
		for _, broker := range version.Oracle.Outside() {
			for _, site := range broker.Diallers {
				if h.handoverBroke(oracle.Handover{Site: site, Broker: broker.Name}, 0, h.ending.At) {
					return true
				}
			}
		}
	}
	return false
}

// dials reports whether the site talks to an outside broker on the way, which it can even while it is isolated.
func dials(end *oracle.End, site string) bool {
	return slices.ContainsFunc(end.Handovers, func(h oracle.Handover) bool { return h.Site == site })
}

func (h *history) dialsOutside(site string) bool {
	return slices.ContainsFunc(h.Versions, func(v journal.Version) bool {
		return slices.ContainsFunc(v.Oracle.Outside(), func(b *oracle.OutsideBroker) bool { return slices.Contains(b.Diallers, site) })
	})
}

func (h *history) passesWebhook(end *oracle.End) bool {
	return slices.ContainsFunc(h.Versions, func(v journal.Version) bool { return v.Oracle.PassesWebhook(end) })
}
