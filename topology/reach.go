package topology

import (
	"fmt"

	"github.com/ferrymq/ferry/topology/internal/network"
)

// checkLinks warns of links that are never used, and of rules that links cannot serve.
func (a *linter) checkLinks() {
	neighbours, used := make([]siteSet, a.sites.Len()), map[*network.LinkRule]bool{}
	var lonely siteSet
	for site := range a.sites.All() {
		neighbours[site] = a.sites.NewSet()
		var last *network.LinkRule
		a.links.Each(site, func(peer int, rule *network.LinkRule) {
			if neighbours[site].Add(peer); rule != last {
				used[rule], last = true, rule
			}
		})
		if last == nil && a.sites.Len() > 1 {
			lonely = lonely.Union(a.sites.NewSet(site))
		}
		// The sites of a range share a line and are mostly adjacent, so they share a warning.
		if line := a.sites.Line(site); lonely != nil && (site+1 == a.sites.Len() || a.sites.Line(site+1) != line) {
			a.warn(line, fmt.Sprintf("no link joins %s to any other site", a.sites.List(lonely)), a.linkAdvice())
			lonely = nil
		}
	}
	for _, rule := range a.links.Rules {
		if !used[rule] && rule.Line > 0 {
			a.warn(rule.Line, "this link has no effect: it joins no two sites that a cheaper or earlier one does not",
				"lower its cost, change its sites, or remove it")
		}
	}
	reach := make([]siteSet, a.sites.Len())
	for site := range a.sites.All() {
		reach[site] = a.reachFrom(site, neighbours)
	}
	a.checkReach(reach)
}

func (a *linter) linkAdvice() string {
	if a.sites.Addressed.Empty() {
		return "give at least one site an address"
	}
	return "add a [[link]] in which one end has an address"
}

// reachFrom returns the site and those that it has a path to.
func (a *linter) reachFrom(origin int, neighbours []siteSet) siteSet {
	reached := a.sites.NewSet(origin)
	for pending := reached.Admit(neighbours[origin], nil); len(pending) > 0; pending = pending[1:] {
		if a.sites.At(pending[0]).Relay {
			pending = reached.Admit(neighbours[pending[0]], pending)
		}
	}
	return reached
}

func (a *linter) checkReach(reach []siteSet) {
	// Messages go straight from their origin to wherever later federations lead, so those sites
	// need a path as well. One warning names the sources that miss the same sites as the first.
	check := func(rule *laneRule, onward func() siteSet) {
		var sources, missed, wanted siteSet
		for site := range rule.from.All() {
			if reach[site].Contains(a.sites.Everyone) {
				continue
			}
			if wanted == nil {
				wanted = onward()
			}
			if lost := wanted.Without(reach[site]); !lost.Empty() && (missed == nil || missed.Contains(lost) && lost.Contains(missed)) {
				sources, missed = sources.Union(a.sites.NewSet(site)), lost
			}
		}
		if sources != nil {
			a.warn(rule.line, fmt.Sprintf("this %s cannot reach %s from %s: no path of links and relays leads there, so messages would wait for ever",
				rule.kind, a.sites.List(missed), a.sites.List(sources)), a.linkAdvice()+", or set relay = true on a site in between")
		}
	}
	for _, f := range a.federations {
		check(&f.laneRule, func() siteSet { return a.onward(f) })
	}
	for _, s := range a.shovels {
		check(&s.laneRule, func() siteSet { return s.to })
	}
}

// onward returns the sites that a federation leads to, directly or through others.
func (a *linter) onward(f *federation) siteSet {
	if f.subject.queue {
		site := f.from.First()
		return a.partners(a.sharedQueueAt(f.subject, site), site, false).Union(f.to)
	}
	reached := f.to
	for _, pattern := range f.Patterns() {
		reached = reached.Union(a.flowOf[f.subject].graph.ReachableFrom(f.to, 1, pattern))
	}
	return reached
}
