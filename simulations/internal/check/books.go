package check

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

// crossings is what the journal and the oracle know of the messages from one site to another.
type crossings struct {
	confirmed int64 // to their publishers at the origin, and certainly for that destination
	arrived   int64 // seen by a consumer beyond it
	possible  int64 // may have been sent, confirmed or not
}

// checkAudit holds the network's own audit to what the clients saw. The bounds meet
// wherever every message was confirmed and had one way to a queue.
func (c *checker) checkAudit() []Failure {
	audit := c.ending.Audit
	if audit == nil {
		return nil
	}
	seen, bounded := c.countCrossings()
	flows, absent := map[Pair]federation.Flow{}, map[string]bool{}
	for _, flow := range audit.Flows {
		pair := Pair{flow.From, flow.To}
		flows[pair] = flow
		if _, known := seen[pair]; !known {
			seen[pair] = crossings{} // so that a flow which only the audit knows is compared too
		}
	}
	var wrong tally
	for _, site := range audit.NotAsked {
		if absent[site.Site] = true; c.ending.Reaches[site.Site] {
			wrong.add(func() string { return fmt.Sprintf("%s was not asked: %s", site.Site, site.Reason) })
		}
	}
	for _, pair := range slices.SortedFunc(maps.Keys(seen), comparePairs) {
		if absent[pair.From] || !c.ending.Declared[pair.From] {
			continue
		}
		if fault := c.faultOf(pair, flows[pair], seen[pair], bounded, !absent[pair.To] && c.ending.Declared[pair.To]); fault != "" {
			wrong.add(func() string {
				return fmt.Sprintf("from %s to %s: %s; the audit has %+v %q, and the clients %+v", pair.From, pair.To, fault, flows[pair].Account, flows[pair].Notes, seen[pair])
			})
		}
	}
	return wrong.failures("audit", "flows on which the audit is wrong: %d")
}

func (c *checker) faultOf(pair Pair, flow federation.Flow, seen crossings, bounded, bothAsked bool) string {
	originForgot, destinationForgot := c.lostData(pair.From), c.lostData(pair.To)
	if flow.Unaccounted > 0 && c.wasTurnedBack(pair.To) {
		// The audit rightly shows a shortfall, and can call it a loss only once the lane has carried another message.
		flow.Lost, flow.Unaccounted = flow.Lost+flow.Unaccounted, 0
	}
	if flow.Unaccounted < 0 && c.wasTurnedBack(pair.To) && originForgot {
		// The origin has forgotten sending these, and the destination has forgotten being told so. No disk says more than that they disagree.
		flow.Delivered, flow.Forgotten, flow.Unaccounted = flow.Delivered+flow.Unaccounted, flow.Forgotten-flow.Unaccounted, 0
	}
	switch {
	case flow.Unaccounted != 0:
		return "it does not balance"
	case flow.Confirmed != flow.Delivered+flow.Held+flow.Dropped+flow.Skipped+flow.Released+flow.Lost:
		return "it does not add up"
	case flow.Lost > 0 && !originForgot && !destinationForgot || flow.Forgotten > 0 && !originForgot:
		return "it has losses where no disk was harmed"
	case pair.To == "":
		return ""
	case bounded && flow.Confirmed+flow.Forgotten > seen.possible:
		return "it has more than was published"
	case !originForgot && flow.Confirmed < seen.confirmed:
		return "it lacks messages that were confirmed"
	case !bothAsked || originForgot && destinationForgot:
		return ""
	case flow.Delivered+flow.Lost+flow.Forgotten < seen.arrived:
		return "it lacks messages that arrived"
	case !c.ending.FaultStands && c.ending.Settled && flow.Held+flow.Skipped > 0:
		return "it holds messages after the network has drained"
	case !c.ending.FaultStands && !originForgot && !destinationForgot && flow.Dropped != c.ending.Claims.DroppedAtOrigin[pair]:
		return "its drops are not those that were checked" // by auditBacklogDrops
	}
	return ""
}

func (h *history) lostData(site string) bool {
	return slices.ContainsFunc(slices.Concat(h.Wipes, h.Damages), func(span journal.Span) bool { return span.Site == site })
}

// countCrossings also reports whether the oracle knows of every lane: shared queues, retained values and replays have their own.
func (c *checker) countCrossings() (all map[Pair]crossings, bounded bool) {
	all, bounded = map[Pair]crossings{}, len(c.Versions) == 1 && len(c.Deletions)+len(c.Values)+len(c.Replays) == 0 && !c.mayHaveRepeated()
	count := func(stops map[stopName]bool, field func(*crossings) *int64) {
		for stop := range stops {
			pair := Pair{stop.site, stop.to}
			counts := all[pair]
			*field(&counts)++
			all[pair] = counts
		}
	}
	firstStops := map[*forecast]map[stopName]bool{}
	for id := range c.messages {
		state, arrived := &c.messages[id], map[stopName]bool{}
		f := state.forecast
		if firstStops[f] == nil {
			firstStops[f] = certainFirstStops(f)
			bounded = bounded && !hasSharedEnd(f)
		}
		if c.Messages[id].Confirmed != journal.Never && len(c.forecaster.versionsOf(id)) == 1 {
			count(firstStops[f], func(n *crossings) *int64 { return &n.confirmed })
		}
		for _, arrival := range state.arrivals {
			if end := c.firsts[arrival]; end != nil && !end.Shared && !end.Unordered && len(c.forecaster.versionsOf(id)) == 1 {
				addLanes(arrived, end.Stops)
			}
		}
		count(arrived, func(n *crossings) *int64 { return &n.arrived })
		for _, stop := range f.Crossings {
			count(map[stopName]bool{nameOf(stop): true}, func(n *crossings) *int64 { return &n.possible })
		}
	}
	return all, bounded
}

func addLanes(set map[stopName]bool, stops []oracle.Stop) {
	for _, stop := range stops {
		if stop.Lane != "" && stop.To != "" && stop.To != stop.Site {
			set[nameOf(stop)] = true
		}
	}
}

// certainFirstStops are the backlogs that a message enters as it is confirmed, whichever outcome follows.
func certainFirstStops(f *forecast) (certain map[stopName]bool) {
	for _, outcome := range f.Outcomes {
		stops := map[stopName]bool{}
		for _, target := range outcome {
			if end := target[0]; len(target) == 1 && !end.Shared && !end.Unordered && len(end.Stops) > 0 {
				addLanes(stops, end.Stops[:1])
			}
		}
		if certain == nil {
			certain = stops
		}
		maps.DeleteFunc(certain, func(stop stopName, _ bool) bool { return !stops[stop] })
	}
	return certain
}

func hasSharedEnd(f *forecast) bool {
	for _, outcome := range f.Outcomes {
		for _, target := range outcome {
			if slices.ContainsFunc(target, func(end oracle.End) bool { return end.Shared }) {
				return true
			}
		}
	}
	return false
}
