package explore

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
	"github.com/ferrymq/ferry/simulations/internal/report"
	"github.com/ferrymq/ferry/topology"
)

// flowName identifies the messages of one site and exchange that belong in one queue, or in any one of a choice of queues.
type flowName struct{ from, target, queue, sites string }

// flow is what was seen of those messages.
type flow struct {
	sites  []string
	tested bool                  // one was sent early enough in the outage to arrive during it
	before map[string]oracle.End // where they arrived before the outage, by site
	during map[string]oracle.End // and during it, of those that were sent during it
}

// flows says what the outage did to each flow, the worst first.
func (t *trial) flows() ([]report.Flow, error) {
	seen, err := t.traceMessages()
	if err != nil {
		return nil, err
	}
	routes := routes{t: t, usual: map[string]map[string]topology.Path{}, now: map[string]map[string]topology.Path{}}
	var rows []report.Flow
	for name, f := range seen {
		row := report.Flow{From: t.standsFor[name.from], Target: name.target, Queue: name.queue, To: f.sites, Choice: len(f.sites) > 1, Via: []string{}}
		switch {
		case len(f.during) > 0:
			row.Effect = report.Unaffected
			if via := routes.detour(name.from, f); via != nil {
				row.Effect, row.Via = report.GoesRound, slices.DeleteFunc(via, func(site string) bool { return site == direct })
			}
		case f.tested:
			row.Effect = report.Stops
		default:
			row.Effect = report.Untested
		}
		rows = append(rows, row)
	}
	// Flows that differ only in their destination share a row, and then those that differ only in their source.
	rows = merge(rows, func(f *report.Flow) *[]string {
		if f.Choice {
			return new([]string)
		}
		return &f.To
	})
	rows = merge(rows, func(f *report.Flow) *[]string { return &f.From })
	order := []report.Effect{report.Stops, report.GoesRound, report.Untested, report.Unaffected}
	slices.SortFunc(rows, func(a, b report.Flow) int {
		return cmp.Or(slices.Index(order, a.Effect)-slices.Index(order, b.Effect), b.Count()-a.Count(), strings.Compare(a.String(), b.String()))
	})
	return rows, nil
}

// merge joins the rows that are equal but for one list of sites.
func merge(rows []report.Flow, list func(*report.Flow) *[]string) []report.Flow {
	merged, index := []report.Flow{}, map[string]int{}
	for _, row := range rows {
		sites := *list(&row)
		*list(&row) = nil
		key := fmt.Sprintf("%#v", row)
		if _, known := index[key]; !known {
			index[key], merged = len(merged), append(merged, row)
		}
		joined := list(&merged[index[key]])
		*joined = slices.Compact(slices.Sorted(slices.Values(slices.Concat(*joined, sites))))
	}
	return merged
}

// traceMessages sorts the journal's messages into flows.
func (t *trial) traceMessages() (map[flowName]*flow, error) {
	arrived := map[int][]oracle.Place{}
	for _, a := range t.journal.Arrivals {
		if a.Message >= 0 && a.At <= t.fault.End() && (a.At < t.fault.Start || t.journal.Messages[a.Message].Sent > t.fault.Start) {
			arrived[a.Message] = append(arrived[a.Message], a.Place)
		}
	}
	flows, expected := map[flowName]*flow{}, map[*oracle.Publish]*oracle.Expectation{}
	lastFair := t.fault.End() - min(t.fault.For/2, time.Minute)
	for id, m := range t.journal.Messages {
		if expected[m.Publish] == nil {
			var err error
			if expected[m.Publish], err = t.Oracle.Expect(*m.Publish); err != nil {
				return nil, err
			}
		}
		source := m.Publish.Shovel
		if source == "" {
			source = target(t.plan.Publishers[m.Publisher])
		}
		for _, choice := range likeliest(expected[m.Publish].Outcomes, arrived[id]) {
			name, sites := nameFlow(m.Publish.Site, source, choice)
			if len(sites) == 0 || name.sites == name.from {
				continue
			}
			if flows[name] == nil {
				flows[name] = &flow{sites: sites, before: map[string]oracle.End{}, during: map[string]oracle.End{}}
			}
			f := flows[name]
			f.tested = f.tested || m.Confirmed != journal.Never && m.Sent > t.fault.Start && m.Sent <= lastFair
			for _, end := range choice {
				switch {
				case !slices.Contains(arrived[id], end.Place):
				case m.Sent > t.fault.Start:
					f.during[end.Place.Site] = end
				default:
					f.before[end.Place.Site] = end
				}
			}
		}
	}
	return flows, nil
}

