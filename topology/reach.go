package topology

import "fmt"

// checkLinks warns of links that are never used, and of rules that links cannot serve.
func (a *linter) checkLinks() {
	neighbours, used := make([]siteSet, len(a.sites)), map[*linkRule]bool{}
	var lonely siteSet
	for site := range a.sites {
		neighbours[site] = a.newSet()
		var last *linkRule
		a.eachLink(site, func(peer int, rule *linkRule) {
			if neighbours[site].add(peer); rule != last {
				used[rule], last = true, rule
			}
		})
		if last == nil && len(a.sites) > 1 {
			lonely = lonely.union(a.newSet(site))
		}
		// The sites of a range share a line and are mostly adjacent, so they share a warning.
		if line := a.siteLines[site]; lonely != nil && (site+1 == len(a.sites) || a.siteLines[site+1] != line) {
			a.warn(line, fmt.Sprintf("no link joins %s to any other site", a.list(lonely)), a.linkAdvice())
			lonely = nil
		}
	}
	for _, rule := range a.links {
		if !used[rule] && rule.line > 0 {
			a.warn(rule.line, "this link has no effect: it joins no two sites that a cheaper or earlier one does not",
				"lower its cost, change its sites, or remove it")
		}
	}
	reach := make([]siteSet, len(a.sites))
	for site := range a.sites {
		reach[site] = a.reachFrom(site, neighbours)
	}
	a.checkReach(reach)
}

func (a *linter) linkAdvice() string {
	if a.addressed.empty() {
		return "give at least one site an address"
	}
	return "add a [[link]] in which one end has an address"
}

// reachFrom returns the site and those that it has a path to.
func (a *linter) reachFrom(origin int, neighbours []siteSet) siteSet {
	reached := a.newSet(origin)
	for pending := reached.admit(neighbours[origin], nil); len(pending) > 0; pending = pending[1:] {
		if a.sites[pending[0]].Relay {
			pending = reached.admit(neighbours[pending[0]], pending)
		}
	}
	return reached
}

func (a *linter) checkReach(reach []siteSet) {
	// Messages go straight from their origin to wherever later federations lead, so those sites
	// need a path as well. One warning names the sources that miss the same sites as the first.
	check := func(rule *laneRule, onward func() siteSet) {
		var sources, missed, wanted siteSet
		for site := range rule.from.all() {
			if reach[site].contains(a.everyone) {
				continue
			}
			if wanted == nil {
				wanted = onward()
			}
			if lost := wanted.without(reach[site]); !lost.empty() && (missed == nil || missed.contains(lost) && lost.contains(missed)) {
				sources, missed = sources.union(a.newSet(site)), lost
			}
		}
		if sources != nil {
			a.warn(rule.line, fmt.Sprintf("this %s cannot reach %s from %s: no path of links and relays leads there, so messages would wait for ever",
				rule.kind, a.list(missed), a.list(sources)), a.linkAdvice()+", or set relay = true on a site in between")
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
		site := f.from.first()
		return a.partners(a.sharedQueueAt(f.subject, site), site, false).union(f.to)
	}
	reached := f.to
	for _, pattern := range f.patterns() {
		reached = reached.union(a.flowOf[f.subject].reachableFrom(f.to, 1, pattern))
	}
	return reached
}
