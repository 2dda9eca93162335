package topology

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/ferrymq/ferry/topology/endpoint"
	"github.com/ferrymq/ferry/topology/internal/field"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// Shovel moves messages from a queue, or copies them from an exchange, to one of ToSites.
// Exactly one of FromQueue and FromExchange is set, and one of ToQueue and ToExchange.
// An end on an outside broker appears as its staging queue or exchange; see [OutsideEnd].
type Shovel struct {
	Lane, Vhost             string
	FromQueue, FromExchange string
	FromKey                 string // a binding key of FromExchange
	FromAll                 bool   // no key was given, so everything is taken, from a direct exchange too
	ToSites                 []string
	ToVhost                 string
	ToQueue, ToExchange     string
	ToKey                   string
	RewriteKey              bool // messages get ToKey in place of their own routing key
	Balance                 Balance
	Transform               Transform
}

// Balance is how a shovel chooses among its sites.
type Balance string

// The values of a shovel's balance.
const (
	Nearest    Balance = "nearest"     // that is up
	RoundRobin Balance = "round-robin" // those that are up take turns
	ByKey      Balance = "key"         // the one that [SiteForKey] gives the key with which a message arrives
)

// shovelRule is one [[shovel]] entry.
type shovelRule struct {
	laneRule
	source, target resource
	binding        *bindingRule // nil for a queue
	toKey          string
	rewrite        bool
	balance        Balance
	transform      Transform

	fromBroker, toBroker endpoint.Broker // zero for an end at a site
}

func (t *Topology) shovelAt(rule *shovelRule, site int) Shovel {
	source, target := rule.local(rule.source, true), rule.local(rule.target, false)
	s := Shovel{
		Lane: rule.lane.Name, Vhost: source.vhost, ToSites: t.sites.Names(rule.to), ToVhost: target.vhost,
		ToKey: field.ExpandSite(rule.toKey, t.sites.Name(site)), RewriteKey: rule.rewrite, Balance: rule.balance,
		Transform: rule.transform,
	}
	switch {
	case rule.source.broker != "":
		s.FromExchange, s.FromAll = source.name, true
	case source.queue:
		s.FromQueue = source.name
	default:
		s.FromExchange, s.FromKey, s.FromAll = source.name, t.keyAt(rule.binding, site), !rule.binding.hasKey
	}
	if target.queue {
		s.ToQueue = target.name
	} else {
		s.ToExchange = target.name
	}
	return s
}

func (r *reader) readShovel(entry tomlfile.Value) {
	if !entry.Table("name", "vhost", "from", "to", "balance", "priority", "backlog", "jq", "window") {
		return
	}
	s := &shovelRule{laneRule: laneRule{kind: "shovel"}}
	vhost := field.Vhost(entry, field.DefaultVhost)
	from := entry.Require("from", `{ site = "edge", queue = "outbox" }`)
	to := entry.Require("to", `{ site = "hub", queue = "inbox" }`)
	s.source, s.from, s.fromBroker = r.readShovelEnd(from, vhost, true)
	s.target, s.to, s.toBroker = r.readShovelEnd(to, vhost, false)
	if namesVhost(from) && namesVhost(to) {
		field.Refuse(entry, "has no effect, as both ends name their own", "remove it", "vhost")
	}
	if !s.source.queue {
		s.binding = r.readBindingKey(from, s.source, s.from)
		r.refuseChoosing(from, s.source, s.from, "be a shovel's source")
	}
	s.toKey, s.rewrite = r.readKey(to.Get("key"))
	balance, _ := entry.Get("balance").Choice(string(Nearest), string(RoundRobin), string(ByKey))
	s.balance = cmp.Or(Balance(balance), Nearest)
	if s.transform = readTransform(entry); s.transform.SetsKey() {
		field.Refuse(to, "would replace the key that the jq program sets", "remove it, or with_key", "key")
	}
	s.carries = [2]resource{s.source, s.target}
	r.readLane(entry, &s.laneRule, "shovel:"+s.source.laneName()+">"+s.target.laneName())
	if s.source.named() && s.target.named() && s.from != nil && s.to != nil {
		r.checkShovel(entry, s)
		r.shovels = append(r.shovels, s)
	}
}

