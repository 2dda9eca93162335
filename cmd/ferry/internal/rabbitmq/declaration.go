package rabbitmq

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

const delayedType = "x-delayed-message"

// declaration is an exchange or a queue at one site.
type declaration struct {
	resource
	flavour             string // an exchange's type, or classic, quorum or stream
	arguments           object
	temporary, internal bool
	declaredBy          string // what would declare it, if the export does not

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

// omission says why the topology cannot declare it, or returns "".
func (d *declaration) omission() string {
	isZero := func(key string) bool {
		limit, ok := asInteger(d.arguments[key])
		return ok && limit == 0
	}
	switch {
	case d.standard():
		return ""
	case strings.HasPrefix(d.name, "amq.") || strings.HasPrefix(d.name, "federation: ") || d.arguments["x-internal-purpose"] != nil:
		return "Left out, as RabbitMQ made it, or its name, for itself"
	case d.temporary || d.arguments["x-expires"] != nil:
		return "Left to its clients to declare, as it is transient, exclusive, auto-delete or expiring, and what the topology declares is permanent"
	case isZero("x-message-ttl") || isZero("x-max-length") || isZero("x-max-length-bytes"):
		return "Left to its clients to declare, as the topology takes no limit of zero"
	case d.kind == exchangeKind && standardExchanges["amq."+d.routing()] != d.routing(), d.kind == exchangeKind && d.routing() == "":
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
		im.notes.add(s, d.String(), why)
		return nil
	}
	t := &translation{importer: im, site: s, declaration: d, unused: maps.Clone(d.arguments)}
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
		im.noteSetting(s, d.String(), key)
	}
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
	unused object // the arguments that nothing has translated yet
	lines  []line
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
	}
	if t.internal {
		t.set("internal", "true")
	}
	// A policy that matches everything also names the alternate as its own, to no effect.
	if alternate != "" && alternate != t.name && t.reaches("alternate-exchange", alternate) {
		t.set("alternate", quote(alternate))
	}
}

// noteEmptyVhosts lists the vhosts that nothing in the topology brings into being.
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
