package check

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/simulations/internal/journal"
)

// accountForUnrouted checks that each site has parked the messages that had nowhere to go, and no others. It returns
// the parked messages that are left over, which are all that can explain a missing copy.
func (c *checker) accountForUnrouted() (others map[string]int64, failures []Failure) {
	least, most := map[string]int64{}, map[string]int64{}
	for id := range c.messages {
		message, parking := &c.Messages[id], c.messages[id].forecast.Parking
		for _, site := range parking.Possible {
			most[site]++
		}
		for _, site := range parking.Certain {
			if arrived := site == message.Publish.Site || c.ending.Settled && !c.ending.FaultStands; arrived && message.Confirmed != journal.Never {
				least[site]++
			}
		}
	}
	// Each of these changes where messages can go, or takes parked ones away.
	judged := len(c.Versions) == 1 && len(c.Deletions)+len(c.Wipes)+len(c.Damages) == 0
	claims, totals := c.ending.Claims, &c.verdict.Totals
	others = maps.Clone(claims.Parked)
	var wrong tally
	for _, site := range slices.Sorted(maps.Keys(claims.Parked)) {
		held := min(least[site], claims.Parked[site])
		others[site] -= held
		totals.Held, totals.Parked = totals.Held+held, totals.Parked+held
		if dropped := min(least[site]-held, claims.ParkedDropped[site]); dropped > 0 {
			totals.Dropped += dropped
			c.verdict.DroppedBy["parking full"] += dropped
		}
		if reported := claims.Parked[site] + claims.ParkedDropped[site]; judged && (reported < least[site] || reported > most[site]) {
			totals.Lost += max(least[site]-reported, 0)
			wrong.add(func() string {
				return fmt.Sprintf("%s reports %d, but it was from %d to %d", site, reported, least[site], most[site])
			})
		}
	}
	return others, wrong.failures("parked", "sites that parked too few or too many messages: %d")
}
