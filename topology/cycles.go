package topology

import (
	"fmt"
	"slices"
	"strings"
)

// waitEdge is a rule through which some sites can be made to wait for others.
type waitEdge struct {
	rule *laneRule
	on   siteSet
}

func (l *laneRule) blocks() bool {
	return l.lane.Backlog.MaxBytes > 0 && l.lane.Backlog.Overflow == Block
}

// checkCycles warns of sites that can wait for each other. A cycle without limits is harmless.
func (a *linter) checkCycles() {
	var throughQueues []waitEdge
	for _, f := range a.flows {
		var throughBacklogs []waitEdge
		for _, rule := range f.rules {
			if rule.blocks() {
				throughBacklogs = append(throughBacklogs, waitEdge{&rule.laneRule, rule.to})
				throughQueues = append(throughQueues, waitEdge{&rule.laneRule, a.refusing(f.subject, rule.to)})
			}
		}
		if line, cycle := a.findCycle(throughBacklogs); cycle != "" {
			a.warn(line, fmt.Sprintf("the federations of %s form a cycle (%s) in which every backlog blocks, so one cut can stop the publishers of all its sites", f.subject, cycle),
				`set overflow = "reject" or "drop-oldest" on a backlog in it`)
			throughQueues = slices.DeleteFunc(throughQueues, func(h waitEdge) bool { return h.rule.line == line })
		}
	}
	for _, s := range a.shovels {
		if s.blocks() || s.source.queue && a.refusing(s.source, s.from) != nil {
			throughQueues = append(throughQueues, waitEdge{&s.laneRule, a.refusing(s.target, s.to)})
		}
	}
	if line, cycle := a.findCycle(throughQueues); cycle != "" {
		a.warn(line, fmt.Sprintf("the sites of the cycle %s can block each other: once its queues and backlogs are full, a client that publishes before it acknowledges waits for ever", cycle),
			`lift a limit, or set overflow = "drop-oldest" on a queue or a backlog in it`)
	}
}

// refusing returns those of the sites where the queue, or a queue bound to the exchange, pushes back when full.
func (a *linter) refusing(what resource, sites siteSet) (found siteSet) {
	for _, o := range a.routeEdges[what] {
		if !what.queue && o.shovel == nil && o.target.queue {
			found = found.Union(a.refusing(o.target, sites.Intersection(o.at)))
		}
	}
	for _, d := range a.queues.byName[what] {
		if q := d.options; q.Overflow == Reject && !q.Stream && q.Limited() && d.at.Overlaps(sites) {
			found = found.Union(d.at.Intersection(sites))
		}
	}
	return found
}

// findCycle returns one cycle of two sites or more, and the line of a rule in it.
func (a *linter) findCycle(waitEdges []waitEdge) (line int, cycle string) {
	if len(waitEdges) == 0 {
		return 0, ""
	}
	waitsFor := make([]siteSet, a.sites.Len())
	for site := range waitsFor {
		waitsFor[site] = a.sites.NewSet()
	}
	for _, h := range waitEdges {
		for site := range h.rule.from.All() {
			waitsFor[site].Merge(h.on)
			waitsFor[site].Remove(site)
		}
	}
	// Drop the sites that wait for none of the rest. From any that remains, waiting goes on for ever.
	stuck := slices.Clone(a.sites.Everyone)
	for before := -1; stuck.Count() != before; {
		before = stuck.Count()
		for site := range stuck.All() {
			if !waitsFor[site].Overlaps(stuck) {
				stuck.Remove(site)
			}
		}
	}
	site := stuck.First()
	if site < 0 {
		return 0, ""
	}
	var walked []int
	for ; !slices.Contains(walked, site); site = waitsFor[site].Intersection(stuck).First() {
		walked = append(walked, site)
	}
	walked = append(walked[slices.Index(walked, site):], site)
	opening := slices.IndexFunc(waitEdges, func(h waitEdge) bool { return h.rule.from.Has(walked[0]) && h.on.Has(walked[1]) })
	var names []string
	for _, site := range walked {
		names = append(names, a.sites.Name(site))
	}
	if len(names) > 8 {
		names = append(names[:6], "...", names[0])
	}
	return waitEdges[opening].rule.line, strings.Join(names, " -> ")
}
