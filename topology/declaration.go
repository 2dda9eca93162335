package topology

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/topology/endpoint"
	"github.com/ferrymq/ferry/topology/internal/field"
	"github.com/ferrymq/ferry/topology/match"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// Exchange is a durable exchange. Type is one of match.ExchangeTypes.
type Exchange struct {
	Vhost, Name, Type string
	Alternate         string // the exchange that gets what this one cannot route
	Delayed           bool   // it holds a message for as long as its x-delay header says
	Dedupe            bool   // it drops a resent message, known by its message id
	Internal          bool   // clients may not publish to it
	DropUnrouted      bool   // what it cannot route is only counted, where by default it is parked

	HashHeader, HashProperty string // what a consistent-hash exchange hashes; with neither, the routing key

	ClientArguments map[string]any // as for a queue
}

const (
	direct  = match.DirectType
	topic   = match.TopicType
	headers = match.HeadersType

	reservedPrefix = "amq."

	unroutedPark = "park"
	unroutedDrop = "drop"
)

// resource names an exchange or a queue, wherever it is.
type resource struct {
	vhost, name string
	queue       bool
	broker      string            // host:port[/vhost] of the outside broker that has it, or ""
	protocol    endpoint.Protocol // of that broker; the name is then a webhook's path, or a Kafka topic
}

func (r resource) kind() string {
	switch {
	case r.protocol == endpoint.HTTP:
		return "webhook"
	case r.protocol == endpoint.Kafka:
		return "Kafka topic"
	case r.queue:
		return "queue"
	}
	return "exchange"
}

func (r resource) String() string {
	if r.broker != "" {
		return r.kind() + " " + quote(r.name) + " on " + r.broker
	}
	if r.vhost == field.DefaultVhost {
		return r.kind() + " " + quote(r.name)
	}
	return r.kind() + " " + quote(r.name) + " in vhost " + quote(r.vhost)
}

func (r resource) named() bool { return r.vhost != "" && r.name != "" }

func (r resource) standard() bool {
	return !r.queue && r.broker == "" && match.StandardType(r.name) != ""
}

// declaration is one [[exchange]] or [[queue]] entry. Several may share a name, at different sites.
type declaration struct {
	resource
	line     int
	at       siteSet
	exchange Exchange
	options  Queue
	bindings []*bindingRule
}

type declarations struct {
	list   []*declaration
	byName map[resource][]*declaration
	at     map[resource]siteSet
}

func (t *Topology) declarationsOf(what resource) *declarations {
	if what.queue {
		return &t.queues
	}
	return &t.exchanges
}

func (t *Topology) declared() []*declaration { return slices.Concat(t.exchanges.list, t.queues.list) }

// sitesWith returns the sites that have an exchange or queue.
func (t *Topology) sitesWith(what resource) siteSet {
	if what.standard() {
		return t.sites.Everyone
	}
	return t.declarationsOf(what).at[what]
}

func (t *Topology) declarationAt(what resource, site int) *declaration {
	for _, d := range t.declarationsOf(what).byName[what] {
		if d.at.Has(site) {
			return d
		}
	}
	return nil
}

// exchangeAt returns an exchange's options at a site. A queue and a standard exchange have none.
func (t *Topology) exchangeAt(what resource, site int) Exchange {
	if d := t.declarationAt(what, site); d != nil {
		return d.exchange
	}
	return Exchange{}
}

// typeAt returns an exchange's type at a site, or "" if it is not there.
func (t *Topology) typeAt(exchange resource, site int) string {
	if d := t.declarationAt(exchange, site); d != nil {
		return d.exchange.Type
	}
	return match.StandardType(exchange.name)
}

// typesAt returns the types that an exchange has at any of the sites.
func (t *Topology) typesAt(exchange resource, sites siteSet) []string {
	if exchange.standard() {
		return []string{match.StandardType(exchange.name)}
	}
	var types []string
	for _, d := range t.exchanges.byName[exchange] {
		if d.at.Overlaps(sites) && !slices.Contains(types, d.exchange.Type) {
			types = append(types, d.exchange.Type)
		}
	}
	return types
}

// checkPresence says what is wrong if any of the sites lacks the exchange or queue.
func (t *Topology) checkPresence(what resource, sites siteSet) (fault, fix string) {
	all := t.declarationsOf(what)
	if first := all.byName[what]; len(first) > 0 || what.standard() {
		if missing := sites.Without(t.sitesWith(what)); !missing.Empty() {
			return fmt.Sprintf("%s does not exist at %s", what, t.sites.List(missing)),
				fmt.Sprintf(`widen its "at" (line %d), or leave those sites out here`, first[0].line)
		}
		return "", ""
	}
	fault, fix = what.String()+" is not declared", fmt.Sprintf("declare it with [[%s]]", what.kind())
	var known []string
	for _, d := range all.list {
		if d.name == what.name {
			return fault, fmt.Sprintf("the one on line %d is in vhost %s", d.line, quote(d.vhost))
		}
		if d.vhost == what.vhost {
			known = append(known, d.name)
		}
	}
	if !what.queue && strings.HasPrefix(what.name, "amq") {
		known = append(known, match.StandardExchanges()...)
	}
	if slices.Sort(known); len(known) > 0 {
		fix += ", or " + tomlfile.Suggest(what.name, slices.Compact(known))
	}
	return fault, fix
}

