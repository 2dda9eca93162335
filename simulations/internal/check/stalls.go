package check

import (
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/journal"
)

// How long a route that passes nothing may be shown as healthy.
const (
	StallLimit        = 20 * time.Second
	meteredStallLimit = 5 * time.Minute
)

// Assurance is a moment at which an origin showed no trouble with a destination,
// although the emulator had let nothing through to it for a while.
type Assurance struct {
	Pair
	Blocked, At time.Duration
	Metered     bool
	// MaxDelay is the longest that a link may hold a message back, which is no stall.
	MaxDelay time.Duration
	// Leaky marks a full disk, which may still take what fits in the files that it has.
	Leaky bool
}

// checkStalls fails an assurance if a message for that destination was confirmed during the block, and long enough before.
// Whether anything waited is the journal's and the oracle's word, and not the node's.
func (c *checker) checkStalls() []Failure {
	if len(c.ending.Assurances) == 0 {
		return nil
	}
	sent, firstStops := map[Pair][]int{}, map[*forecast]map[stopName]bool{}
	for id := range c.messages {
		f := c.messages[id].forecast
		if firstStops[f] == nil {
			firstStops[f] = certainFirstStops(f)
		}
		if c.Messages[id].Confirmed != journal.Never && len(c.forecaster.versionsOf(id)) == 1 {
			for stop := range firstStops[f] {
				sent[Pair{stop.site, stop.to}] = append(sent[Pair{stop.site, stop.to}], id)
			}
		}
	}
	var hidden tally
	for _, a := range c.ending.Assurances {
		limit, ids := StallLimit, sent[a.Pair]
		if a.Metered {
			limit = meteredStallLimit
		}
		limit += a.MaxDelay
		ids = ids[sort.Search(len(ids), func(i int) bool { return c.Messages[ids[i]].Sent >= a.Blocked }):]
		ids = ids[:sort.Search(len(ids), func(i int) bool { return c.Messages[ids[i]].Sent > a.At })]
		waited := slices.IndexFunc(ids, func(id int) bool {
			return a.At-c.Messages[id].Confirmed > limit && (!a.Leaky || c.arrivedOnlyAfter(id, a))
		})
		// A relay can pass messages on although the whole path is never open at once. That is real progress.
		if waited >= 0 && !slices.ContainsFunc(ids, func(id int) bool { return c.arrivedWithin(id, a, limit) }) {
			hidden.add(func() string {
				return fmt.Sprintf("at %v %s showed %s as healthy, though nothing had passed since %v and %s waited",
					a.At.Round(time.Millisecond), a.From, a.To, a.Blocked.Round(time.Millisecond), c.describe(ids[waited]))
			})
		}
	}
	return hidden.failures("stall-hidden", "times that a stalled route was shown as healthy: %d")
}

// arrivedOnlyAfter needs a consumer at the destination that was always there, and had yet to get the message.
func (c *checker) arrivedOnlyAfter(id int, a Assurance) (late bool) {
	for _, index := range c.messages[id].arrivals {
		if arrival := &c.Arrivals[index]; arrival.Place.Site == a.To {
			if arrival.At <= a.At {
				return false
			}
			late = late || arrival.Prompt
		}
	}
	return late
}

func (c *checker) arrivedWithin(id int, a Assurance, span time.Duration) bool {
	return slices.ContainsFunc(c.messages[id].arrivals, func(index int) bool {
		arrival := &c.Arrivals[index]
		return arrival.Place.Site == a.To && arrival.At <= a.At && a.At-arrival.At <= span
	})
}
