package topology

import (
	"fmt"
	"slices"
	"strings"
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
		fresh := t.sharing(here.resource, here.sites).without(seen[here.traffic])
		if fresh.empty() {
			continue
		}
		seen[here.traffic] = seen[here.traffic].union(fresh)
		if f := t.flowOf[here.resource]; f != nil {
			fresh = f.reachableFrom(fresh, 0, here.pattern)
		}
		for _, o := range routeEdges[here.resource] {
			if !o.at.overlaps(fresh) || o.binding != nil && o.binding.hasKey && !patternsOverlap(o.binding.key, here.pattern) {
				continue
			}
			next := entry{traffic{o.target, here.pattern}, o.at.intersection(fresh)}
			if next.sites = t.sitesMatching(o.binding, here.pattern, next.sites); next.sites.empty() {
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
	if b == nil || !b.hasKey || pattern == "#" || !strings.Contains(b.key, sitePlace) {
		return sites
	}
	matching := t.newSet()
	for site := range sites.all() {
		if patternsOverlap(t.keyAt(b, site), pattern) {
			matching.add(site)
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

// reachableFrom returns the origins and every site that messages with such keys might reach from there,
// after the hops that they have made already.
func (f *flow) reachableFrom(origins siteSet, hopsMade int, pattern string) siteSet {
	f.index()
	reached, tried := f.topology.newSet(), make([]bool, len(f.rules))
	for hops, pending := hopsMade+1, reached.admit(origins, nil); len(pending) > 0; hops++ {
		frontier := pending
		pending = pending[len(pending):]
		for _, site := range frontier {
			for _, index := range f.leaving[site] {
				if rule := f.rules[index]; !tried[index] && hops <= rule.maxHops && rule.mightCarry(pattern) {
					pending = reached.admit(rule.to, pending)
				}
				tried[index] = true
			}
		}
	}
	return reached
}

func (f *federation) patterns() []string {
	if f.keys == nil {
		return []string{"#"}
	}
	return f.keys
}

func (f *federation) mightCarry(pattern string) bool {
	return f.keys == nil || slices.ContainsFunc(f.keys, func(key string) bool { return patternsOverlap(key, pattern) })
}

// patternsOverlap reports whether some routing key might match both. A word with {site} or {to} in it
// counts as "#", because a site's name may hold dots.
func patternsOverlap(first, second string) bool {
	if first == "#" || second == "#" {
		return true
	}
	a, b := patternWords(first), patternWords(second)
	// row[j] says whether a[i:] and b[j:] overlap, and below holds the same for a[i+1:].
	row, below := make([]bool, len(b)+1), make([]bool, len(b)+1)
	for i := len(a); i >= 0; i-- {
		for j := len(b); j >= 0; j-- {
			moreA, moreB := i < len(a), j < len(b)
			switch {
			case moreA && a[i] == "#", moreB && b[j] == "#":
				row[j] = moreA && below[j] || moreB && row[j+1]
			case moreA && moreB:
				row[j] = below[j+1] && (a[i] == b[j] || a[i] == "*" || b[j] == "*")
			default:
				row[j] = !moreA && !moreB
			}
		}
		row, below = below, row
	}
	return below[0]
}

func patternWords(pattern string) []string {
	if pattern == "" {
		return nil
	}
	words := strings.Split(pattern, ".")
	for i, word := range words {
		if strings.Contains(word, sitePlace) || strings.Contains(word, destinationPlace) {
			words[i] = "#"
		}
	}
	return words
}
