package fanout

import (
	"cmp"

	"github.com/ferrymq/ferry/topology/internal/network"
)

// rulePath is a path through the logical graph, read backwards from its last step.
type rulePath struct {
	hops     int
	first    int // the rule that leaves the origin
	rule     int // the rule of the last step
	from     int // the site that the last step leaves
	previous *rulePath
}

func (a *rulePath) compare(b *rulePath) int { return cmp.Or(a.hops-b.hops, a.first-b.first) }

// visit is how a walk reaches one site. The trail is nil if it does not.
type visit struct {
	*rulePath
	since int // the rule that, read from the top, first completes a path to the site
}

func (a visit) compare(b visit) int { return cmp.Or(a.since-b.since, a.rulePath.compare(b.rulePath)) }

// walker takes in the usable rules one at a time, from the top of the file, and settles each site
// as soon as some path reaches it. So the first rule in the file wins, and a rule added at the end
// never moves existing traffic to another lane. Ties go to fewer hops, then to the earlier first rule.
type walker struct {
	*Graph
	origin   int
	targets  ruleTargets
	start    int         // if not negative, the only rule that may leave the origin
	shortest []*rulePath // by site; it goes on improving, as fewer hops may get past a later max_hops
	taken    []*rulePath // by rule: the best trail that ends with it
	pending  []int       // sites whose shortest trail has changed
}

const anyRule = -1

// ruleTargets gives the sites to which a rule takes some message, or nil if that message may not use the rule.
type ruleTargets func(rule int) network.SiteSet

// allTargets is the ruleTargets of a message that passes every filter.
func (g *Graph) allTargets(rule int) network.SiteSet { return g.rules[rule].To }

// only leaves out the rules that fail a test.
func (g *Graph) only(keep func(*Rule) bool, targets ruleTargets) ruleTargets {
	return func(rule int) network.SiteSet {
		if !keep(g.rules[rule]) {
			return nil
		}
		return targets(rule)
	}
}

// walk returns how each site is reached, and the rules that a message can pass.
func (g *Graph) walk(origin, start int, targets ruleTargets) (visits []visit, taken []*rulePath) {
	g.index()
	sites := g.sites.Len()
	w := walker{Graph: g, origin: origin, targets: targets, start: start, shortest: make([]*rulePath, sites), taken: make([]*rulePath, len(g.rules))}
	w.shortest[origin] = &rulePath{}
	visits = make([]visit, sites)
	for newest, rule := range g.rules {
		w.pending = w.pending[:0]
		for site := range rule.From.All() {
			w.step(site, newest)
		}
		for i := 0; i < len(w.pending); i++ {
			for _, older := range g.leaving[w.pending[i]] {
				if int(older) <= newest {
					w.step(w.pending[i], int(older))
				}
			}
		}
		for _, site := range w.pending {
			if visits[site].rulePath == nil {
				visits[site] = visit{w.shortest[site], newest}
			}
		}
	}
	return visits, w.taken
}

func (w *walker) step(site, index int) {
	rule, here := w.rules[index], w.shortest[site]
	if here == nil || here.hops >= rule.MaxHops {
		return
	}
	next := rulePath{hops: here.hops + 1, first: here.first, rule: index, from: site, previous: here}
	if site == w.origin {
		if w.start != anyRule && w.start != index {
			return
		}
		next.first, next.previous = index, nil
	}
	if best := w.taken[index]; best != nil && best.compare(&next) <= 0 {
		return
	}
	targets := w.targets(index)
	if targets == nil {
		return
	}
	kept := new(rulePath)
	*kept, w.taken[index] = next, kept
	for target := range targets.All() {
		if best := w.shortest[target]; best == nil || kept.compare(best) < 0 {
			w.shortest[target] = kept
			w.pending = append(w.pending, target)
		}
	}
}
