package oracle

import (
	"slices"

	"github.com/ferrymq/ferry/topology"
)

// Deliveries returns how often a queue may hand one message out, or 0 for no limit.
func (o *Oracle) Deliveries(queue Place) int64 { return o.queues[queue].limits.Deliveries }

// HasSite reports whether the topology lists the site.
func (o *Oracle) HasSite(name string) bool {
	return slices.ContainsFunc(o.sites, func(site topology.Site) bool { return site.Name == name })
}

// parksDeadLetters reports whether a queue must park a dead letter that reaches no other queue.
// It need not if the letter has left for another site, or may have met an exchange that is told to drop it.
func (w *walk) parksDeadLetters(e entry, left bool) bool {
	name := w.queues[e.place].deadLetter
	if name == nil || left {
		return false
	}
	exchange := Place{e.place.Site, e.place.Vhost, *name}
	leadsOn := w.options[exchange].alternate != "" || slices.ContainsFunc(w.bindings[exchange], func(b binding) bool { return b.toExchange })
	return e.hasDiedHere() || !w.dropsUnrouted[exchange] && !leadsOn
}

func (e entry) hasDiedHere() bool {
	return slices.ContainsFunc(e.way.stops, func(stop Stop) bool { return stop.DeadLetter && stop.Queue == e.place })
}