func (r *reader) requirePresence(v tomlfile.Value, what resource, sites siteSet) {
	if !what.named() || v.Saturated() {
		return
	}
	if fault, fix := r.checkPresence(what, sites); fault != "" {
		v.Report(fault, fix)
	}
}

func (r *reader) readDeclarations(exchanges, queues []tomlfile.Value) {
	declared := make([]*declaration, len(exchanges))
	for i, entry := range exchanges {
		declared[i] = r.readExchange(entry)
	}
	// Only now, because an exchange may be bound to one further down the file.
	for i, entry := range exchanges {
		r.readBindings(entry, declared[i])
		r.readAlternate(entry.Get("alternate"), declared[i])
	}
	for _, entry := range queues {
		r.readBindings(entry, r.readQueue(entry))
	}
}

func (r *reader) declare(entry tomlfile.Value, queue bool) *declaration {
	name := entry.Require("name", `"orders"`)
	d := &declaration{resource: resource{vhost: field.Vhost(entry, field.DefaultVhost), name: field.Name(name), queue: queue}, line: entry.Line(), at: r.sites.Everyone}
	if at := entry.Get("at"); at.Exists() {
		d.at = r.sets.Set(at)
	}
	if !d.named() {
		return d
	}
	if strings.HasPrefix(d.name, reservedPrefix) && !d.standard() {
		name.Report(fmt.Sprintf("%s starts with %q, which is reserved", d.resource, reservedPrefix), "choose another name")
	}
	all := r.declarationsOf(d.resource)
	if all.byName == nil {
		all.byName, all.at = map[resource][]*declaration{}, map[resource]siteSet{}
	}
	for _, other := range all.byName[d.resource] {
		if other.at.Overlaps(d.at) && !entry.Saturated() {
			name.Report(fmt.Sprintf("%s is already declared at %s, on line %d", d.resource, r.sites.List(other.at.Intersection(d.at)), other.line),
				`merge the two entries, or give them different sites in "at"`)
			break
		}
	}
	all.list, all.byName[d.resource] = append(all.list, d), append(all.byName[d.resource], d)
	all.at[d.resource] = all.at[d.resource].Union(d.at)
	if d.at == nil {
		all.at[d.resource] = r.sites.Everyone // its mistake is reported; do not report each use as well
	}
	return d
}

func (r *reader) readExchange(entry tomlfile.Value) *declaration {
	entry.Table("name", "type", "at", "bind", "vhost", "alternate", "delayed", "dedupe", "internal", "unrouted", "hash_header", "hash_property", "client_arguments")
	d := r.declare(entry, false)
	if !d.standard() {
		d.exchange = Exchange{Vhost: d.vhost, Name: d.name, ClientArguments: readClientArguments(entry)}
		d.exchange.Type, _ = entry.Require("type", `"topic"`).Choice(match.ExchangeTypes()...)
		d.exchange.Delayed, _ = entry.Get("delayed").Bool()
		d.exchange.Dedupe, _ = entry.Get("dedupe").Bool()
		d.exchange.Internal, _ = entry.Get("internal").Bool()
		unrouted, _ := entry.Get("unrouted").Choice(unroutedPark, unroutedDrop)
		d.exchange.DropUnrouted = unrouted == unroutedDrop
		readHashInput(entry, &d.exchange)
		return d
	}
	d.exchange.Type = match.StandardType(d.name)
	entry.Get("type").Choice(d.exchange.Type)
	field.Refuse(entry, "cannot change a standard exchange", "declare an exchange of your own", "alternate", "delayed", "dedupe", "internal", "unrouted", "hash_header", "hash_property", "client_arguments")
	if !entry.Get("bind").Exists() {
		field.Refuse(entry, "cannot confine a standard exchange, which exists everywhere", "remove it", "at")
	}
	return d
}

func (r *reader) readAlternate(v tomlfile.Value, d *declaration) {
	if d.standard() {
		return
	}
	alternate := resource{vhost: d.vhost, name: field.Name(v)}
	if alternate.named() && alternate == d.resource {
		v.Report(d.String()+" is its own alternate", "name the exchange that should get what this one cannot route")
		return
	}
	r.requirePresence(v, alternate, d.at)
	d.exchange.Alternate = alternate.name
}
