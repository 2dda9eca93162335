package topology

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/topology/internal/fanout"
	"github.com/ferrymq/ferry/topology/internal/field"
	"github.com/ferrymq/ferry/topology/match"
)

// linter finds what is valid but probably a mistake.
type linter struct {
	*Topology
	routeEdges map[resource][]routeEdge
	warnings   []Problem
}

// Warnings returns advice, by line: on sites that cannot be reached, rules that can match nothing,
// federations that lead to no queue, cycles that can block, shovel loops, sizes above a disk limit, and limits within a site's offline time.
func (t *Topology) Warnings() []Problem {
	a := &linter{Topology: t, routeEdges: t.routeEdges()}
	a.checkLinks()
	for _, d := range t.declared() {
		for _, b := range d.bindings {
			a.checkBinding(b, d.at)
		}
		a.checkDeadLetterQueue(d)
		a.checkZeroLimits(d)
	}
	for _, f := range t.federations {
		a.checkFederation(f)
	}
	for _, s := range t.shovels {
		a.checkShovel(s)
	}
	a.checkCycles()
	a.checkUsers()
	a.checkDiskLimits()
	a.checkOffline()
	slices.SortStableFunc(a.warnings, func(x, y Problem) int { return cmp.Compare(x.Line, y.Line) })
	return slices.Compact(a.warnings)
}

func (a *linter) warn(line int, message, fix string) {
	a.warnings = append(a.warnings, Problem{File: a.file, Line: line, Warning: true, Message: message, Fix: fix})
}

func (a *linter) checkBinding(b *bindingRule, sites siteSet) {
	a.checkSelector(b.line, b.where)
	if strings.Contains(b.key, fanout.DestinationPlace) {
		a.warn(b.line, fanout.DestinationPlace+" is replaced only in a federation's keys", "write "+field.SitePlace+" for the site that has this binding")
	}
	types := a.typesAt(b.source, sites)
	if slices.Contains(types, topic) {
		a.checkPattern(b.line, b.key)
	}
	if slices.Contains(types, direct) && strings.ContainsAny(b.key, "*#") {
		a.warn(b.line, fmt.Sprintf("%s is direct, so the key %s has no wildcards and matches only itself", b.source, quote(b.key)),
			"make it a topic exchange, or bind each key")
	}
}

// checkDeadLetterQueue looks for the queue that dead letters reach through the default exchange.
func (a *linter) checkDeadLetterQueue(d *declaration) {
	if !d.options.DeadLetterDefault {
		return
	}
	if d.options.DeadLetterKey == "" {
		a.warn(d.line, `"dead_letter" is the default exchange, which routes by a queue's name`, `name that queue in "dead_letter_key"`)
		return
	}
	for site := range d.at.All() {
		target := resource{vhost: d.vhost, name: field.ExpandSite(d.options.DeadLetterKey, a.sites.Name(site)), queue: true}
		if fault, fix := a.checkPresence(target, a.sites.NewSet(site)); fault != "" {
			a.warn(d.line, fault+", so dead letters are parked until a client declares it", fix)
			return
		}
	}
}

// checkZeroLimits looks for a zero that was written to mean no limit. With a dead-letter exchange it is likely to be meant.
func (a *linter) checkZeroLimits(d *declaration) {
	if d.options.DeadLetter != "" || d.options.DeadLetterDefault {
		return
	}
	for _, each := range d.settings() {
		if each.value == "0" {
			a.warn(d.line, fmt.Sprintf("%q of %s is zero, which allows nothing", each.key, d.resource), "remove the key for no limit")
		}
	}
}

func (a *linter) checkSelector(line int, where *match.Selector) {
	if where.Never() {
		a.warn(line, fmt.Sprintf("no message can match the selector %s", quote(where.String())), "look for an AND that should be OR")
	}
}

func (a *linter) checkPattern(line int, pattern string) {
	for word := range strings.SplitSeq(pattern, ".") {
		if len(word) > 1 && strings.ContainsAny(word, "*#") {
			a.warn(line, fmt.Sprintf("in the key %s, the word %s is no wildcard and matches only itself", quote(pattern), quote(word)),
				`put * or # alone between dots, as in "sale.#"`)
			return
		}
	}
}

