package check

import (
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

// indexNacks gives each message its nacks, and notes for the oracle which queues' consumers reject its kind.
func (c *checker) indexNacks() {
	c.forecaster.rejectedAt = map[*oracle.Publish][]oracle.Place{}
	for i := range c.Nacks {
		nack := &c.Nacks[i]
		if nack.Message < 0 || nack.Checksum != c.Messages[nack.Message].Checksum {
			c.corrupted.add(func() string { return fmt.Sprintf("a consumer of %v refused a message that nobody sent", nack.Place) })
			continue
		}
		state, kind := &c.messages[nack.Message], c.Messages[nack.Message].Publish
		if state.nacks = append(state.nacks, nack); !nack.Requeued && !slices.Contains(c.forecaster.rejectedAt[kind], nack.Place) {
			c.forecaster.rejectedAt[kind] = append(c.forecaster.rejectedAt[kind], nack.Place)
		}
	}
}

// sameQueue reports whether two places are one queue, or parts of one shared queue.
func (c *checker) sameQueue(a, b oracle.Place) bool {
	return a == b || a.Name == b.Name && a.Vhost == b.Vhost && c.isShared(a) && c.isShared(b)
}

func (c *checker) isShared(queue oracle.Place) bool {
	shared, known := c.shared[queue]
	if !known {
		shared = slices.ContainsFunc(c.Versions, func(v journal.Version) bool { return v.Oracle.IsFederated(queue) })
		c.shared[queue] = shared
	}
	return shared
}

// countNacks returns how often consumers of a queue had requeued and rejected a message by the given time.
func (c *checker) countNacks(id int, queue oracle.Place, by time.Duration) (requeued, rejected int64) {
	for _, nack := range c.messages[id].nacks {
		switch {
		case nack.At > by || !c.sameQueue(nack.Place, queue):
		case nack.Requeued:
			requeued++
		default:
			rejected++
		}
	}
	return requeued, rejected
}

// consumersRule names what a queue's consumers have done to make it give a message up, if anything.
func (c *checker) consumersRule(id int, stop oracle.Stop, by time.Duration) string {
	if _, rejected := c.countNacks(id, stop.Queue, by); rejected > 0 && stop.Limits.Rejects {
		return ruleRejected
	}
	if c.usedUpDeliveries(id, stop, by) {
		return ruleDeliveryLimit
	}
	return ""
}

const (
	ruleRejected      = "rejected"
	ruleDeliveryLimit = "delivery_limit"
)

// isConsumersRule tells the drops that a queue counts apart from those by age and overflow.
func isConsumersRule(rule string) bool { return rule == ruleRejected || rule == ruleDeliveryLimit }

// checkDeliveries holds each message to its queues' delivery limits, over all the sites of a shared queue,
// and requires that a rejected one does not come back.
func (c *checker) checkDeliveries() []Failure {
	var tooOften, returned tally
	for id := range c.messages {
		state := &c.messages[id]
		if len(state.nacks) == 0 && len(state.arrivals) < 2 {
			continue
		}
		deliveries := slices.Clone(state.nacks)
		for _, index := range state.arrivals {
			deliveries = append(deliveries, &journal.Nack{Arrival: c.Arrivals[index], Requeued: true})
		}
		for i, d := range deliveries {
			if i < len(state.nacks) && !state.forecast.places[d.Place] && !c.laterVersionSays(id, d.At, d.Place, true) {
				c.misdelivered.add(func() string { return c.describeArrival(&d.Arrival) })
			}
			if slices.ContainsFunc(deliveries[:i], func(e *journal.Nack) bool { return c.sameQueue(e.Place, d.Place) }) || c.mayEnterAgain(&d.Arrival) {
				continue
			}
			here := slices.DeleteFunc(slices.Clone(deliveries), func(e *journal.Nack) bool { return !c.sameQueue(e.Place, d.Place) })
			if most := c.mostDeliveries(id, here); most > 0 && int64(len(here)) > most {
				tooOften.add(func() string {
					return fmt.Sprintf("%s: %d times in all, not at most %d", c.describeArrival(&d.Arrival), len(here), most)
				})
			}
			for n, next := range here[1:] {
				if before := here[n]; !before.Requeued && !c.brokeBetween(&before.Arrival, &next.Arrival) {
					returned.add(func() string { return c.describeArrival(&next.Arrival) })
				}
			}
		}
	}
	return slices.Concat(
		tooOften.failures("delivery-limit", "messages delivered more often than their queue allows: %d"),
		returned.failures("duplicated", "messages that came back after a consumer had rejected them: %d"),
	)
}

// mayEnterAgain reports whether a queue can rightly have been given the message more than once.
func (c *checker) mayEnterAgain(a *journal.Arrival) bool {
	f, sent := c.messages[a.Message].forecast, c.Messages[a.Message].Sent
	forgotten := func(end *oracle.End) bool {
		return slices.ContainsFunc(end.Stops, func(stop oracle.Stop) bool { return c.harmedSince(stop.Site, sent) })
	}
	rerouted := slices.ContainsFunc(c.messages[a.Message].nacks, func(n *journal.Nack) bool { return c.isRetired(n.Place.Site) })
	return f.revisited[a.Place] || f.hasEnd(a.Place, forgotten) || rerouted || c.handoverRepeats(a) ||
		c.isShared(a.Place) && slices.ContainsFunc(c.Wipes, func(wipe journal.Span) bool {
			return wipe.To >= sent && c.isShared(oracle.Place{Site: wipe.Site, Vhost: a.Place.Vhost, Name: a.Place.Name})
		})
}

// mostDeliveries returns the limit on one message's deliveries from one queue, or 0 for none. A first delivery
// does not wait for its count to be on disk, so each crash may forget one. A disk that takes no writes forgets any number.
func (h *history) mostDeliveries(id int, deliveries []*journal.Nack) (most int64) {
	sent := h.Messages[id].Sent
	for _, d := range deliveries {
		for _, version := range h.Versions {
			if limit := version.Oracle.Deliveries(d.Place); limit > 0 || !version.Oracle.HasQueue(d.Place) {
				most = max(most, limit)
			} else {
				return 0
			}
		}
	}
	for _, crash := range h.Crashes {
		before := slices.IndexFunc(deliveries, func(d *journal.Nack) bool { return d.Place.Site == crash.Site && d.At <= crash.From })
		if before < 0 || most == 0 {
			continue
		}
		if h.ending.Filled[crash.Site] || overlaps(h.Stalls, crash.Site, sent, crash.From) {
			return 0
		}
		most++
	}
	return most
}
