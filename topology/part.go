package topology

import "slices"

// Part is what one site has to set up.
type Part struct {
	Vhosts       []string   // sorted; "/" and every other that the file uses at this site
	Exchanges    []Exchange // without the standard ones, which every vhost has
	Queues       []Queue
	Bindings     []Binding
	Shovels      []Shovel      // those that start here
	Outside      []OutsideEnd  // the ends of shovels that this site dials
	SharedQueues []SharedQueue // all of the network's, whether this site takes part or not
	Lanes        []Lane        // all that can start here
	Spreads      []*Spread     // one for each exchange that is federated from here
}

// Part works out a site's part, with {site} filled in. That of an unknown site is empty.
func (t *Topology) Part(site string) *Part {
	part := &Part{Vhosts: []string{defaultVhost}}
	here, found := t.find(site)
	if !found {
		return part
	}
	for _, d := range t.declared() {
		if d.at.has(here) {
			t.addDeclaration(part, d, here)
		}
	}
	for _, f := range t.federations {
		if f.from.has(here) || f.to.has(here) {
			part.Vhosts = append(part.Vhosts, f.subject.vhost)
		}
	}
	for _, f := range t.flows {
		if spread := f.spreadFrom(here); spread != nil {
			part.Spreads = append(part.Spreads, spread)
			for _, rule := range spread.starts {
				part.addLane(f.rules[rule].lane)
			}
		}
	}
	for _, p := range t.pools {
		shared := t.sharedQueue(p, here)
		part.SharedQueues = append(part.SharedQueues, shared)
		if len(shared.To) > 0 {
			part.addLane(p.rules[0].lane)
		}
	}
	for _, s := range t.shovels {
		if s.from.has(here) {
			part.Shovels = append(part.Shovels, t.shovelAt(s, here))
			part.Vhosts = append(part.Vhosts, s.local(s.source, true).vhost)
			part.addLane(s.lane)
		}
		if s.to.has(here) {
			part.Vhosts = append(part.Vhosts, s.local(s.target, false).vhost)
		}
		t.addOutsideEnds(part, s, here)
	}
	part.Vhosts = append(part.Vhosts, t.userVhosts(here)...)
	slices.Sort(part.Vhosts)
	part.Vhosts = slices.Compact(part.Vhosts)
	return part
}

func (t *Topology) addDeclaration(part *Part, d *declaration, site int) {
	part.Vhosts = append(part.Vhosts, d.vhost)
	if d.queue {
		queue := d.options
		queue.DeadLetterKey = expandSite(queue.DeadLetterKey, t.sites[site].Name)
		part.Queues = append(part.Queues, queue)
	} else if !d.standard() {
		part.Exchanges = append(part.Exchanges, d.exchange)
	}
	for _, b := range d.bindings {
		part.Bindings = append(part.Bindings, Binding{
			Vhost: d.vhost, Source: b.source.name, Target: d.name, ToExchange: !d.queue, Key: t.keyAt(b, site), Where: b.where,
			Headers: b.headers.values, Match: b.headers.match,
		})
	}
}

func (p *Part) addLane(lane Lane) {
	if !slices.Contains(p.Lanes, lane) {
		p.Lanes = append(p.Lanes, lane)
	}
}
