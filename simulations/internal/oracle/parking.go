package oracle

import "slices"

// Parking says where a message is parked for want of anywhere to go, while the declarations stand as written.
type Parking struct {
	// Certain has the sites that must park it, once it has reached them.
	Certain []string
	// Possible has a site once for each copy that might be parked there, the certain ones included.
	Possible []string
}

// noteParking judges one publish, given every exchange that it entered at any site. The first is where it began.
func (w *walk) noteParking(entered []entry, key string, queued bool) {
	if len(entered) == 0 {
		return
	}
	origin, bySite := entered[0].place.Site, map[string][]entry{}
	for _, e := range entered {
		bySite[e.place.Site] = append(bySite[e.place.Site], e)
	}
	// A shovel or a dead letter may never come this way, and a client's subscription may be bound.
	sure := len(entered[0].way.stops) == 0 && len(w.subscriptions) == 0 && !slices.ContainsFunc(entered, w.isClientBound)
	for site, here := range bySite {
		first := here[0]
		tapped := slices.ContainsFunc(w.shovels, func(rule shovel) bool {
			return slices.ContainsFunc(here, func(e entry) bool { return w.taps(rule.from, e.place, key) })
		})
		declared := slices.ContainsFunc(here, func(e entry) bool { return standardExchanges[e.place.Name] == "" })
		switch {
		case site == origin && len(first.way.stops) > 0: // a dead letter may also be in a cycle
			w.parking.Possible = append(w.parking.Possible, site)
		case tapped || slices.ContainsFunc(here, func(e entry) bool { return w.dropsUnrouted[e.place] }):
		case site == origin && declared && !queued && len(bySite) == 1:
			w.parking.note(site, sure)
		case site != origin && declared && slices.ContainsFunc(here, func(e entry) bool { return len(w.bindings[e.place]) == 0 }):
			w.parking.note(site, sure && len(here) == 1 && w.isDeadEnd(first))
		}
	}
}

func (p *Parking) note(site string, certain bool) {
	if p.Possible = append(p.Possible, site); certain {
		p.Certain = append(p.Certain, site)
	}
}

// isDeadEnd reports whether a federated copy is sure to reach an exchange, and no rule leads on from there.
func (w *walk) isDeadEnd(at entry) bool {
	leadsOnOrWaits := func(rule federation) bool {
		return rule.vhost == at.place.Vhost && rule.exchange != "" && (rule.demand || rule.exchange == at.place.Name && rule.from[at.place.Site])
	}
	taps := func(rule shovel) bool { return rule.from.exchange == at.place.Name && rule.from.sites[at.place.Site] }
	return !slices.ContainsFunc(w.federations, leadsOnOrWaits) && !slices.ContainsFunc(w.shovels, taps) &&
		!slices.ContainsFunc(at.way.stops, func(stop Stop) bool { return stop.Limits.Drops() })
}
