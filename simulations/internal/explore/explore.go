// Package explore fails one site or link at a time, and says what each outage does.
//
// Every outage is a short run of real nodes, judged by the usual checkers. What happens to each flow is observed.
// Sizes and times for a longer outage are estimates: the growth that the run measured is carried forward, and
// one site publishes for all that are interchangeable with it.
package explore

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/report"
	"github.com/ferrymq/ferry/simulations/internal/runner"
	"github.com/ferrymq/ferry/simulations/internal/scenario"
)

// Options say which outages are tried.
type Options struct {
	Seed   uint64
	Length time.Duration
	// Isolate, if set, names the sites of the only outage. Otherwise each site and link fails in turn.
	Isolate  []string
	Log      io.Writer
	Progress func(done, total int, outage string)
}

// Run takes the topology, the network, the machines and the rates of a scenario, and leaves out its faults and expectations.
func Run(ctx context.Context, base *scenario.Scenario, options Options) (*report.Exploration, error) {
	started := time.Now()
	if options.Length < shortestOutage || options.Length > longestOutage {
		return nil, fmt.Errorf("cannot explore outages of %v; give a time from a minute to a year", options.Length)
	}
	if len(base.Publishers) == 0 {
		return nil, fmt.Errorf("%s publishes nothing; add a [[publish]] entry, or give the topology itself", base.Name)
	}
	n, err := newNetwork(base)
	if err != nil {
		return nil, err
	}
	outages, err := n.outages(options.Isolate)
	if err != nil {
		return nil, err
	}
	result := &report.Exploration{Passed: true, Scenario: base.Name, Seed: options.Seed, OutageSeconds: options.Length.Seconds(), Load: n.load()}
	if result.Graph, err = base.Topology.Graph("svg"); err != nil {
		return nil, err
	}
	for done, o := range outages {
		if options.Progress != nil {
			options.Progress(done, len(outages), o.fault.String())
		}
		found, err := n.try(ctx, o, options)
		if err != nil {
			return nil, fmt.Errorf("%v: %w", o.fault, err)
		}
		result.Passed = result.Passed && len(found.Failures) == 0
		result.Outages = append(result.Outages, found)
	}
	slices.SortStableFunc(result.Outages, worseFirst)
	result.WallSeconds = time.Since(started).Seconds()
	return result, nil
}

func (n *network) try(ctx context.Context, o outage, options Options) (report.Outage, error) {
	t := n.newTrial(o, options.Length)
	if err := t.plan.CheckVolume(); err != nil {
		return report.Outage{}, fmt.Errorf("%w; lower the rates", err)
	}
	run, err := runner.Run(ctx, t.plan, runner.Options{Seed: options.Seed, Log: options.Log, Observe: t.observe})
	if err != nil {
		return report.Outage{}, err
	}
	found := report.Outage{
		Kind: string(o.fault.Kind), Subject: o.fault.Subject, Alike: o.alike, Failures: run.Failures,
		SimulatedSeconds: t.fault.For.Seconds(), Estimated: t.estimates(), DrainSeconds: run.DrainSeconds,
	}
	if found.Flows, err = t.flows(); err != nil {
		return found, err
	}
	found.SinglePoint = t.singlePoint(found.Flows)
	loads := t.siteLoads()
	found.Disks, found.Limits = t.capacity(loads, run.Sites)
	if found.Estimated && run.DrainSeconds != nil {
		found.DrainSeconds = new(t.drain(loads, *run.DrainSeconds))
	}
	return found, nil
}

// worseFirst ranks single points of failure first, then by how much stops, how soon something is full, and how much goes round.
func worseFirst(a, b report.Outage) int {
	harmless := func(o report.Outage) int {
		if o.SinglePoint == "" {
			return 1
		}
		return 0
	}
	full := func(o report.Outage) float64 {
		if len(o.Limits) == 0 {
			return math.Inf(1)
		}
		return o.Limits[0].FullSeconds
	}
	return cmp.Or(
		cmp.Compare(harmless(a), harmless(b)), cmp.Compare(b.Count(report.Stops), a.Count(report.Stops)),
		cmp.Compare(full(a), full(b)), cmp.Compare(b.Count(report.GoesRound), a.Count(report.GoesRound)),
	)
}
