package topology

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/topology/internal/field"
	"github.com/ferrymq/ferry/topology/match"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// This file has the rules for exchanges that give each message to only one of their bindings.

func readHashInput(entry tomlfile.Value, x *Exchange) {
	x.HashHeader = field.Name(entry.Get("hash_header"))
	x.HashProperty, _ = entry.Get("hash_property").Choice(match.HashProperties()...)
	switch {
	case x.Type != "" && x.Type != match.HashType:
		field.Refuse(entry, "applies only to a consistent-hash exchange", `remove it, or set type = "`+match.HashType+`"`, "hash_header", "hash_property")
	case x.HashHeader != "":
		field.Refuse(entry, `cannot stand beside "hash_header"`, "keep one of them", "hash_property")
	}
}

// checkChoosingBinding moves a consistent-hash binding's key to its weight, since it matches every routing key.
func (r *reader) checkChoosingBinding(item tomlfile.Value, b *bindingRule, target *declaration) {
	types := r.typesAt(b.source, target.at)
	if slices.Contains(types, match.RandomType) && !target.queue {
		item.Report(fmt.Sprintf("%s is of the type %s, which feeds only queues", b.source, match.RandomType), "bind a queue instead")
	}
	if !slices.Contains(types, match.HashType) {
		return
	}
	if _, ok := match.Weight(b.key); b.hasKey && !ok {
		item.Get("key").Report(fmt.Sprintf("%s is a consistent-hash exchange, so the key is a weight and not %s", b.source, quote(b.key)),
			`use a whole number above zero, such as "1"`)
	}
	if len(types) > 1 {
		item.Report(fmt.Sprintf("%s is a consistent-hash exchange at only some of these sites", b.source), `give those sites an entry of their own, with "at"`)
	}
	b.weight, b.key, b.hasKey = cmp.Or(b.key, "1"), "", false
}

// refuseChoosing reports a rule that would copy every message out of such an exchange.
func (r *reader) refuseChoosing(v tomlfile.Value, exchange resource, sites siteSet, role string) {
	types := r.typesAt(exchange, sites)
	if at := slices.IndexFunc(types, match.ChoosesOne); at >= 0 {
		v.Report(fmt.Sprintf("%s is of the type %s, which gives each message to one of its own site's bindings, so it cannot %s", exchange, types[at], role),
			"use a fanout exchange here, and bind this one to that")
	}
}

// choose narrows the bindings that accept a message to those that may get it.
func (e *explainer) choose(j *messageCopy, edges []routeEdge) []routeEdge {
	x := e.exchangeAt(j.resource, j.site)
	if len(edges) < 2 || !match.ChoosesOne(x.Type) {
		return edges
	}
	if x.Type == match.RandomType {
		j.notes = extended(j.notes, fmt.Sprintf("%s picks one of %d queues at random, so only one of them gets it", j.resource, len(edges)))
		return edges
	}
	input := match.HashInput(cmp.Or(x.HashHeader, x.HashProperty), j.key, j.fields)
	j.notes = extended(j.notes, fmt.Sprintf("%s picks this one of %d bindings by the hash of %s", j.resource, len(edges), quote(input)))
	score := func(o routeEdge) float64 { return match.HashScore(input, o.target.name, o.binding.weight) }
	return []routeEdge{slices.MaxFunc(edges, func(a, b routeEdge) int { return cmp.Compare(score(a), score(b)) })}
}
