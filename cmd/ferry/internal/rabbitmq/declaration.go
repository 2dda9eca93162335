package rabbitmq

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/topology/match"
)

const delayedType = "x-delayed-message"

// declaration is an exchange or a queue at one site.
type declaration struct {
	resource
	flavour                          string // an exchange's type, or classic, quorum or stream
	arguments                        object
	internal                         bool
	transient, autoDelete, exclusive bool
	needed                           bool   // by a federation or a shovel, so the topology must have it however brief it is
	declaredBy                       string // what would declare it, if the export does not

	policies []*policy
	policy   object // their definitions, merged
}

// routing returns the type by which an exchange routes.
func (d *declaration) routing() string {
	if d.flavour == delayedType {
		return d.arguments.text("x-delayed-type")
	}
	return cmp.Or(d.flavour, "direct")
}

// sessionPrefixes start the names of the queues behind RabbitMQ's MQTT sessions and STOMP subscriptions.
var sessionPrefixes = []string{"mqtt-subscription-", "mqtt-will-", "stomp-subscription-"}

// isInternalPlumbing reports whether RabbitMQ made it for its own work, which Ferry does without it.
func (d *declaration) isInternalPlumbing() bool {
	return !d.standard() && (strings.HasPrefix(d.name, "amq.") || strings.HasPrefix(d.name, "federation: ") || d.arguments["x-internal-purpose"] != nil)
}

// temporary reports whether it is likely to belong to one run of one client.
func (d *declaration) temporary() bool {
	return d.autoDelete || d.kind == queueKind && (d.transient || d.arguments["x-expires"] != nil)
}

// omission says why the topology does not declare it, or returns "".
func (d *declaration) omission() string {
	switch {
	case d.standard():
		return ""
	case d.isInternalPlumbing():
		return "Left out, as RabbitMQ made it, or its name, for itself"
	case d.kind == queueKind && slices.ContainsFunc(sessionPrefixes, func(prefix string) bool { return strings.HasPrefix(d.name, prefix) }):
		return "Left out, as it is RabbitMQ's queue for an MQTT session or a STOMP subscription; its client starts afresh and must subscribe again"
	case d.exclusive || d.temporary() && !d.needed:
		return "Left to its clients to declare, as it is transient, exclusive, auto-delete or expiring"
	case d.kind == exchangeKind && !slices.Contains(match.ExchangeTypes(), d.routing()):
		return fmt.Sprintf("Left out, as Ferry has no exchanges of the type %q", cmp.Or(d.routing(), d.flavour))
	case d.kind == queueKind && queueScopes[d.flavour] == "":
		return fmt.Sprintf("Left out, as Ferry has no queues of the type %q", d.flavour)
	}
	return ""
}

// declarationEntries translates every exchange and queue, and merges those that come out alike.
func (im *importer) declarationEntries() []*entry {
	groups := map[resource][]*entry{}
	for _, s := range im.sites {
		for _, target := range sortedResources(s.bindings) {
			if !s.has(target) {
				im.noteLooseBindings(s, target)
			}
		}
		for _, what := range sortedResources(s.declared) {
			if e := im.translate(s, s.declared[what]); e != nil {
				groups[what] = merge(groups[what], e)
			}
		}
		im.notePolicies(s)
		im.noteDefaultTypes(s)
	}
	im.noteEmptyVhosts(groups)
	return im.nameAndPlace(groups)
}

// nameAndPlace puts merged entries in order, and starts each with its name, vhost and sites.
func (im *importer) nameAndPlace(groups map[resource][]*entry) []*entry {
	var entries []*entry
	for _, what := range sortedResources(groups) {
		for _, e := range groups[what] {
			head := append([]line{setting("name", quote(what.name))}, vhostSetting(what.vhost)...)
			if len(e.sites) < len(im.sites) {
				head = append(head, setting("at", siteSet(siteNames(e.sites))))
			}
			e.lines = append(head, e.lines...)
			entries = append(entries, e)
		}
	}
	return entries
}

