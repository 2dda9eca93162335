package planner

import (
	"slices"

	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/topology"
)

// exit is an exchange of this site from which a rule leads on.
type exit struct {
	fanOut  *topology.FanOut
	shovels []*topology.Shovel

	hubs map[string]bool // see stopsAtHub; made when first needed

	surveyed bool
	plain    bool // its destinations are just the fan-out's: no demand, shared queue or bound exchange changes them
	forks    bool // clients at its destinations could bind it on to another federated exchange
}

func (pl *Planner) findExits() {
	pl.exits = map[graph.Resource]*exit{}
	here := pl.here.View(pl.here.Name)
	for exchange, fanOut := range here.FanOuts {
		pl.exits[exchange] = &exit{fanOut: fanOut}
	}
	for exchange, shovels := range here.Shovels {
		if pl.exits[exchange] == nil {
			pl.exits[exchange] = &exit{}
		}
		pl.exits[exchange].shovels = shovels
	}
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
