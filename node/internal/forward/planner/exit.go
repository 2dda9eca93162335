package planner

import (
	"slices"
	"sync"

	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/topology"
)

// exit is an exchange of this site from which a rule leads on.
type exit struct {
	fanOut  *topology.FanOut
	shovels []*topology.Shovel

	hubs func() map[string]bool // see stopsAtHub

	// These belong to the store's lock.
	surveyed bool
	plain    bool // its destinations are just the fan-out's: no demand, shared queue or bound exchange changes them
	forks    bool // clients at its destinations could bind it on to another federated exchange
}

// exits is all of this site's under one topology. It never changes.
type exits struct{ all map[graph.Resource]*exit }

func findExits(rules *graph.Graph, site string) *exits {
	all, here := map[graph.Resource]*exit{}, rules.View(site)
	for exchange, fanOut := range here.FanOuts {
		all[exchange] = &exit{fanOut: fanOut, hubs: sync.OnceValue(func() map[string]bool { return unboundHubs(rules, fanOut) })}
	}
	for exchange, shovels := range here.Shovels {
		if all[exchange] == nil {
			all[exchange] = &exit{}
		}
		all[exchange].shovels = shovels
	}
	return &exits{all}
}

// departure is what the topology alone says of a message. Finding it needs no lock, and includes running the federations' filters.
type departure struct {
	exits    *exits
	exchange string
	exit     *exit          // of that exchange, or nil
	legs     []topology.Leg // of its fan-out, for a fresh message
	stranded bool           // see stopsAtHub
}

// prepare finds the departure of a routed message.
func (x *exits) prepare(plan *vhosts.Plan) *departure {
	d, _ := plan.Departure.(*departure)
	if d == nil {
		d = new(departure)
		plan.Departure = d
	}
	*d = departure{exits: x, exchange: plan.Message.Exchange, exit: x.all[graph.Resource{Vhost: plan.Vhost(), Name: plan.Message.Exchange}]}
	if d.exit != nil && d.exit.fanOut != nil && isFresh(plan) {
		d.legs = d.exit.fanOut.Route(plan.Message.Key, plan)
		d.stranded = d.exit.stopsAtHub(plan, d.legs)
	}
	return d
}

// departureOf is prepare, unless that was done before the lock was taken and under the same topology.
func (x *exits) departureOf(plan *vhosts.Plan) *departure {
	if d, _ := plan.Departure.(*departure); plan.Prepared && d.exits == x {
		return d
	}
	return x.prepare(plan)
}

// from gives the exit of an exchange that the message has reached, or nil.
func (d *departure) from(plan *vhosts.Plan, exchange string) *exit {
	if exchange == d.exchange {
		return d.exit
	}
	return d.exits.all[graph.Resource{Vhost: plan.Vhost(), Name: exchange}]
}

func (pl *Planner) isPlain(e *exit) bool {
	if e.surveyed {
		return e.plain
	}
	exchange, reached := graph.Resource{Vhost: e.fanOut.Vhost, Name: e.fanOut.Exchange}, []string{pl.here.Name}
	e.surveyed, e.plain, e.forks = true, true, pl.merger.mayFork(exchange, e.fanOut.Legs())
	for _, leg := range e.fanOut.Legs() {
		reached = append(reached, leg.Sites...)
		if leg.OnDemand || slices.ContainsFunc(leg.Sites, func(site string) bool { return pl.here.View(site).LeadsOn[exchange] }) {
			e.plain = false
		}
	}
	for _, shared := range pl.here.Graph.Config.SharedQueues {
		if sites := len(common(shared.Sites, reached)); shared.Vhost == exchange.Vhost && (sites > 1 || sites > 0 && e.forks) {
			e.plain = false
		}
	}
	return e.plain
}

// common lists the sorted sites that are also among the others.
func common(sorted, others []string) (both []string) {
	for _, site := range others {
		if _, found := slices.BinarySearch(sorted, site); found {
			both = append(both, site)
		}
	}
	slices.Sort(both)
	return slices.Compact(both)
}
