package check

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// View is what one site believes about the network.
type View struct {
	Site         string
	TopologyHash string
	States       map[string]string // by site
	LinksDown    []string          // peers that it could reach, with the link not up
}

// Membership requires each site to see as alive every site that links join it to, to have
// those links up, and to hold the same topology. joined says which sites those are.
func Membership(views []View, joined func(a, b string) bool) []Failure {
	var wrong tally
	for _, view := range views {
		for _, other := range views {
			switch state := view.States[other.Site]; {
			case view.Site == other.Site || !joined(view.Site, other.Site):
			case state != "alive":
				wrong.add(func() string { return fmt.Sprintf("%s sees %s as %q", view.Site, other.Site, state) })
			case view.TopologyHash != other.TopologyHash:
				wrong.add(func() string { return fmt.Sprintf("%s and %s hold different topologies", view.Site, other.Site) })
			case slices.Contains(view.LinksDown, other.Site):
				wrong.add(func() string { return fmt.Sprintf("%s has no link up to %s", view.Site, other.Site) })
			}
		}
	}
	return wrong.failures("converged", "beliefs that were still wrong after the network had healed: %d")
}

// An idle link carries heartbeats and gossip. A busy one is allowed more for each
// link at its quieter end, since a relay passes on the gossip of the sites behind it.
const (
	idleBytesPerSecond     = 400
	idleBytesPerSecondLink = 60
)

// LeastTraffic is the fewest bytes that each link has carried in any of several windows. The links need not be
// quiet at one time: gossip and the repair of directories go on for a while after a change.
type LeastTraffic map[Pair]int64

// With adds a window, and returns the result.
func (least LeastTraffic) With(window map[Pair]int64) LeastTraffic {
	for pair, bytes := range window {
		if earlier, seen := least[pair]; !seen || bytes < earlier {
			least[pair] = bytes
		}
	}
	return least
}

// Quiet requires that links carried no more than idle traffic, both ways together, over a
// time in which nothing was published or waiting. links gives the number of links at a site.
func Quiet(bytes map[Pair]int64, over time.Duration, links func(site string) int) []Failure {
	var busy tally
	for _, pair := range slices.SortedFunc(maps.Keys(bytes), comparePairs) {
		limit := float64(idleBytesPerSecond + idleBytesPerSecondLink*min(links(pair.From), links(pair.To)))
		if rate := float64(bytes[pair]) / over.Seconds(); rate > limit {
			busy.add(func() string {
				return fmt.Sprintf("%s – %s carried %.0f B/s; idle is at most %.0f", pair.From, pair.To, rate, limit)
			})
		}
	}
	return busy.failures("quiet", "links that stayed busy after publishing had stopped: %d")
}

// Emptied requires that no backlog remains when no fault does, except at a retired site.
func Emptied(backlogs map[Pair]int64, retired map[string]bool) []Failure {
	var stuck tally
	for _, pair := range slices.SortedFunc(maps.Keys(backlogs), comparePairs) {
		if backlogs[pair] > 0 && !retired[pair.From] {
			stuck.add(func() string { return fmt.Sprintf("%s still holds %d for %s", pair.From, backlogs[pair], pair.To) })
		}
	}
	return stuck.failures("drained", "backlogs that never drained: %d")
}

// DrainTime returns how long after the heal the last message confirmed before it reached a prompt consumer.
func DrainTime(deliveries []Delivery, heal time.Duration) time.Duration {
	var longest time.Duration
	for _, delivery := range deliveries {
		if delivery.Prompt && delivery.Confirmed <= heal {
			longest = max(longest, delivery.At-heal)
		}
	}
	return longest
}
