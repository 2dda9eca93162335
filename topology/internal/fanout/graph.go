// Package fanout works out which sites get a message, by walking the federations of its exchange.
//
// Every site must reach the same answer from the same rules, and a rule that is added last must move no existing traffic to another lane.
package fanout

import (
	"slices"
	"sync"

	"github.com/ferrymq/ferry/topology/internal/network"
	"github.com/ferrymq/ferry/topology/match"
)

// NoHopLimit is longer than any path.
const NoHopLimit = network.MaxSites

// Filter says which messages a rule carries.
type Filter struct {
	Keys    []string // nil: all
	Where   *match.Selector
	MaxHops int
	Demand  bool
}

// Patterns are the keys, with "#" standing for all.
func (f *Filter) Patterns() []string {
	if f.Keys == nil {
		return []string{"#"}
	}
	return f.Keys
}

func (f *Filter) filters() bool { return f.Keys != nil || f.Where != nil }

func (f *Filter) mightCarry(pattern string) bool {
	return f.Keys == nil || slices.ContainsFunc(f.Keys, func(key string) bool { return PatternsOverlap(key, pattern) })
}

// Rule is one federation.
type Rule struct {
	From, To network.SiteSet
	Lane     string
	Filter
}

// Graph is the logical graph of one exchange: its federations, in the order of the file.
// A rule is known by its index in that order.
type Graph struct {
	sites           *network.Sites
	vhost, exchange string
	rules           []*Rule

	indexOnce         sync.Once
	leaving, entering [][]int32 // rules by site, ascending
}

// NewGraph returns a graph with no rules.
func NewGraph(sites *network.Sites, vhost, exchange string) *Graph {
	return &Graph{sites: sites, vhost: vhost, exchange: exchange}
}

// Add appends a rule. All must be added before the graph is asked anything.
func (g *Graph) Add(rule Rule) { g.rules = append(g.rules, &rule) }

func (g *Graph) index() {
	g.indexOnce.Do(func() {
		g.leaving, g.entering = make([][]int32, g.sites.Len()), make([][]int32, g.sites.Len())
		for i, rule := range g.rules {
			for site := range rule.From.All() {
				g.leaving[site] = append(g.leaving[site], int32(i))
			}
			for site := range rule.To.All() {
				g.entering[site] = append(g.entering[site], int32(i))
			}
		}
	})
}

// Origins returns the other sites whose messages can reach this one, and those among them that may send a message only on demand.
func (g *Graph) Origins(site int) (all, onDemand network.SiteSet) {
	target, anyDemand := g.sites.NewSet(site), false
	all = g.origins(target, func(rule *Rule) bool {
		anyDemand = anyDemand || rule.Demand && rule.From.HasOther(site)
		return true
	}).Without(target)
	if anyDemand {
		onDemand = all.Without(g.origins(target, func(rule *Rule) bool { return !rule.Demand && !rule.filters() }))
	}
	return all, onDemand
}

// origins walks backwards: it returns the sites from which usable rules lead to any of the targets,
// the targets included.
func (g *Graph) origins(targets network.SiteSet, usable func(rule *Rule) bool) network.SiteSet {
	g.index()
	// A message that has made fewer hops than a site's allowance can still get through from there.
	allowance, granted := make([]int, g.sites.Len()), make([]int, len(g.rules))
	reached := g.sites.NewSet()
	var pending []int
	for site := range targets.All() {
		allowance[site], pending = NoHopLimit+1, append(pending, site)
	}
	for i := 0; i < len(pending); i++ {
		reached.Add(pending[i])
		for _, index := range g.entering[pending[i]] {
			rule := g.rules[index]
			allowed := min(allowance[pending[i]]-1, rule.MaxHops)
			if allowed <= granted[index] || !usable(rule) {
				continue
			}
			granted[index] = allowed
			for site := range rule.From.All() {
				if allowance[site] < allowed {
					allowance[site], pending = allowed, append(pending, site)
				}
			}
		}
	}
	return reached
}

// ReachableFrom returns the origins and every site that messages with such keys might reach from there,
// after the hops that they have made already.
func (g *Graph) ReachableFrom(origins network.SiteSet, hopsMade int, pattern string) network.SiteSet {
	g.index()
	reached, tried := g.sites.NewSet(), make([]bool, len(g.rules))
	for hops, pending := hopsMade+1, reached.Admit(origins, nil); len(pending) > 0; hops++ {
		frontier := pending
		pending = pending[len(pending):]
		for _, site := range frontier {
			for _, index := range g.leaving[site] {
				if rule := g.rules[index]; !tried[index] && hops <= rule.MaxHops && rule.mightCarry(pattern) {
					pending = reached.Admit(rule.To, pending)
				}
				tried[index] = true
			}
		}
	}
	return reached
}
