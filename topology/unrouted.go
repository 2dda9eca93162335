package topology

import "fmt"

// deadEnds is what an explanation needs to say where a message is parked.
type deadEnds struct {
	stopped  siteSet // a copy stopped there, at an exchange that would park it
	departed siteSet // a copy left there, or would have if there were demand
}

// noteUnrouted records a copy that matched nothing at an exchange. The fan-out plan is the one that brought it, if any.
func (e *explainer) noteUnrouted(origin, arrived messageCopy, fanOut *FanOut, bound bool) {
	if e.setsValue(origin) || e.exchangeAt(arrived.resource, arrived.site).Alternate != "" {
		return
	}
	// A destination that binds other keys, or passes the message on, only counts it.
	if arrived.site != origin.site && (bound || fanOut.CarriesOn(e.sites.Name(arrived.site), arrived.key, arrived.fields)) {
		return
	}
	e.deadEnds.stopped.Add(arrived.site)
}

// explainUnrouted says what becomes of the message at each site where it reaches no queue and goes no further.
func (e *explainer) explainUnrouted() {
	declared, dropping, sites := e.sites.NewSet(), e.sites.NewSet(), e.deadEnds.stopped.Without(e.deadEnds.departed)
	for at := range e.visited {
		switch {
		case at.queue:
			sites = sites.Without(e.sites.NewSet(at.site))
		case e.exchangeAt(at.resource, at.site).DropUnrouted:
			dropping.Add(at.site)
		case !at.standard():
			declared.Add(at.site)
		}
	}
	for site := range sites.All() {
		if dropping.Has(site) {
			e.because(`it is dropped and counted, because of unrouted = "drop"`, site)
		} else if declared.Has(site) {
			e.because("it is parked, unless a client's binding takes it", site)
		}
	}
}

// boundAt returns the sites where the file binds something to an exchange, or shovels from it.
func (a *linter) boundAt(exchange resource) siteSet {
	sites := a.sites.NewSet()
	for _, o := range a.routeEdges[exchange] {
		if o.alternateOf == nil {
			sites = sites.Union(o.at)
		}
	}
	return sites
}

// checkUnboundDestinations looks for the destinations of a federation that would park all that it brings them.
func (a *linter) checkUnboundDestinations(f *federation) {
	if f.subject.standard() {
		return
	}
	unbound := f.to.Without(a.boundAt(f.subject))
	for _, rule := range a.flowOf[f.subject].rules {
		unbound = unbound.Without(rule.from)
	}
	for _, d := range a.exchanges.byName[f.subject] {
		if d.exchange.DropUnrouted || d.exchange.Alternate != "" {
			unbound = unbound.Without(d.at)
		}
	}
	if !unbound.Empty() {
		a.warn(f.line, fmt.Sprintf("nothing is bound to %s at %s, so what this federation sends there is parked", f.subject, a.sites.List(unbound)),
			`bind a [[queue]] there, narrow "to", or set demand = true if clients bind their own`)
	}
}