func (a *linter) checkFederation(f *federation) {
	if !f.crosses() {
		a.warn(f.line, fmt.Sprintf("this federation carries nothing, as %s is its only site", a.sites.List(f.from)), "name another site, or remove it")
		return
	}
	if f.subject.queue {
		return
	}
	a.checkSelector(f.line, f.Where)
	for _, key := range f.Keys {
		a.checkPattern(f.line, key)
	}
	for _, earlier := range a.flowOf[f.subject].rules {
		if earlier == f {
			break
		}
		if earlier.covers(f) {
			a.warn(f.line, fmt.Sprintf("this federation carries nothing, as %s comes first and covers it", earlier.cited()), "move it above that one, or remove it")
			return
		}
	}
	// A demand rule waits for the bindings that clients make.
	if !f.Demand && !a.leadsToQueue(f) {
		what, fix := f.subject.String(), "bind a [[queue]] there, or set demand = true if clients bind their own"
		if slices.ContainsFunc(f.Keys, func(key string) bool { return strings.Contains(key, field.SitePlace) }) {
			fix = "in keys, {site} is the site where a message is published, and {to} its destination; change the keys, " + fix
		}
		if f.Keys != nil {
			what += " for the keys " + quoteAll(f.Keys)
		}
		a.warn(f.line, fmt.Sprintf("this federation leads to no queue: none is bound to %s at %s or beyond", what, a.sites.List(f.to)), fix)
	} else if !f.Demand {
		a.checkUnboundDestinations(f)
	}
}

// covers reports whether the rule carries all that a later one would.
func (f *federation) covers(later *federation) bool {
	return f.MaxHops >= later.MaxHops && (!f.Demand || later.Demand) &&
		f.from.Contains(later.from) && f.to.Contains(later.to) &&
		(f.Where == nil || f.Where.String() == later.Where.String()) &&
		(f.Keys == nil || slices.Equal(f.Keys, later.Keys))
}

// maxOriginChecks bounds the pairs of origin and destination for which one federation's keys are filled in.
const maxOriginChecks = 1 << 16

func (a *linter) leadsToQueue(f *federation) bool {
	var lone siteSet
	if f.from.Count() == 1 {
		lone = f.from
	}
	checks := 0
	for _, pattern := range f.Patterns() {
		if !a.reachesQueue(f, pattern, lone) {
			continue
		}
		if !strings.Contains(pattern, field.SitePlace) {
			return true
		}
		// In a federation {site} is the origin, and in a binding it is the site that has the binding.
		for origin := range f.from.All() {
			if checks += a.sites.Len(); checks > maxOriginChecks || a.reachesQueue(f, field.ExpandSite(pattern, a.sites.Name(origin)), a.sites.NewSet(origin)) {
				return true
			}
		}
	}
	return false
}

// reachesQueue leaves out the origin, if there is just one, since federation never brings a message back there.
func (a *linter) reachesQueue(f *federation, pattern string, origin siteSet) (found bool) {
	a.downstream(a.routeEdges, traffic{f.subject, pattern}, f.to.Without(origin), func(o routeEdge, at siteSet) bool {
		found = (o.target.queue || o.shovel != nil) && !origin.Contains(at)
		return !found
	})
	return found
}

func (a *linter) checkShovel(s *shovelRule) {
	for _, end := range []struct {
		resource
		sites siteSet
	}{{s.source, s.from}, {s.target, s.to}} {
		if fault, fix := a.checkPresence(end.resource, end.sites); fault != "" && end.broker == "" {
			a.warn(s.line, fault+", so this shovel depends on a client to declare it", fix)
		}
	}
	if s.binding != nil {
		a.checkBinding(s.binding, s.from)
	}
	if s.balance == ByKey && s.to.Count() > 1 && s.rewrite && !strings.Contains(s.toKey, field.SitePlace) {
		a.warn(s.line, fmt.Sprintf("this shovel gives every message the key %s, so balancing by key sends them all to one site", quote(s.toKey)), `remove the "key" of its "to"`)
	}
	a.checkOutside(s)
	a.downstream(a.routeEdges, traffic{s.target, s.keysAfter("#")}, s.to, func(o routeEdge, at siteSet) bool {
		if a.endsEcho(s, o.shovel) {
			return false
		}
		if o.shovel == s {
			a.warn(s.line, fmt.Sprintf("this shovel is in a loop: what it delivers can come back to its source, %s at %s", s.source, a.sites.List(at)),
				"change a key or a target on the way, or use federations, which never repeat a message")
			a.warnings[len(a.warnings)-1].Loop = true
		}
		return o.shovel != s
	})
}
