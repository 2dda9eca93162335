package check

import (
	"testing"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
	"github.com/ferrymq/ferry/simulations/internal/scenario"
)

func TestHealthChecksCatchPlantedFaults(t *testing.T) {
	membership := func(b View, joined bool) []Failure {
		return Membership([]View{{Site: "a", States: map[string]string{"b": "alive"}}, b}, func(string, string) bool { return joined })
	}
	alive := map[string]string{"a": "alive"}
	const busy = 60 * 10 * 300
	quiet := func(windows ...[2]int64) []Failure {
		least := LeastTraffic{}
		for _, bytes := range windows {
			least.With(map[Pair]int64{aToB: bytes[0], {"a", "c"}: bytes[1]})
		}
		return Quiet(least, time.Minute, func(string) int { return 1 })
	}
	queue := oracle.Place{Site: "b", Vhost: "/", Name: "q"}
	late := Verdict{Totals: Totals{Held: 3}, Deliveries: []Delivery{{Queue: queue, At: time.Hour, Prompt: true}}}
	measures := Measures{
		Drain: DrainTime(late.Deliveries, 50*time.Minute), Spreads: []time.Duration{journal.Never}, LinkDrops: 1, LinkBytes: map[Pair]int64{aToB: 100},
	}
	expect := func(e scenario.Expect) []Failure { return Expectations(e, late, measures) }
	for name, test := range map[string]struct {
		failures []Failure
		want     string
	}{
		"converged":       {membership(View{Site: "b", States: alive}, true), ""},
		"apart":           {membership(View{Site: "b"}, false), ""},
		"forgotten":       {membership(View{Site: "b"}, true), "converged"},
		"old topology":    {membership(View{Site: "b", States: alive, TopologyHash: "old"}, true), "converged"},
		"link down":       {membership(View{Site: "b", States: alive, LinksDown: []string{"a"}}, true), "converged"},
		"idle":            {quiet([2]int64{6000, 6000}), ""},
		"message in loop": {quiet([2]int64{busy, 6000}, [2]int64{busy, 6000}), "quiet"},
		"busy in turn":    {quiet([2]int64{busy, 6000}, [2]int64{6000, busy}), ""},
		"stuck":           {Emptied(map[Pair]int64{aToB: 1}, nil), "drained"},
		"drained in time": {expect(scenario.Expect{DrainedWithin: 10 * time.Minute}), ""},
		"drained late":    {expect(scenario.Expect{DrainedWithin: 9 * time.Minute}), "expect"},
		"never spread":    {expect(scenario.Expect{AppliedWithin: time.Hour}), "expect"},
		"count in bounds": {expect(scenario.Expect{Counts: map[string]scenario.Bounds{"held": {Min: 1, Max: 3}}}), ""},
		"link dropped":    {expect(scenario.Expect{Counts: map[string]scenario.Bounds{"link_drops": {}}}), "expect"},
		"slow":            {expect(scenario.Expect{Latencies: []scenario.LatencyBound{{Queue: queue, Max: time.Minute}}}), "expect"},
		"chatty":          {expect(scenario.Expect{Links: []scenario.LinkBound{{Applies: func(string, string) bool { return true }, MaxBytes: 99}}}), "expect"},
	} {
		if got := checksOf(test.failures); got != test.want {
			t.Errorf("%s: got %+v, want %q", name, test.failures, test.want)
		}
	}
}
