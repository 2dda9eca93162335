package fanout

import (
	"slices"

	"github.com/ferrymq/ferry/topology/match"
)

// Arrival is how a message gets to one site.
type Arrival struct {
	Site     int
	OnDemand bool
	Steps    []Step // from the origin
}

// Step is one federation on a message's way, and the site that it leaves there.
type Step struct{ Rule, From int }

// Trace is Route for an explanation: it gives the way to each site, in the order of the sites.
func (p *Plan) Trace(key string, fields match.Fields) (arrivals []Arrival) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.filters != nil {
		p.filterLocked(key, fields)
	}
	visits, unconditional := p.walk(p.targetsLocked)
	for site, v := range visits {
		if v.rulePath == nil {
			continue
		}
		arrival := Arrival{Site: site, OnDemand: unconditional[site].rulePath == nil}
		for step := v.rulePath; step != nil; step = step.previous {
			arrival.Steps = append(arrival.Steps, Step{step.rule, step.from})
		}
		slices.Reverse(arrival.Steps)
		arrivals = append(arrivals, arrival)
	}
	return arrivals
}
