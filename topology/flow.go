package topology

import (
	"cmp"
	"sync"
)

// flow is the logical graph of one exchange: its federations, in the order of the file.
// A rule is known by its index in rules.
type flow struct {
	topology *Topology
	subject  resource
	rules    []*federation

	indexOnce         sync.Once
	leaving, entering [][]int32 // rules by site, ascending
}

func (f *flow) index() {
	f.indexOnce.Do(func() {
		f.leaving, f.entering = make([][]int32, len(f.topology.sites)), make([][]int32, len(f.topology.sites))
		for i, rule := range f.rules {
			for site := range rule.from.all() {
				f.leaving[site] = append(f.leaving[site], int32(i))
			}
			for site := range rule.to.all() {
				f.entering[site] = append(f.entering[site], int32(i))
			}
		}
	})
}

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
	*flow
	origin   int
	targets  ruleTargets
	start    int         // if not negative, the only rule that may leave the origin
	shortest []*rulePath // by site; it goes on improving, as fewer hops may get past a later max_hops
	taken    []*rulePath // by rule: the best trail that ends with it
	pending  []int       // sites whose shortest trail has changed
}

const anyRule = -1

// ruleTargets gives the sites to which a rule takes some message, or nil if that message may not use the rule.
type ruleTargets func(rule int) siteSet

// allTargets is the ruleTargets of a message that passes every filter.
func (f *flow) allTargets(rule int) siteSet { return f.rules[rule].to }

// only leaves out the rules that fail a test.
func (f *flow) only(keep func(*federation) bool, targets ruleTargets) ruleTargets {
	return func(rule int) siteSet {
		if !keep(f.rules[rule]) {
			return nil
		}
		return targets(rule)
	}
}

// walk returns how each site is reached, and the rules that a message can pass.
func (f *flow) walk(origin, start int, targets ruleTargets) (visits []visit, taken []*rulePath) {
	f.index()
	sites := len(f.topology.sites)
	w := walker{flow: f, origin: origin, targets: targets, start: start, shortest: make([]*rulePath, sites), taken: make([]*rulePath, len(f.rules))}
	w.shortest[origin] = &rulePath{}
	visits = make([]visit, sites)
	for newest, rule := range f.rules {
		w.pending = w.pending[:0]
		for site := range rule.from.all() {
			w.step(site, newest)
		}
		for i := 0; i < len(w.pending); i++ {
			for _, older := range f.leaving[w.pending[i]] {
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
	if here == nil || here.hops >= rule.maxHops {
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
	for target := range targets.all() {
		if best := w.shortest[target]; best == nil || kept.compare(best) < 0 {
			w.shortest[target] = kept
			w.pending = append(w.pending, target)
		}
	}
}

// origins walks backwards: it returns the sites from which usable rules lead to any of the targets,
// the targets included.
func (f *flow) origins(targets siteSet, usable func(rule *federation) bool) siteSet {
	f.index()
	// A message that has made fewer hops than a site's allowance can still get through from there.
	allowance, granted := make([]int, len(f.topology.sites)), make([]int, len(f.rules))
	reached := f.topology.newSet()
	var pending []int
	for site := range targets.all() {
		allowance[site], pending = noHopLimit+1, append(pending, site)
	}
	for i := 0; i < len(pending); i++ {
		reached.add(pending[i])
		for _, index := range f.entering[pending[i]] {
			rule := f.rules[index]
			allowed := min(allowance[pending[i]]-1, rule.maxHops)
			if allowed <= granted[index] || !usable(rule) {
				continue
			}
			granted[index] = allowed
			for site := range rule.from.all() {
				if allowance[site] < allowed {
					allowance[site], pending = allowed, append(pending, site)
				}
			}
		}
	}
	return reached
}

// Origins returns the other sites whose messages federation can bring to this site's exchange, and
// those among them that may send a message only on demand, and so need to know its bindings.
func (t *Topology) Origins(site, vhost, exchange string) (all, onDemand []string) {
	here, found := t.find(site)
	f := t.flowOf[resource{vhost: vhost, name: exchange}]
	if !found || f == nil {
		return nil, nil
	}
	target, anyDemand := t.newSet(here), false
	possible := f.origins(target, func(rule *federation) bool {
		anyDemand = anyDemand || rule.demand && rule.from.hasOther(here)
		return true
	}).without(target)
	if anyDemand {
		onDemand = t.names(possible.without(f.origins(target, (*federation).unconditional)))
	}
	return t.names(possible), onDemand
}

func (f *federation) unconditional() bool { return !f.demand && !f.filters() }
