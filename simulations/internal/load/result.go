package load

import (
	"fmt"
	"math"
	"math/bits"
	"time"
)

// Result is what a run saw. The counts cover the whole run; the rest leaves out the warm-up.
type Result struct {
	Confirmed  int64 `json:"confirmed"`
	Received   int64 `json:"received"` // each message counted once
	Lost       int64 `json:"lost"`
	Duplicated int64 `json:"duplicated"`
	Reordered  int64 `json:"reordered"`
	Damaged    int64 `json:"damaged"`
	Stale      int64 `json:"stale"` // left by an earlier run

	Seconds         float64 `json:"seconds"`
	PerSecond       float64 `json:"messages_per_second"`
	BytesPerSecond  float64 `json:"bytes_per_second"`
	P50Milliseconds float64 `json:"latency_p50_ms"`
	P99Milliseconds float64 `json:"latency_p99_ms"`
}

// Fault is nil if every confirmed message came once, whole and in order.
func (r Result) Fault() error {
	if r.Lost+r.Duplicated+r.Reordered+r.Damaged == 0 {
		return nil
	}
	return fmt.Errorf("of %d confirmed messages, %d were lost, %d duplicated, %d reordered and %d damaged", r.Confirmed, r.Lost, r.Duplicated, r.Reordered, r.Damaged)
}

// precisionBits keeps a bucket narrower than 1% of its values.
const precisionBits = 8

// histogram counts durations in constant space.
type histogram struct {
	counts [64 << precisionBits]int64
	total  int64
}

func (h *histogram) add(d time.Duration) {
	value := uint64(max(d, 0))
	shift := max(0, bits.Len64(value)-precisionBits)
	h.counts[shift<<precisionBits|int(value>>shift)]++
	h.total++
}

// milliseconds returns the least value that the given share of all do not exceed.
func (h *histogram) milliseconds(share float64) float64 {
	remaining := int64(math.Ceil(share * float64(h.total)))
	for bucket, count := range h.counts[:] {
		if remaining -= count; remaining <= 0 {
			return math.Round(math.Ldexp(float64(bucket%(1<<precisionBits))+0.5, bucket>>precisionBits)/1e3) / 1e3
		}
	}
	return 0
}
