package topology

import (
	"fmt"
	"strings"

	"github.com/ferrymq/ferry/topology/internal/fanout"
	"github.com/ferrymq/ferry/topology/internal/field"
)

// routeEdge is a way out of an exchange or a queue within one site: a binding, a shovel or an
// alternate exchange.
type routeEdge struct {
	at          siteSet
	binding     *bindingRule // nil out of a queue, and to an alternate
	target      resource
	shovel      *shovelRule  // nil for a binding
	alternateOf *declaration // set if only what that exchange cannot route goes this way
}

func (o routeEdge) String() string {
	if o.shovel != nil {
		return o.shovel.cited()
	}
	if d := o.alternateOf; d != nil {
		return fmt.Sprintf("%s, the alternate of %s (line %d)", o.target, quote(d.name), d.line)
	}
	return fmt.Sprintf("the binding of %s to %s (line %d)", o.target, quote(o.binding.source.name), o.binding.line)
}

func (t *Topology) routeEdges() map[resource][]routeEdge {
	routeEdges := map[resource][]routeEdge{}
	for _, d := range t.declared() {
		for _, b := range d.bindings {
			routeEdges[b.source] = append(routeEdges[b.source], routeEdge{at: d.at, binding: b, target: d.resource})
		}
		if name := d.exchange.Alternate; name != "" {
			routeEdges[d.resource] = append(routeEdges[d.resource], routeEdge{at: d.at, target: resource{vhost: d.vhost, name: name}, alternateOf: d})
		}
	}
	for _, s := range t.shovels {
		routeEdges[s.source] = append(routeEdges[s.source], routeEdge{at: s.from, binding: s.binding, target: s.target, shovel: s})
	}
	return routeEdges
}

// traffic is the messages with some pattern of keys, at one exchange or queue of any site.
type traffic struct {
	resource
	pattern string
}

// downstream visits each route edge that such messages, put in at the given sites, might take, with
// the sites where they would. It leaves out selectors, and stops once visit returns false.
func (t *Topology) downstream(routeEdges map[resource][]routeEdge, start traffic, sites siteSet, visit func(o routeEdge, at siteSet) bool) {
	type entry struct {
		traffic
		sites siteSet
	}
	seen := map[traffic]siteSet{}
	for pending := []entry{{start, sites}}; len(pending) > 0; pending = pending[1:] {
		here := pending[0]
		fresh := t.sharing(here.resource, here.sites).Without(seen[here.traffic])
		if fresh.Empty() {
			continue
		}
		seen[here.traffic] = seen[here.traffic].Union(fresh)
		if f := t.flowOf[here.resource]; f != nil {
			fresh = f.graph.ReachableFrom(fresh, 0, here.pattern)
		}
		for _, o := range routeEdges[here.resource] {
			if !o.at.Overlaps(fresh) || o.binding != nil && o.binding.hasKey && !fanout.PatternsOverlap(o.binding.key, here.pattern) {
				continue
			}
			next := entry{traffic{o.target, here.pattern}, o.at.Intersection(fresh)}
			if next.sites = t.sitesMatching(o.binding, here.pattern, next.sites); next.sites.Empty() {
				continue
			}
			if !visit(o, next.sites) {
				return
			}
			if o.shovel != nil {
				next.sites, next.pattern = o.shovel.to, o.shovel.keysAfter(here.pattern)
			}
			pending = append(pending, next)
		}
	}
}

// sitesMatching leaves out the sites at which a binding's key, with {site} filled in, fits no key of the pattern.
func (t *Topology) sitesMatching(b *bindingRule, pattern string, sites siteSet) siteSet {
	if b == nil || !b.hasKey || pattern == "#" || !strings.Contains(b.key, field.SitePlace) {
		return sites
	}
	matching := t.sites.NewSet()
	for site := range sites.All() {
		if fanout.PatternsOverlap(t.keyAt(b, site), pattern) {
			matching.Add(site)
		}
	}
	return matching
}

// keysAfter returns a pattern for the keys that leave the shovel, given one for those offered to it.
func (s *shovelRule) keysAfter(offered string) string {
	switch {
	case s.rewrite:
		return s.toKey
	case s.transform.SetsKey():
		return "#"
	case offered == "#" && s.binding != nil && s.binding.hasKey:
		return s.binding.key
	}
	return offered
}
