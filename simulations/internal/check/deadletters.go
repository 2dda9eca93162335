package check

import (
	"maps"
	"slices"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

func isDeath(stop oracle.Stop) bool { return stop.DeadLetter }

// noteDeaths finds the queues that a message can enter more than once, and the ways on which dead letters keep no order.
// A queue gives messages up in order only from its head. Those that a consumer has held, or that a full queue refuses, die out of turn.
func (fc *forecaster) noteDeaths(f *forecast) {
	outOfTurn := func(stop oracle.Stop) bool {
		return stop.DeadLetter && (stop.Limits.AnyOrder || slices.ContainsFunc(fc.Sessions, func(s journal.Session) bool { return s.Queue == stop.Queue && !s.Readout }))
	}
	f.revisited = map[oracle.Place]bool{}
	for _, outcome := range f.Outcomes {
		ways, died := map[oracle.Place]int{}, map[oracle.Place]bool{}
		for _, end := range slices.Concat(outcome...) {
			ways[end.Place]++
			died[end.Place] = died[end.Place] || slices.ContainsFunc(end.Stops, isDeath)
		}
		copies := map[oracle.Place]int{}
		for _, target := range outcome {
			for i := range target {
				end := &target[i]
				if endAt(target, end.Place) == end {
					copies[end.Place]++
				}
				cycled := slices.ContainsFunc(end.Stops, func(stop oracle.Stop) bool { return stop.DeadLetter && stop.Queue == end.Place })
				f.revisited[end.Place] = f.revisited[end.Place] || cycled || copies[end.Place] > 1
				// Nothing tells by which of several ways a copy came.
				end.Unordered = end.Unordered || ways[end.Place] > 1 && died[end.Place] || slices.ContainsFunc(end.Stops, outOfTurn)
			}
		}
	}
}

// diedEarly reports whether no way into the queue explains an arrival without a death that no rule allowed by then.
func (c *checker) diedEarly(a *journal.Arrival) bool {
	return !c.messages[a.Message].forecast.hasEnd(a.Place, func(end *oracle.End) bool {
		return !slices.ContainsFunc(end.Stops, func(stop oracle.Stop) bool {
			return stop.DeadLetter && !c.mayHaveDied(a.Message, stop, a.At)
		})
	})
}

// mayHaveDied reports whether a queue can have dead-lettered the message by then. How full such a queue was is not followed.
func (c *checker) mayHaveDied(id int, stop oracle.Stop, by time.Duration) bool {
	return stop.Limits.DropOldest || c.dropRule(id, stop, by) != ""
}

// mustBeParked reports whether each of the stops that may have given a copy up is bound to park it.
func (c *checker) mustBeParked(id int, stops []oracle.Stop) bool {
	own := c.messages[id].forecast
	for version := own.version + 1; version < len(c.Versions); version++ {
		if f, err := c.forecaster.forecast(id, version); err == nil && c.Versions[version].Oracle.HasSite(c.Messages[id].Publish.Site) && !maps.Equal(f.places, own.places) {
			return false
		}
	}
	return len(stops) > 0 && !slices.ContainsFunc(stops, func(stop oracle.Stop) bool { return !stop.Parks })
}

// findParkedDeadLetters puts missing copies that died with nowhere to go down to the messages that sites have parked.
// Those that can have died at only one site go first, so that no other takes their place.
func (c *checker) findParkedDeadLetters(left cover) {
	parked, dropped := newAllotment(left.parked), newAllotment(left.parkedDropped)
	for _, choice := range []bool{false, true} {
		for id := range c.messages {
			state := &c.messages[id]
			state.missing = slices.DeleteFunc(state.missing, func(target oracle.Target) bool {
				absences := c.absences(id, target)
				rule, stops := c.permittedDrop(absences)
				sites := c.parkingSites(id, stops, absences)
				if len(sites) > 1 != choice || !c.mustBeParked(id, stops) || c.mayHaveLostParked(id, stops) || slices.ContainsFunc(absences, c.wentWithDisk) {
					return false
				}
				switch totals := &c.verdict.Totals; {
				case parked.take(sites):
					totals.Held, totals.Parked = totals.Held+1, totals.Parked+1
				case dropped.take(sites):
					c.drop("parking full", nil, nil, false)
				default:
					return false
				}
				c.noteDrop(state, stops, isConsumersRule(rule))
				return true
			})
		}
	}
}

// parkingSites returns the sites of the stops that may have parked a dead letter.
// If one of those has replayed it, it has gone on round its cycle, and may be parked at any site where it died before.
func (h *history) parkingSites(id int, stops []oracle.Stop, absences []absence) (sites []string) {
	for _, stop := range stops {
		sites = append(sites, stop.Site)
	}
	if slices.ContainsFunc(sites, func(site string) bool { return h.replayedBetween(site, h.Messages[id].Sent, h.ending.At) }) {
		for _, a := range absences {
			for _, stop := range a.end.Stops {
				if stop.DeadLetter && !slices.Contains(sites, stop.Site) {
					sites = append(sites, stop.Site)
				}
			}
		}
	}
	return sites
}

// mayHaveLostParked reports whether the disk of one of the stops was harmed after the message was sent.
func (h *history) mayHaveLostParked(id int, stops []oracle.Stop) bool {
	return slices.ContainsFunc(stops, func(stop oracle.Stop) bool { return h.harmedSince(stop.Site, h.Messages[id].Sent) })
}

func (h *history) harmedSince(site string, since time.Duration) bool {
	return overlaps(h.Wipes, site, since, journal.Never) || overlaps(h.Damages, site, since, journal.Never)
}