func namesVhost(end tomlfile.Value) bool { return end.Get("vhost").Exists() || end.Get("uri").Exists() }

func (r *reader) readShovelEnd(end tomlfile.Value, vhost string, isSource bool) (what resource, sites siteSet, broker endpoint.Broker) {
	// Table would repeat the text, and with it any password.
	if text, _ := end.Raw().(string); strings.Contains(text, "://") {
		end.Report("a shovel's end must be a table, not a uri alone", `write { site = "hub", uri = "amqp://host", queue = "orders" }`)
		return what, nil, broker
	}
	if !endpoint.CheckKeys(end, isSource, "site", "queue", "exchange", "key", "vhost") {
		return what, nil, broker
	}
	sites, broker = r.sets.Set(end.Require("site", `"hub"`)), endpoint.Read(end, isSource)
	if broker.Protocol != endpoint.AMQP {
		return readOutsideTarget(end, broker, isSource), sites, broker
	}
	what, name := readSubject(end, field.Vhost(end, vhost), "a shovel's end")
	if end.Get("uri").Exists() {
		what.vhost, what.broker = broker.Vhost, broker.Identity()
	}
	if what.queue {
		field.Refuse(end, "has no effect beside a queue", "remove it, or name an exchange", "key")
	} else if !end.Get("uri").Exists() {
		r.requirePresence(name, what, sites)
	}
	return what, sites, broker
}

func (r *reader) checkShovel(entry tomlfile.Value, s *shovelRule) {
	if s.source.queue && s.source == s.target && s.from.Overlaps(r.sharing(s.target, s.to)) {
		entry.Get("to").Report(fmt.Sprintf("at %s this shovel would move %s into itself for ever", r.sites.List(s.from.Intersection(r.sharing(s.target, s.to))), s.source),
			`leave those sites out of "from", or use another queue`)
	}
	r.checkShovelLane(entry, s)
	if !s.crosses() && s.lane.Priority != Normal {
		field.Refuse(entry, "has no effect on a shovel that uses no link", "remove it", "priority")
	}
	backlog := entry.Get("backlog")
	if s.source.broker != "" && s.lane.Backlog.Overflow == Reject {
		field.Refuse(backlog, `cannot be "reject" on a shovel from an outside broker, which has no publisher to refuse`,
			`use "block", which leaves messages on that broker`, "overflow")
	} else if s.source.queue && s.lane.Backlog.Overflow == Reject {
		field.Refuse(backlog, `cannot be "reject" on a shovel from a queue, which has no publisher to refuse`,
			`use "block", and limit the queue with "max_length" or "max_bytes"`, "overflow")
	}
	if s.to.Count() > 1 && s.balance != ByKey && s.lane.Backlog.KeepLatest {
		field.Refuse(backlog, `cannot be "latest" with a choice of sites, as no one site would be sure to get the latest`,
			`name one destination, set balance = "key", or use a federation`, "keep")
	}
}

// readOutsideTarget returns the topic or the webhook that an end names. Like an exchange, either one takes a copy
// of a message with its routing key, and a topic gives a copy to each reader.
func readOutsideTarget(end tomlfile.Value, b endpoint.Broker, isSource bool) resource {
	what := resource{vhost: b.Vhost, broker: b.Identity(), protocol: b.Protocol}
	field.Refuse(end, "has no effect on a "+what.kind(), "remove it", "queue", "exchange", "vhost")
	switch {
	case b.Protocol == endpoint.Kafka:
		if what.name = endpoint.ReadTopic(end); isSource {
			field.Refuse(end, "cannot choose among a topic's records", `remove it, and filter with "jq"`, "key")
		}
	case isSource:
		end.Get("uri").Report("a webhook cannot be a shovel's source", "have the sender publish to Ferry's HTTP API")
	case b.Webhook != nil:
		what.name = b.Webhook.Path
	}
	return what
}
