// Package graph indexes one version of the topology for routing: what each site declares, and where its
// federations, shovels and shared queues lead.
//
// Its answers depend on the topology alone, so every site that runs a version gets the same ones. A new version gets
// a new Graph. Its views need no lock, and its other caches belong to the store's transaction lock.
package graph

import (
	"maps"
	"slices"
	"sync"

	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/topology"
	"github.com/ferrymq/ferry/topology/match"
)

// Graph is one version of the topology, as one site sees it. Its tables are made when first needed.
type Graph struct {
	*topology.Topology
	Config *topology.SiteConfig // of that site

	here       string
	own        *View    // of here
	views      sync.Map // of *View, by site
	queueNames map[string]bool
	downstream map[string]map[string]bool
	federated  map[Resource][]string
}

// New makes the graph of a topology for the site here, whose part of it is config.
func New(t *topology.Topology, here string, config *topology.SiteConfig) *Graph {
	g := &Graph{
		Topology: t, Config: config, here: here, queueNames: map[string]bool{},
		downstream: map[string]map[string]bool{}, federated: map[Resource][]string{},
	}
	g.own = g.addView(here, config)
	for _, declared := range config.Queues {
		g.queueNames[declared.Name] = true
	}
	return g
}

func (g *Graph) addView(site string, config *topology.SiteConfig) *View {
	v := newView(config)
	v.member = !g.Retired(site)
	first, _ := g.views.LoadOrStore(site, v)
	return first.(*View)
}

// known gives a view that has been made, or nil.
func (g *Graph) known(site string) *View {
	if site == g.here {
		return g.own
	}
	found, _ := g.views.Load(site)
	v, _ := found.(*View)
	return v
}

// View gives what the topology declares at a site. It is never nil.
func (g *Graph) View(site string) *View {
	if v := g.known(site); v != nil {
		return v
	}
	return g.addView(site, g.SiteConfig(site))
}

// Member is View, but gives nil for a site that the topology does not have, and remembers nothing about it.
func (g *Graph) Member(site string) *View {
	if v := g.known(site); v != nil && v.member {
		return v
	}
	if g.Retired(site) {
		return nil
	}
	return g.View(site)
}

// Retired reports whether the topology does not have a site.
func (g *Graph) Retired(site string) bool {
	_, member := g.Site(site)
	return !member
}

// DeclaresQueue reports whether the topology gives this site a queue of that name, in any vhost.
func (g *Graph) DeclaresQueue(name string) bool { return g.queueNames[name] }

// SharedHere finds a shared queue that this site takes part in, or returns nil.
func (g *Graph) SharedHere(queue Resource) *topology.SharedQueue { return g.SharedAt(g.here, queue) }

// Exchanges lists those that the topology gives this site, the standard ones included.
func (g *Graph) Exchanges() []Resource {
	exchanges := slices.Collect(maps.Keys(g.View(g.here).Types))
	for _, vhost := range g.Config.Vhosts {
		for _, name := range match.StandardExchanges() {
			exchanges = append(exchanges, Resource{vhost, name})
		}
	}
	return exchanges
}

// FirstFederated names the first exchange that a message has entered here from which a federation leads on, if any.
func (g *Graph) FirstFederated(plan *vhosts.Plan) string {
	for _, name := range plan.Exchanges {
		if g.View(g.here).FanOuts[Resource{plan.Vhost(), name}] != nil {
			return name
		}
	}
	return ""
}

// Resource names an exchange or a queue.
type Resource struct{ Vhost, Name string }

// SiteExchange names an exchange at one site.
type SiteExchange struct {
	Site     string
	Exchange Resource
}

// LeadsTo reports whether some chain of federations, shovels and shared queues leads from one site to another.
func (g *Graph) LeadsTo(from, to string) bool {
	if g.Member(from) == nil {
		return false
	}
	if reached := g.downstream[from]; reached != nil {
		return reached[to]
	}
	reached, pending := map[string]bool{from: true}, []string{from}
	add := func(sites []string) {
		for _, site := range sites {
			if !reached[site] {
				reached[site], pending = true, append(pending, site)
			}
		}
	}
	for ; len(pending) > 0; pending = pending[1:] {
		v := g.Member(pending[0])
		for _, fanOut := range v.FanOuts {
			for _, leg := range fanOut.Legs() {
				add(leg.Sites)
			}
		}
		for i := range v.Outgoing {
			add(v.Outgoing[i].ToSites)
		}
		for i := range g.Config.SharedQueues {
			if TakesPart(&g.Config.SharedQueues[i], pending[0]) {
				add(g.Config.SharedQueues[i].Sites)
			}
		}
	}
	g.downstream[from] = reached
	return reached[to]
}

// SharedAt finds a shared queue that a site takes part in, or returns nil.
func (g *Graph) SharedAt(site string, queue Resource) *topology.SharedQueue {
	for i := range g.Config.SharedQueues {
		if shared := &g.Config.SharedQueues[i]; (Resource{Vhost: shared.Vhost, Name: shared.Name}) == queue && TakesPart(shared, site) {
			return shared
		}
	}
	return nil
}

// Joins reports whether an exchange's federations join another site to this one.
func (g *Graph) Joins(here, other string, exchange Resource) bool {
	sites, cached := g.federated[exchange]
	if !cached {
		if sites = g.Federated(here, exchange.Vhost, exchange.Name); len(sites) > 1 {
			g.federated[exchange] = sites
		}
	}
	_, found := slices.BinarySearch(sites, other)
	return found
}