// likeliest returns the outcome that explains the most arrivals, and of those the one that goes furthest.
func likeliest(outcomes []oracle.Outcome, arrived []oracle.Place) (best oracle.Outcome) {
	most := -1
	for _, outcome := range outcomes {
		explained := 0
		for _, choice := range outcome {
			if slices.ContainsFunc(choice, func(end oracle.End) bool { return slices.Contains(arrived, end.Place) }) {
				explained++
			}
		}
		if explained > most || explained == most && len(outcome) > len(best) {
			best, most = outcome, explained
		}
	}
	return best
}

// nameFlow goes by the queues in which a message is meant to end, and not those that it passes or is dead-lettered to.
func nameFlow(from, target string, choice oracle.Target) (name flowName, sites []string) {
	name = flowName{from: from, target: target}
	for _, end := range choice {
		if end.Place.Site != "" && !end.Shovelled && !slices.ContainsFunc(end.Stops, func(stop oracle.Stop) bool { return stop.DeadLetter }) {
			name.queue, sites = cmp.Or(name.queue, end.Place.Name), append(sites, end.Place.Site)
		}
	}
	slices.Sort(sites)
	sites = slices.Compact(sites)
	name.sites = strings.Join(sites, " ")
	return name, sites
}

// routes remembers the cheapest paths from each site, with every link and with those that the outage spares.
type routes struct {
	t          *trial
	usual, now map[string]map[string]topology.Path
}

// direct stands in a list of sites for a new way that need not have any site on it.
const direct = ""

// detour returns the sites that carry or take a working flow only because of the outage, or nil if it goes its usual way.
func (r routes) detour(from string, f *flow) []string {
	var via []string
	for _, end := range f.during {
		added, _ := r.compare(from, end)
		via = append(via, added...)
	}
	for _, end := range f.before {
		if _, reached := r.compare(from, end); !reached {
			via = slices.AppendSeq(via, maps.Keys(f.during))
		}
	}
	slices.Sort(via)
	return slices.Compact(via)
}

// compare returns the sites on the way to a queue wherever that differs from the usual one, and whether there is a way.
func (r routes) compare(from string, end oracle.End) (via []string, reached bool) {
	legs := []pair{{from, end.Place.Site}}
	if !end.Shared {
		legs = nil
		for _, stop := range end.Stops {
			if stop.To != "" {
				legs = append(legs, pair{stop.Site, stop.To})
			}
		}
	}
	for _, leg := range legs {
		if r.usual[leg.from] == nil {
			r.usual[leg.from], r.now[leg.from] = r.t.Topology.Paths(leg.from, nil), r.t.Topology.Paths(leg.from, r.t.spares)
		}
		usual, now := r.usual[leg.from][leg.to].Hops, r.now[leg.from][leg.to].Hops
		switch {
		case slices.Equal(usual, now):
		case len(now) == 0:
			return nil, false
		default:
			via = append(append(via, direct), now[:len(now)-1]...)
		}
	}
	return via, true
}

// singlePoint says why the outage is a single point of failure, or returns "" if it is none.
func (t *trial) singlePoint(flows []report.Flow) string {
	type source struct{ site, target string }
	stopped, working := map[source]bool{}, map[source]bool{}
	for _, f := range flows {
		for _, site := range slices.DeleteFunc(slices.Clone(f.From), t.isolates) {
			switch {
			case f.Effect != report.Stops:
				working[source{site, f.Target}] = true
			case slices.ContainsFunc(f.To, func(to string) bool { return !t.isolates(to) }):
				return "flows between sites that are still up have no other way"
			default:
				stopped[source{site, f.Target}] = true
			}
		}
	}
	for s := range stopped {
		if !working[s] {
			return "other sites have nowhere else to send some of their messages"
		}
	}
	return ""
}
