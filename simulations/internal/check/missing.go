package check

import (
	"fmt"
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

// sighting is the arrival of a confirmed message on a route.
type sighting struct {
	message int
	at      time.Duration
}

// absence is a copy that never arrived, seen from one of the ends where it might have.
type absence struct {
	id  int
	end *oracle.End
	// next is the following message to arrive on the route, or -1. Whatever
	// became of this one had happened by the time that one arrived.
	next int
	by   time.Duration
}

// cover is what the nodes say they still have, used up as missing copies are put down to it.
type cover struct {
	backlogs map[Pair]int64
	parked   map[string]int64
	purged   map[int]int // by deletion

	damagedQueued  map[string]int64
	damagedOnLanes map[Pair]int64
	laneLosses     map[laneLoss]bool
	delayed        map[oracle.Place]int64
	parkedDropped  map[string]int64
}

// explainMissing takes the newest messages first, and those that no rule could
// drop before the rest, since they are the ones that a backlog must still hold.
func (c *checker) explainMissing(parked map[string]int64) {
	claims := c.ending.Claims
	left := cover{
		maps.Clone(claims.Backlogs), parked, map[int]int{},
		maps.Clone(claims.DamagedQueued), maps.Clone(claims.DamagedOnLanes), map[laneLoss]bool{}, maps.Clone(claims.Delayed), maps.Clone(claims.ParkedDropped),
	}
	c.findParkedDeadLetters(left)
	awaiting, droppedBefore := maps.Clone(claims.AwaitingProgram), maps.Clone(claims.DroppedBeforeProgram)
	totals := &c.verdict.Totals
	for _, droppable := range []bool{false, true} {
		for id := len(c.messages) - 1; id >= 0; id-- {
			state := &c.messages[id]
			state.missing = slices.DeleteFunc(state.missing, func(target oracle.Target) bool {
				absences := c.absences(id, target)
				rule, stops := c.permittedDrop(absences)
				wiped := slices.ContainsFunc(absences, c.wentWithDisk) || slices.ContainsFunc(absences, c.wentToClone)
				if !droppable && (rule != "" || wiped) {
					return false
				}
				switch {
				case c.isParked(absences, left):
					totals.Held++
					totals.Parked++
				case c.isDelayed(absences, left) || c.isInBacklog(absences, left) || c.ending.FaultStands && takeAtIntake(absences, awaiting):
					totals.Held++
				case takeAtIntake(absences, droppedBefore):
					c.drop("drop-oldest", nil, nil, false)
				case !wiped && c.mustBeParked(id, stops) && !c.mayHaveLostParked(id, stops):
					c.dropOrLose(absences, left)
				case rule != "":
					c.drop(rule, state, stops, wiped || isConsumersRule(rule) || slices.ContainsFunc(absences, c.mayHaveGoneUncounted))
				case wiped || c.wasDamaged(absences, left) || slices.ContainsFunc(absences, c.missedSubscription):
					totals.Wiped++
				default:
					c.dropOrLose(absences, left)
				}
				return true
			})
		}
	}
}

func (c *checker) absences(id int, target oracle.Target) []absence {
	var absences []absence
	for i := range target {
		end := &target[i]
		if end.Shovelled && len(target) > 1 {
			continue // its stops are also on the way to the ends beyond it
		}
		a := absence{id: id, end: end, next: -1, by: c.ending.At}
		seen := c.progress[route{c.Messages[id].Publisher, c.forecaster.ways[end]}]
		if n := sort.Search(len(seen), func(n int) bool { return seen[n].message > id }); n < len(seen) {
			a.next, a.by = seen[n].message, seen[n].at
		}
		if c.mayHaveBeenParked(id, end, a.by) || c.messages[id].nacks != nil {
			a.next, a.by = -1, c.ending.At
		}
		absences = append(absences, a)
	}
	if absences == nil {
		absences = []absence{{id: id, end: &target[0], next: -1, by: c.ending.At}}
	}
	return absences
}

// permittedDrop returns the stops whose rules could have dropped the copy, and the first such rule.
func (c *checker) permittedDrop(absences []absence) (rule string, stops []oracle.Stop) {
	for _, a := range absences {
		for _, stop := range a.end.Stops {
			known := c.messages[a.id].fates[nameOf(stop)]
			if stop.DeadLetter || known == passed || known == waiting || slices.Contains(stops, stop) {
				continue
			}
			if found := c.dropRule(a.id, stop, a.by); found != "" {
				if stops = append(stops, stop); rule == "" {
					rule = found
				}
			}
		}
	}
	return rule, stops
}

func (c *checker) drop(rule string, state *messageState, stops []oracle.Stop, uncounted bool) {
	c.verdict.Totals.Dropped++
	c.verdict.DroppedBy[rule]++
	c.noteDrop(state, stops, uncounted)
}

func (c *checker) noteDrop(state *messageState, stops []oracle.Stop, uncounted bool) {
	for _, stop := range stops {
		if len(stops) == 1 && !uncounted {
			state.setFate(stop, dropped)
		} else if state.fates[nameOf(stop)] == unknown {
			state.setFate(stop, perhapsDropped)
		}
	}
}

// dropOrLose looks last for something that the operator did on purpose.
func (c *checker) dropOrLose(absences []absence, left cover) {
	for _, a := range absences {
		reason := ""
		switch {
		case a.end.Place == oracle.Place{}:
			reason = "unrouted"
		case c.lostInCrash(a) != "":
			reason = c.lostInCrash(a) + " queue"
		case c.wentWithQueue(a, left):
			reason = "deleted queue"
		case !c.isWorkForRetired(a.end) && c.laterVersionSays(a.id, a.by, a.end.Place, false):
			reason = "topology change"
		default:
			continue
		}
		c.drop(reason, nil, nil, false)
		return
	}
	c.lost.add(func() string {
		text := fmt.Sprintf("%s never reached %v", c.describe(absences[0].id), absences[0].end.Place)
		if len(absences) > 1 {
			text += " or another queue that would have done"
		}
		return text
	})
}

func (c *checker) isParked(absences []absence, left cover) bool {
	for _, a := range absences {
		deleted := slices.ContainsFunc(c.Deletions, func(d journal.Deletion) bool { return d.Queue == a.end.Place && c.Messages[a.id].Sent <= d.To })
		if !deleted && a.end.Place != (oracle.Place{}) && !c.laterVersionSays(a.id, a.by, a.end.Place, false) {
			continue
		}
		for _, stop := range slices.Backward(a.end.Stops) {
			for _, site := range []string{stop.To, stop.Site} {
				if left.parked[site] > 0 {
					left.parked[site]--
					return true
				}
			}
		}
	}
	return false
}

// isInBacklog lets one message in a backlog stand for all its copies beyond it.
func (c *checker) isInBacklog(absences []absence, left cover) bool {
	drained := !c.ending.FaultStands && c.ending.Settled // a backlog that should have drained fails a check of its own
	for _, a := range absences {
		state := &c.messages[a.id]
		for _, stop := range a.end.Stops {
			known := state.fates[nameOf(stop)]
			if known == waiting {
				return true
			}
			if stop.Lane == "" || drained && !c.isRetired(stop.Site) || known != unknown || a.next >= 0 {
				continue
			}
			if pair, ok := backlogFor(stop, left); ok {
				left.backlogs[pair]--
				state.setFate(stop, waiting)
				return true
			}
		}
	}
	return false
}

func backlogFor(stop oracle.Stop, left cover) (Pair, bool) {
	if stop.To != "" {
		pair := Pair{stop.Site, stop.To}
		return pair, left.backlogs[pair] > 0
	}
	for _, pair := range slices.SortedFunc(maps.Keys(left.backlogs), comparePairs) {
		if pair.From == stop.Site && left.backlogs[pair] > 0 {
			return pair, true
		}
	}
	return Pair{}, false
}

// wentWithDisk reports whether a wiped site can have been the only one to hold the copy.
// Relays are not stops, so wiping one excuses nothing.
func (h *history) wentWithDisk(a absence) bool {
	message := &h.Messages[a.id]
	for _, wipe := range h.Wipes {
		holds := slices.ContainsFunc(a.end.Stops, func(stop oracle.Stop) bool { return stop.Site == wipe.Site })
		if !holds || wipe.From < message.Sent || a.by < wipe.From {
			continue
		}
		if wipe.Site == message.Publish.Site {
			// If a later message left the origin before the wipe, so did this one.
			if a.next < 0 || h.Messages[a.next].Confirmed >= wipe.From {
				return true
			}
		} else if dials(a.end, wipe.Site) || !h.outOfReach(wipe.Site, message.Sent, wipe.From) && !h.outOfReach(message.Publish.Site, message.Sent, wipe.From) {
			return true
		}
	}
	return false
}

// outOfReach reports whether a site was isolated for the whole of a time.
func (h *history) outOfReach(site string, from, to time.Duration) bool {
	return slices.ContainsFunc(h.Isolated, func(span journal.Span) bool { return span.Site == site && span.From < from && to <= span.To })
}

// wentWithQueue reports whether the copy was in a queue when that was deleted, or found no binding
// while it was gone. A shovel must park instead, so only the deletion's own count excuses those.
func (h *history) wentWithQueue(a absence, left cover) bool {
	sent := h.Messages[a.id].Sent
	for i, d := range h.Deletions {
		onWay := slices.ContainsFunc(a.end.Stops, func(stop oracle.Stop) bool { return stop.Queue == d.Queue })
		if !onWay || sent > d.To || a.by < d.From {
			continue
		}
		if !a.end.ByShovel || a.end.Place != d.Queue {
			return true
		}
		if sent <= d.From && left.purged[i] < d.Purged {
			left.purged[i]++
			return true
		}
	}
	return false
}
