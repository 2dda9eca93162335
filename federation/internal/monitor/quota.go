package monitor

import (
	"math"
	"slices"
)

// Quota is room that some backlogs share, and that blocks their publishers once it is used up.
type Quota struct {
	Bytes int64 // that are left
	// Lanes are those of this site that it covers, and their messages count once for each destination.
	// If it is nil the quota is the whole store's, in which a lane's destinations share its bodies.
	Lanes []string
}

// secondsLeft gives, for each lane, how long the first of its quotas lasts at the present growth of all that share it.
func secondsLeft(own, relayed []Backlog, quotas []Quota) func(lane *LaneBacklog, isOwn bool) float64 {
	stored, charged := map[[2]string]float64{}, map[string]float64{}
	for i, backlog := range slices.Concat(own, relayed) {
		for _, lane := range backlog.Lanes {
			key := [2]string{lane.Origin, lane.Lane}
			if stored[key] = max(stored[key], lane.growth()); i < len(own) {
				charged[lane.Lane] += lane.growth()
			}
		}
	}
	var storeGrowth float64
	for _, growth := range stored {
		storeGrowth += growth
	}
	whole, byLane := math.Inf(1), map[string]float64{}
	for _, quota := range quotas {
		if quota.Lanes == nil && storeGrowth > 0 {
			whole = min(whole, float64(quota.Bytes)/storeGrowth)
		}
		var growth float64
		for _, lane := range quota.Lanes {
			growth += charged[lane]
		}
		for _, lane := range quota.Lanes {
			if growth > 0 {
				byLane[lane] = float64(quota.Bytes) / growth
			}
		}
	}
	return func(lane *LaneBacklog, isOwn bool) float64 {
		if seconds, limited := byLane[lane.Lane]; limited && isOwn {
			return min(whole, seconds)
		}
		return whole
	}
}
