package report

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/simulations/internal/check"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

// Queues sums deliveries up by queue, the slowest first.
func Queues(deliveries []check.Delivery) []Queue {
	latencies := map[oracle.Place][]float64{}
	for _, delivery := range deliveries {
		latencies[delivery.Queue] = append(latencies[delivery.Queue], (delivery.At - delivery.Sent).Seconds())
	}
	queues := []Queue{}
	for place, seconds := range latencies {
		slices.Sort(seconds)
		queues = append(queues, Queue{place.Site, place.Vhost, place.Name, len(seconds), quantile(seconds, 0.5), quantile(seconds, 0.99), quantile(seconds, 1)})
	}
	slices.SortFunc(queues, func(a, b Queue) int {
		return cmp.Or(cmp.Compare(b.MaxSeconds, a.MaxSeconds), cmp.Compare(a.Site, b.Site), cmp.Compare(a.Name, b.Name))
	})
	return queues
}

func quantile(sorted []float64, share float64) float64 {
	return sorted[int(share*float64(len(sorted)-1)+0.5)]
}
