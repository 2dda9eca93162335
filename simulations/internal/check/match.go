package check

import (
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

type messageState struct {
	arrivals []int
	nacks    []*journal.Nack
	forecast *forecast
	missing  []oracle.Target
	// fates says, for each stop that can drop or that a missing copy may wait at, what is known to have happened there.
	fates map[stopName]fate

	inTransaction bool
}

type fate int

const (
	unknown fate = iota
	passed
	waiting
	dropped
	perhapsDropped
)

func (m *messageState) setFate(stop oracle.Stop, f fate) {
	if m.fates == nil {
		m.fates = map[stopName]fate{}
	}
	m.fates[nameOf(stop)] = f
}

// matching pairs one outcome's targets with a message's arrivals.
type matching struct {
	outcome   oracle.Outcome
	arrivalOf []int // by target; -1 for none
	matched   int
}

func (c *checker) matchAll() error {
	for i := range c.Arrivals {
		a := &c.Arrivals[i]
		if a.Message < 0 {
			c.corrupted.add(func() string { return fmt.Sprintf("a message that nobody sent reached %v", a.Place) })
			continue
		}
		if a.Checksum != c.Messages[a.Message].Checksum {
			c.corrupted.add(func() string { return c.describeArrival(a) + " with another body" })
		}
		c.messages[a.Message].arrivals = append(c.messages[a.Message].arrivals, i)
	}
	for id := range c.Messages {
		best, err := c.bestMatching(id)
		if err != nil {
			return err
		}
		c.account(id, best)
		c.offer(id)
	}
	return nil
}

// bestMatching finds the outcome that explains the most arrivals, and of those the one that misses least.
func (c *checker) bestMatching(id int) (matching, error) {
	state, best := &c.messages[id], matching{matched: -1}
	for _, version := range c.forecaster.versionsOf(id) {
		f, err := c.forecaster.forecast(id, version)
		if err != nil {
			return best, err
		}
		for _, outcome := range f.Outcomes {
			m := c.match(outcome, state.arrivals)
			if m.beats(best, state.forecast == f) {
				best, state.forecast = m, f
			}
		}
	}
	return best, nil
}

func (m matching) beats(other matching, sameVersion bool) bool {
	switch {
	case m.matched != other.matched:
		return m.matched > other.matched
	case !sameVersion || m.matched == len(m.outcome) || other.matched == len(other.outcome):
		return len(m.outcome) < len(other.outcome)
	}
	// Copies are missing either way. The longer way has the stops of the shorter one too.
	return countStops(m.outcome) > countStops(other.outcome)
}

func countStops(outcome oracle.Outcome) (stops int) {
	for _, target := range outcome {
		for _, end := range target {
			stops += len(end.Stops)
		}
	}
	return stops
}

// match is bipartite matching by augmenting paths. Earlier arrivals get a target first.
func (c *checker) match(outcome oracle.Outcome, arrivals []int) matching {
	m := matching{outcome: outcome, arrivalOf: slices.Repeat([]int{-1}, len(outcome))}
	tried := make([]bool, len(outcome))
	var place func(arrival int) bool
	place = func(arrival int) bool {
		for t, target := range outcome {
			if tried[t] || endAt(target, c.Arrivals[arrival].Place) == nil {
				continue
			}
			if tried[t] = true; m.arrivalOf[t] < 0 || place(m.arrivalOf[t]) {
				m.arrivalOf[t] = arrival
				return true
			}
		}
		return false
	}
	for _, arrival := range arrivals {
		if clear(tried); place(arrival) {
			m.matched++
		}
	}
	return m
}

func endAt(target oracle.Target, queue oracle.Place) *oracle.End {
	for i := range target {
		if target[i].Place == queue {
			return &target[i]
		}
	}
	return nil
}

func (c *checker) account(id int, m matching) {
	message, state, totals := &c.Messages[id], &c.messages[id], &c.verdict.Totals
	confirmed := message.Confirmed != journal.Never
	switch {
	case confirmed:
		totals.Confirmed++
	case message.Nacked:
		totals.Nacked++
	default:
		totals.Unconfirmed++
	}
	for t, target := range m.outcome {
		if m.arrivalOf[t] >= 0 {
			c.accept(id, target, m.arrivalOf[t], confirmed)
		} else if confirmed {
			state.missing = append(state.missing, target)
		}
	}
	for _, arrival := range state.arrivals {
		if c.firsts[arrival] == nil {
			c.judgeSurplus(arrival, m)
		}
	}
}

// accept records the first copy for a target.
func (c *checker) accept(id int, target oracle.Target, arrival int, confirmed bool) {
	message, state, a := &c.Messages[id], &c.messages[id], &c.Arrivals[arrival]
	end := endAt(target, a.Place)
	c.firsts[arrival] = end
	if !end.Shared && (len(state.forecast.dropping) > 0 || c.ending.FaultStands) {
		for _, stop := range end.Stops {
			if !stop.DeadLetter { // it may come back to that queue, and be dropped then
				state.setFate(stop, passed)
			}
		}
	}
	if slices.ContainsFunc(end.Stops, isDeath) && c.diedEarly(a) {
		c.misdelivered.add(func() string { return c.describeArrival(a) + ", dead-lettered before its time" })
	}
	if !confirmed {
		return
	}
	if !end.Unordered && state.nacks == nil {
		key := route{message.Publisher, c.forecaster.ways[end]}
		c.progress[key] = append(c.progress[key], sighting{id, a.At})
	}
	if !a.Readout {
		c.verdict.Totals.Delivered++
		c.verdict.Deliveries = append(c.verdict.Deliveries, Delivery{a.Place, message.Sent, message.Confirmed, a.At, a.Prompt})
		return
	}
	c.verdict.Totals.Held++
	if end.Shovelled && c.ending.Settled && !c.ending.FaultStands && !c.isRetired(end.Place.Site) && !c.laterVersionStopsShovel(id, end.Place) {
		c.unmoved.add(func() string { return fmt.Sprintf("%s was still in %v", c.describe(id), a.Place) })
	}
}

func (c *checker) laterVersionStopsShovel(id int, queue oracle.Place) bool {
	return slices.ContainsFunc(c.Versions[c.messages[id].forecast.version+1:], func(v journal.Version) bool { return !v.Oracle.IsShovelled(queue) })
}
