package topology

import (
	"slices"

	"github.com/ferrymq/ferry/topology/internal/field"
)

// SiteConfig is everything that the topology asks one site to set up.
type SiteConfig struct {
	Vhosts       []string   // sorted; "/" and every other that the file uses at this site
	Exchanges    []Exchange // without the standard ones, which every vhost has
	Queues       []Queue
	Bindings     []Binding
	Shovels      []Shovel      // those that start here
	Outside      []OutsideEnd  // the ends of shovels that this site dials
	SharedQueues []SharedQueue // all of the network's, whether this site takes part or not
	Lanes        []Lane        // all that can start here
	FanOuts      []*FanOut     // one for each exchange that is federated from here
}

// SiteConfig works out a site's configuration, with {site} filled in. It is empty for an unknown site.
func (t *Topology) SiteConfig(site string) *SiteConfig {
	config := &SiteConfig{Vhosts: []string{field.DefaultVhost}}
	here, found := t.sites.Find(site)
	if !found {
		return config
	}
	for _, d := range t.declared() {
		if d.at.Has(here) {
			t.addDeclaration(config, d, here)
		}
	}
	for _, f := range t.federations {
		if f.from.Has(here) || f.to.Has(here) {
			config.Vhosts = append(config.Vhosts, f.subject.vhost)
		}
	}
	for _, f := range t.flows {
		if fanOut := f.graph.From(here); fanOut != nil {
			config.FanOuts = append(config.FanOuts, fanOut)
			for _, rule := range fanOut.Starts() {
				config.addLane(f.rules[rule].lane)
			}
		}
	}
	for _, p := range t.sharedQueues {
		shared := t.sharedQueue(p, here)
		config.SharedQueues = append(config.SharedQueues, shared)
		if len(shared.To) > 0 {
			config.addLane(p.rules[0].lane)
		}
	}
	for _, s := range t.shovels {
		if s.from.Has(here) {
			config.Shovels = append(config.Shovels, t.shovelAt(s, here))
			config.Vhosts = append(config.Vhosts, s.local(s.source, true).vhost)
			config.addLane(s.lane)
		}
		if s.to.Has(here) {
			config.Vhosts = append(config.Vhosts, s.local(s.target, false).vhost)
		}
		t.addOutsideEnds(config, s, here)
	}
	config.Vhosts = append(config.Vhosts, t.userVhosts(here)...)
	slices.Sort(config.Vhosts)
	config.Vhosts = slices.Compact(config.Vhosts)
	return config
}

func (t *Topology) addDeclaration(config *SiteConfig, d *declaration, site int) {
	config.Vhosts = append(config.Vhosts, d.vhost)
	if d.queue {
		queue := d.options
		queue.DeadLetterKey = field.ExpandSite(queue.DeadLetterKey, t.sites.Name(site))
		config.Queues = append(config.Queues, queue)
	} else if !d.standard() {
		config.Exchanges = append(config.Exchanges, d.exchange)
	}
	for _, b := range d.bindings {
		config.Bindings = append(config.Bindings, Binding{
			Vhost: d.vhost, Source: b.source.name, Target: d.name, ToExchange: !d.queue, Key: t.keyAt(b, site), Where: b.where,
			Headers: b.headers.values, Match: b.headers.match,
		})
	}
}

func (p *SiteConfig) addLane(lane Lane) {
	if !slices.Contains(p.Lanes, lane) {
		p.Lanes = append(p.Lanes, lane)
	}
}
