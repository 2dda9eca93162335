package explore

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/simulations/internal/scenario"
	"github.com/ferrymq/ferry/simulations/internal/wan"
)

// outage is a fault without its times.
type outage struct {
	fault  scenario.Fault
	struck []string // the isolated sites, or the ends of the link
	alike  []string // the other sites or links that it stands for
}

// outages returns the isolation of the given site sets, or without any, one outage for each group of sites and of links.
func (n *network) outages(isolate []string) ([]outage, error) {
	if len(isolate) > 0 {
		sites, err := n.Topology.Select(isolate...)
		if err != nil {
			return nil, fmt.Errorf("cannot isolate: %w", err)
		}
		return []outage{isolation(strings.Join(isolate, ", "), sites, []string{})}, nil
	}
	var sites, links []outage
	for i, group := range n.groups {
		sites = append(sites, isolation(group[0], group[:1], group[1:]))
		if n.Replicas(group[0]) != nil {
			sites = append(sites, replicaOutages(group[0], group[1:])...)
		}
		for j, others := range n.groups[i:] {
			var cuts []outage
			for _, a := range group {
				for _, b := range others {
					if _, linked := n.Topology.Link(a, b); linked && (j > 0 || a < b) {
						cuts = append(cuts, cut(a, b))
					}
				}
			}
			if len(cuts) == 0 {
				continue
			}
			for _, other := range cuts[1:] {
				cuts[0].alike = append(cuts[0].alike, other.fault.Subject)
			}
			links = append(links, cuts[0])
		}
	}
	return append(sites, links...), nil
}

func isolation(subject string, sites, alike []string) outage {
	return outage{scenario.Fault{Kind: scenario.Isolate, Subject: subject, Sites: sites, Rule: scenario.Isolation(sites...)}, sites, alike}
}

// replicaOutages are the ways to lose a replicated site's leader, and the loss of power at all its replicas.
func replicaOutages(site string, alike []string) []outage {
	all := isolation(site, []string{site}, alike)
	all.fault.Kind = scenario.PowerCut
	outages := []outage{all}
	for _, kind := range []scenario.Kind{scenario.PowerCut, scenario.Pause, scenario.Split, scenario.Wipe} {
		fault := scenario.Fault{Kind: kind, Subject: site, Sites: all.struck}
		outages = append(outages, outage{fault.On(scenario.Leader), all.struck, alike})
	}
	return outages
}

func cut(a, b string) outage {
	rule := wan.Cut(func(from, to string) bool { return from == a && to == b || from == b && to == a })
	return outage{scenario.Fault{Kind: scenario.Cut, Subject: a + " – " + b, Rule: rule}, []string{a, b}, []string{}}
}

func (o outage) isolates(site string) bool {
	return o.fault.Replicas == nil && slices.Contains(o.fault.Sites, site)
}

// spares reports whether the link between two sites works during the outage.
func (o outage) spares(a, b string) bool {
	return o.fault.Replicas != nil || !o.fault.Rule.Applies(a, b)
}
