package check

import (
	"slices"

	"github.com/ferrymq/ferry/simulations/internal/journal"
)

// wasDamaged reports whether the copy passed a site whose disk was damaged in time, and
// that site has counted such a loss. A relay is not a stop, so its damage excuses nothing.
func (h *history) wasDamaged(absences []absence, left cover) bool {
	for _, a := range absences {
		for _, stop := range a.end.Stops {
			struck := slices.ContainsFunc(h.Damages, func(d journal.Span) bool { return d.Site == stop.Site && h.Messages[a.id].Sent <= d.From })
			switch lane := (laneLoss{a.id, Pair{stop.Site, stop.To}}); {
			case !struck:
			case stop.Lane == "" && left.damagedQueued[stop.Site] > 0:
				left.damagedQueued[stop.Site]--
				return true
			case stop.Lane != "" && left.laneLosses[lane]:
				return true // one message on a lane stands for all its copies beyond
			case stop.Lane != "" && left.damagedOnLanes[lane.Pair] > 0:
				left.damagedOnLanes[lane.Pair]--
				left.laneLosses[lane] = true
				return true
			}
		}
	}
	return false
}

type laneLoss struct {
	message int
	Pair
}