func (im *importer) translate(s *site, d *declaration) *entry {
	if why := d.omission(); why != "" {
		if !d.isInternalPlumbing() {
			im.notes.add(s, d.String(), why)
		}
		return nil
	}
	t := &translation{importer: im, site: s, declaration: d, unused: maps.Clone(d.arguments), implied: map[string]string{}}
	e := &entry{header: "[[" + d.kind + "]]", subject: d.String(), sites: []*site{s}}
	if d.kind == exchangeKind {
		e.section = "Exchanges"
		t.exchangeOptions()
	} else {
		e.section = "Queues"
		t.queueOptions()
	}
	t.ferryOptions()
	for _, key := range t.unused.keys() {
		if strings.HasPrefix(key, "x-") { // other names are the application's own
			im.noteSetting(s, d.String(), key)
		}
	}
	t.clientArguments()
	if e.lines = append(t.lines, im.bindLines(s, d.resource)...); d.standard() && len(e.lines) == 0 {
		return nil
	}
	if d.declaredBy != "" {
		e.comments = append(e.comments, "Not in the export of "+s.name+": "+d.declaredBy+" would declare it")
	}
	for _, p := range d.policies {
		e.comments = append(e.comments, fmt.Sprintf("Under %s %q", p.kind, p.name))
	}
	return e
}

// translation gathers the options of one declaration.
type translation struct {
	*importer
	site *site
	*declaration
	unused  object            // the arguments that nothing has translated yet
	implied map[string]string // the arguments that the entry's options amount to
	lines   []line
}

func (t *translation) set(key, value string) {
	t.lines = append(t.lines, line{text: key + " = " + value, optional: true})
}

func (t *translation) note(key, reason string) {
	t.notes.add(t.site, fmt.Sprintf("%q of %s", key, t.resource), reason)
}

// reaches reports whether an option's exchange is in the topology.
func (t *translation) reaches(key, exchange string) bool {
	found := t.site.has(resource{exchangeKind, t.vhost, exchange})
	if !found {
		t.note(key, missingExchange)
	}
	return found
}

func (t *translation) exchangeOptions() {
	alternate := cmp.Or(asText(t.unused.take("alternate-exchange")), t.policy.text("alternate-exchange"))
	if t.standard() {
		if alternate != "" {
			t.note("alternate-exchange", "Left out, as a standard exchange takes no options")
		}
		return
	}
	t.lines = append(t.lines, setting("type", quote(t.routing())))
	if t.flavour == delayedType {
		t.unused.take("x-delayed-type")
		t.set("delayed", "true")
		t.implied["x-delayed-type"] = t.routing()
	}
	for _, name := range []string{"hash-header", "hash-property"} {
		if value := asText(t.arguments[name]); value != "" && t.routing() == match.HashType {
			t.set(strings.ReplaceAll(name, "-", "_"), quote(value))
			t.implied[name] = value
		}
	}
	if t.routing() == match.HashType {
		t.notes.add(t.site, t.String(), "Ferry's hash is not RabbitMQ's, so a key may go to another queue than before; drain the queues before you move")
	}
	if t.internal {
		t.set("internal", "true")
	}
	// A policy that matches everything also names the alternate as its own, to no effect.
	if alternate != "" && alternate != t.name && t.reaches("alternate-exchange", alternate) {
		t.set("alternate", quote(alternate))
		t.implied["alternate-exchange"] = alternate
	}
}

func (im *importer) noteDefaultTypes(s *site) {
	for vhost := range s.queueTypes {
		if byDefault := s.queueType(vhost); byDefault != classic {
			im.notes.add(s, fmt.Sprintf("default_queue_type %q of vhost %q", byDefault, vhost),
				`Written into the exported queues; one that a client declares later without "x-queue-type" is classic, and loses transient messages at a restart`)
		}
	}
}

// noteEmptyVhosts lists the vhosts that nothing in the topology creates.
func (im *importer) noteEmptyVhosts(groups map[resource][]*entry) {
	used := map[*site][]string{}
	use := func(s *site, vhost string) {
		if !slices.Contains(used[s], vhost) {
			used[s] = append(used[s], vhost)
		}
	}
	for what, entries := range groups {
		for _, e := range entries {
			for _, s := range e.sites {
				use(s, what.vhost)
			}
		}
	}
	for _, l := range im.links {
		use(l.from, l.vhost)
		use(l.to, l.vhost)
	}
	for _, r := range im.rules {
		use(r.from.site, r.from.vhost)
		use(r.to.site, r.to.vhost)
	}
	for _, s := range im.sites {
		for vhost := range s.queueTypes {
			if vhost != defaultVhost && !slices.Contains(used[s], vhost) {
				im.notes.add(s, fmt.Sprintf("vhost %q", vhost), "Left out, as a vhost exists only where an entry names it; declare a queue or an exchange in it")
			}
		}
	}
}
