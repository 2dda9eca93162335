package scenario

import (
	"cmp"
	"math"
	"slices"

	"github.com/ferrymq/ferry/topology/tomlfile"
)

func (r *reader) readExpect(table tomlfile.Value) {
	if !table.Table(slices.Concat(CountNames, []string{"drained_within", "converged_within", "applied_within", "latency", "link", "problems"})...) {
		return
	}
	expect := &r.Expect
	for _, name := range CountNames {
		if value := table.Get(name); value.Exists() {
			expect.Counts[name] = readBounds(value)
		}
	}
	expect.DrainedWithin = positiveDuration(table.Get("drained_within"))
	expect.ConvergedWithin = cmp.Or(positiveDuration(table.Get("converged_within")), expect.ConvergedWithin)
	expect.AppliedWithin = positiveDuration(table.Get("applied_within"))
	if !slices.ContainsFunc(r.Faults, func(fault Fault) bool { return fault.Kind == Apply }) {
		refuse(table, "without a [[fault]] that applies a topology", "applied_within")
	}
	for _, entry := range table.Get("problems").List() {
		code, _ := entry.Text()
		expect.Problems = append(expect.Problems, code)
	}
	for _, entry := range table.Get("latency").List() {
		if entry.Table("at", "vhost", "queue", "max") {
			limit := positiveDuration(entry.Require("max", `"5s"`))
			for _, queue := range r.queues(entry, entry.Require("queue", `"inbox"`)) {
				expect.Latencies = append(expect.Latencies, LatencyBound{queue, limit})
			}
		}
	}
	for _, entry := range table.Get("link").List() {
		if entry.Table("between", "max_bytes") {
			a, b, _ := r.pair(entry.Require("between", `["hub", "edge"]`), "")
			limit, _ := entry.Require("max_bytes", `"10MB"`).Size()
			expect.Links = append(expect.Links, LinkBound{bothWays(a, b), limit})
		}
	}
}

// readBounds reads an exact count, or a table with min, max or both.
func readBounds(value tomlfile.Value) Bounds {
	if _, isTable := value.Raw().(map[string]any); !isTable {
		exact, _ := value.Int(0, math.MaxInt64)
		return Bounds{exact, exact}
	}
	value.Table("min", "max")
	bounds := Bounds{Max: math.MaxInt64}
	bounds.Min, _ = value.Get("min").Int(0, math.MaxInt64)
	if most, ok := value.Get("max").Int(bounds.Min, math.MaxInt64); ok {
		bounds.Max = most
	}
	return bounds
}
