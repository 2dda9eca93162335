package topology

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/topology/internal/field"
	"github.com/ferrymq/ferry/topology/match"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// Binding leads from an exchange to a queue, or to another exchange. A message must match both
// Key, by the rules of the source's type, and Where. On a headers exchange, Headers and Match take
// the place of Key.
type Binding struct {
	Vhost, Source, Target string
	ToExchange            bool
	Key                   string
	Where                 *match.Selector
	// Headers holds strings, booleans, int64s and float64s. With Match as x-match, they are the
	// arguments with which a client would make the same binding.
	Headers map[string]any
	Match   string // "all", "any", "all-with-x" or "any-with-x"; "" is unset, and acts as "all"
}

// bindingRule is one item of a "bind" list, or the source of a shovel from an exchange.
type bindingRule struct {
	line    int
	source  resource
	key     string
	hasKey  bool
	weight  string // in place of a key, on a consistent-hash exchange
	where   *match.Selector
	headers headerTest
}

// keyAt returns the binding key at a site. Without one, a topic binding takes everything.
func (t *Topology) keyAt(b *bindingRule, site int) string {
	if !b.hasKey && t.typeAt(b.source, site) == topic {
		return "#"
	}
	return cmp.Or(b.weight, field.ExpandSite(b.key, t.sites.Name(site)))
}

// acceptsKey reports whether the binding at a site lets a routing key through.
func (t *Topology) acceptsKey(b *bindingRule, site int, key string) bool {
	switch {
	case !b.hasKey:
		return true
	case t.typeAt(b.source, site) == topic:
		return match.Topic(t.keyAt(b, site), key)
	}
	return t.keyAt(b, site) == key
}

func (r *reader) readBindings(entry tomlfile.Value, target *declaration) {
	for _, item := range entry.Get("bind").List() {
		if !item.Table("exchange", "key", "where", "headers", "match") {
			continue
		}
		exchange := item.Require("exchange", `"events"`)
		b := r.readBindingKey(item, resource{vhost: target.vhost, name: field.Name(exchange)}, target.at)
		r.checkChoosingBinding(item, b, target)
		b.where = readSelector(item.Get("where"))
		b.headers = readHeaderTest(item, b.source, r.typesAt(b.source, target.at))
		r.requirePresence(exchange, b.source, target.at)
		if b.source.named() && b.source == target.resource {
			exchange.Report(b.source.String()+" is bound to itself", "name the exchange that should feed this one")
		}
		if !b.hasKey && slices.Contains(r.typesAt(b.source, target.at), direct) {
			item.Report(fmt.Sprintf(`the binding to %s has no "key", which a direct exchange routes by`, b.source), "add the routing key that it should get")
		}
		target.bindings = append(target.bindings, b)
	}
}

func (r *reader) readBindingKey(item tomlfile.Value, source resource, sites siteSet) *bindingRule {
	b := &bindingRule{line: item.Line(), source: source, hasKey: item.Get("key").Exists()}
	b.key, _ = r.readKey(item.Get("key"))
	for _, exchangeType := range r.typesAt(source, sites) {
		if b.key != "" && match.IgnoresKeys(exchangeType) {
			field.Refuse(item, fmt.Sprintf("has no effect, because %s is a %s exchange", quote(source.name), exchangeType),
				"remove it, or make the exchange a topic or direct one", "key")
		}
		if match.IgnoresKeys(exchangeType) {
			b.hasKey = false // key = "" is how clients spell "none"
		}
	}
	return b
}
