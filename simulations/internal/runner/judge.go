package runner

import (
	"cmp"
	"slices"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/check"
	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/report"
	"github.com/ferrymq/ferry/simulations/internal/scenario"
	"github.com/ferrymq/ferry/simulations/internal/wan"
)

// judge runs the checkers over a finished run, and gathers the result.
func (r *run) judge(end ending) (*report.Result, error) {
	verdict, err := check.Messages(r.journal, end.Ending)
	if err != nil {
		return nil, err
	}
	graph, err := r.Topology.Graph("svg")
	if err != nil {
		return nil, err
	}
	m := r.monitor
	result := &report.Result{
		Scenario: r.Name, Seed: r.options.Seed, Totals: verdict.Totals, DroppedBy: verdict.DroppedBy, Replayed: r.replayed, Failovers: r.failovers.Load(),
		SimulatedSeconds: end.At.Seconds(), Duration: end.settledAt, Graph: graph, Deliveries: verdict.Deliveries,
		Transforms: verdict.Transforms, Faults: []report.Fault{}, Links: r.links(end), Queues: report.Queues(verdict.Deliveries),
		Backlogs: slices.DeleteFunc(m.samples, func(sample report.Sample) bool { return sample.At > end.settledAt }),
	}
	result.Sites, result.Limits = r.capacity()
	for _, link := range result.Links {
		result.LinkDrops += link.Drops
	}
	measures := check.Measures{
		Drain: max(m.drained, check.DrainTime(verdict.Deliveries, m.heal)), LinkDrops: result.LinkDrops,
		Replayed: r.replayed, Failovers: result.Failovers, LinkBytes: bothWays(end.traffic),
	}
	result.DrainSeconds = seconds(measures.Drain)
	for _, f := range r.faults {
		entry := report.Fault{Kind: string(f.Kind), Subject: f.Subject, StartSeconds: f.Start.Seconds(), SpreadSeconds: seconds(f.spread)}
		if !f.stands {
			entry.EndSeconds = seconds(f.End())
		}
		if f.Kind == scenario.Apply {
			measures.Spreads = append(measures.Spreads, f.spread)
		}
		result.Faults = append(result.Faults, entry)
	}
	result.MeasureDrains()
	result.Failures = append([]check.Failure{}, slices.Concat(verdict.Failures, r.failures, check.Expectations(r.Expect, verdict, measures))...)
	result.Failures = append(result.Failures, check.Tested(r.journal, r.Publishers, verdict.Totals, r.retired())...)
	for _, code := range r.Expect.Problems {
		if !m.problems[code] {
			result.Failures = append(result.Failures, check.Failure{Check: "problems", Message: "no site reported " + code})
		}
	}
	result.Passed = len(result.Failures) == 0
	return result, nil
}

func seconds(duration time.Duration) *float64 {
	if duration == journal.Never {
		return nil
	}
	return new(duration.Seconds())
}

func (r *run) links(end ending) []report.Link {
	links, drops, packets := []report.Link{}, r.monitor.linkDrops, r.network.Packets()
	for pair := range bothWays(end.traffic) {
		a, b := pair.From, pair.To
		there, back := wan.Direction{From: a, To: b}, wan.Direction{From: b, To: a}
		links = append(links, report.Link{
			A: a, B: b, BytesAToB: end.traffic[there], BytesBToA: end.traffic[back],
			Packets: packets[there].Sent + packets[back].Sent, DroppedPackets: packets[there].Dropped + packets[back].Dropped,
			Drops: max(drops[pair], drops[check.Pair{From: b, To: a}]),
		})
	}
	slices.SortFunc(links, func(x, y report.Link) int { return cmp.Or(cmp.Compare(x.A, y.A), cmp.Compare(x.B, y.B)) })
	return links
}

// capacity returns each site's peaks, and the limits in the order in which an outage would reach them.
func (r *run) capacity() ([]report.Site, []report.Limit) {
	m, limits := r.monitor, []report.Limit{}
	add := func(site, name string, limitBytes, peakBytes int64, bytesPerSecond float64) {
		if limitBytes > 0 && bytesPerSecond > 0 {
			limits = append(limits, report.Limit{
				Site: site, Name: name, LimitBytes: limitBytes, PeakBytes: peakBytes, FillSeconds: float64(limitBytes) / bytesPerSecond,
			})
		}
	}
	for i, name := range r.names {
		site := &m.peaks[i]
		for _, machine := range r.sites[name].machines {
			site.PeakDiskBytes = max(site.PeakDiskBytes, machine.disk.PeakBytes())
		}
		site.GrowthBytesPerSecond = m.growths[i].bytesPerSecond
		add(name, "disk", r.Machines[name].DiskBytes, site.PeakDiskBytes, site.GrowthBytesPerSecond)
	}
	for name, lane := range m.lanes {
		add(name.site, name.lane+" for "+cmp.Or(name.to, "any site"), lane.limitBytes, lane.peakBytes, lane.bytesPerSecond)
	}
	slices.SortFunc(limits, func(a, b report.Limit) int {
		return cmp.Or(cmp.Compare(a.FillSeconds, b.FillSeconds), cmp.Compare(a.Site, b.Site), cmp.Compare(a.Name, b.Name))
	})
	return m.peaks, limits
}
