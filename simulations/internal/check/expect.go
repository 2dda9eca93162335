package check

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
	"github.com/ferrymq/ferry/simulations/internal/scenario"
)

// Measures are a run's figures besides its messages. Times are journal.Never for what did not happen.
type Measures struct {
	Drain     time.Duration
	Spreads   []time.Duration // of each applied topology
	LinkDrops int64
	Replayed  int64
	Failovers int64
	LinkBytes map[Pair]int64 // both ways together
}

// Expectations compares a run with its scenario's [expect] table.
func Expectations(expect scenario.Expect, verdict Verdict, measures Measures) []Failure {
	var failures []Failure
	fail := func(format string, args ...any) {
		failures = append(failures, Failure{Check: "expect", Message: fmt.Sprintf(format, args...)})
	}
	t := verdict.Totals
	counts := map[string]int64{
		"confirmed": t.Confirmed, "delivered": t.Delivered, "held": t.Held, "parked": t.Parked, "replayed": measures.Replayed,
		"dropped": t.Dropped, "wiped": t.Wiped, "lost": t.Lost, "duplicated": t.Duplicated, "reordered": t.Reordered,
		"misdelivered": t.Misdelivered, "redelivered": t.Redelivered, "nacked": t.Nacked, "blocked": t.Blocked, "link_drops": measures.LinkDrops,
		"failovers": measures.Failovers, "transformed": t.Transformed,
	}
	for _, name := range scenario.CountNames {
		if bounds, bounded := expect.Counts[name]; bounded && (counts[name] < bounds.Min || counts[name] > bounds.Max) {
			fail("%s is %d, not %s", name, counts[name], describeBounds(bounds))
		}
	}
	within := func(name string, limit, took time.Duration) {
		if limit > 0 && took == journal.Never {
			fail("%s is %v, but it never happened", name, limit)
		} else if limit > 0 && took > limit {
			fail("%s is %v, but it took %v", name, limit, took.Round(time.Millisecond))
		}
	}
	within("drained_within", expect.DrainedWithin, measures.Drain)
	for _, spread := range measures.Spreads {
		within("applied_within", expect.AppliedWithin, spread)
	}
	slowest := map[oracle.Place]time.Duration{}
	for _, delivery := range verdict.Deliveries {
		slowest[delivery.Queue] = max(slowest[delivery.Queue], delivery.At-delivery.Sent)
	}
	for _, bound := range expect.Latencies {
		took, delivered := slowest[bound.Queue]
		if !delivered {
			took = journal.Never
		}
		within(fmt.Sprintf("the longest allowed for a delivery from %v", bound.Queue), bound.Max, took)
	}
	for _, bound := range expect.Links {
		for _, pair := range slices.SortedFunc(maps.Keys(measures.LinkBytes), comparePairs) {
			if bytes := measures.LinkBytes[pair]; bound.Applies(pair.From, pair.To) && bytes > bound.MaxBytes {
				fail("%s – %s carried %d bytes, not at most %d", pair.From, pair.To, bytes, bound.MaxBytes)
			}
		}
	}
	return failures
}

func describeBounds(bounds scenario.Bounds) string {
	switch bounds.Max {
	case bounds.Min:
		return fmt.Sprint(bounds.Min)
	case math.MaxInt64:
		return fmt.Sprintf("at least %d", bounds.Min)
	}
	return fmt.Sprintf("from %d to %d", bounds.Min, bounds.Max)
}
