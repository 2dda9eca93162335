package topology

import (
	"github.com/ferrymq/ferry/topology/internal/fanout"
)

// These are defined beside the code that walks the federations.
type (
	// FanOut says which sites get a message that is published to one exchange at one site, and over which lanes.
	FanOut = fanout.Plan
	// Leg is the sites that get a message over one lane.
	Leg = fanout.Leg
)

// flow is the federations of one exchange. Its graph has the same rules in the same order.
type flow struct {
	subject resource
	rules   []*federation
	graph   *fanout.Graph
}

func (f *flow) add(rule *federation) {
	f.rules = append(f.rules, rule)
	f.graph.Add(fanout.Rule{From: rule.from, To: rule.to, Lane: rule.lane.Name, Filter: rule.Filter})
}

// Origins returns the other sites whose messages federation can bring to this site's exchange, and
// those among them that may send a message only on demand, and so need to know its bindings.
func (t *Topology) Origins(site, vhost, exchange string) (all, onDemand []string) {
	here, found := t.sites.Find(site)
	f := t.flowOf[resource{vhost: vhost, name: exchange}]
	if !found || f == nil {
		return nil, nil
	}
	origins, demanding := f.graph.Origins(here)
	return t.sites.Names(origins), t.sites.Names(demanding)
}

// Federated returns the sites that an exchange's federations join to this one, in either
// direction and through any others. They are sorted, and include the site if it is known.
func (t *Topology) Federated(site, vhost, exchange string) []string {
	here, found := t.sites.Find(site)
	if !found {
		return nil
	}
	joined := t.sites.NewSet(here)
	f := t.flowOf[resource{vhost: vhost, name: exchange}]
	for before := 0; f != nil && joined.Count() != before; {
		before = joined.Count()
		for _, rule := range f.rules {
			if rule.from.Overlaps(joined) || rule.to.Overlaps(joined) {
				joined.Merge(rule.from)
				joined.Merge(rule.to)
			}
		}
	}
	return t.sites.Names(joined)
}
