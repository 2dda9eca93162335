package oracle

import "slices"

// departure is one routing of a message at one site. That site follows federations and declared bindings through
// the whole network, and itself sends one copy to each other site, whichever exchanges the copy enters there.
type departure struct {
	site   string
	before []Stop
	sent   map[string]Stop // by destination
}

// departing returns the way of a message that a site routes afresh.
func (w way) departing(site string) way {
	w.departure = &departure{site, slices.Clip(w.stops), map[string]Stop{}}
	return w
}

// cross returns the way to a site that a federation reaches from an exchange. The copy takes the lane by which it first left.
func (w *walk) cross(from entry, rule federation, to string) way {
	there := from.way
	if there.departure == nil {
		there = there.departing(from.place.Site)
	}
	d := there.departure
	there.stops, there.onDemand, there.delaying = d.before, rule.demand, false
	if to == d.site {
		return there
	}
	if _, known := d.sent[to]; !known {
		if left, passedOn := d.sent[from.place.Site]; passedOn {
			rule.lane, rule.limits = left.Lane, left.Limits
		}
		d.sent[to] = w.backlog(d.site, rule.lane, to, rule.limits)
	}
	return there.through(d.sent[to])
}
