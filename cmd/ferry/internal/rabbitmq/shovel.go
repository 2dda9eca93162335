package rabbitmq

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/topology/match"
)

// rule is a shovel that one site defines.
type rule struct {
	name, subject      string
	owner              *site
	from, to           end
	standsIn           bool // for a federation link
	maxAgeMilliseconds int64
	disabled           string // why it is commented out
}

type end struct {
	resource
	site    *site      // for an outside end, the site that dials
	outside *brokerURI // nil at a site
	key     *string
}

func (im *importer) readShovels(s *site) {
	for _, p := range s.parameters {
		if p.kind == shovelKind {
			settings, _ := asObject(p.value)
			im.readShovel(s, p.resource, maps.Clone(settings))
		}
	}
}

func (im *importer) readShovel(s *site, what resource, settings object) {
	r := rule{name: what.name, subject: what.String(), owner: s}
	for _, side := range []string{"src", "dest"} {
		if protocol := asText(settings.take(side + "-protocol")); !slices.Contains([]string{"", "amqp091", "local"}, protocol) {
			im.notes.add(s, r.subject, "Left out, as Ferry's shovels speak only AMQP 0-9-1")
			return
		}
	}
	var fromFound, toFound bool
	r.from, fromFound = im.readEnd(s, r.subject, settings, "src")
	r.to, toFound = im.readEnd(s, r.subject, settings, "dest")
	if !fromFound || !toFound {
		return
	}
	if reason := r.complete(); reason != "" {
		im.notes.add(s, r.subject, reason)
		return
	}
	for _, key := range []string{"src-delete-after", "delete-after"} {
		if value := settings.take(key); value != nil && value != "never" {
			r.disabled = "Commented out, as it deletes itself after one batch, and Ferry's shovels run for good"
		}
	}
	for _, e := range []end{r.from, r.to} {
		if d := e.site.declared[e.resource]; d != nil && e.outside == nil && e.kind == exchangeKind {
			d.needed = true
		}
	}
	im.implyQueue(r, r.from, settings, "src")
	im.implyQueue(r, r.to, settings, "dest")
	for _, key := range settings.keys() {
		if !isEmpty(settings[key]) && (key != "ack-mode" || settings[key] != "on-confirm") {
			im.noteSetting(s, r.subject, key)
		}
	}
	im.rules = append(im.rules, r)
}

func (im *importer) readEnd(s *site, subject string, settings object, side string) (end, bool) {
	// Unlike an upstream's, a shovel's URI without a vhost means "/", wherever the shovel is defined.
	found, ok := im.locate(s, subject, settings.take(side+"-uri"), defaultVhost)
	e := end{resource: resource{vhost: found.uri.vhost}, site: cmp.Or(found.site, s)}
	if found.site == nil {
		e.outside = &found.uri
	}
	if queue := asText(settings.take(side + "-queue")); queue != "" {
		e.kind, e.name = queueKind, queue
		return e, ok
	}
	if exchange := settings.take(side + "-exchange"); exchange != nil {
		e.kind, e.name = exchangeKind, asText(exchange)
	}
	if key := settings.take(side + "-exchange-key"); key != nil {
		e.key = new(asText(key))
	}
	return e, ok
}

// complete fills in what RabbitMQ assumes, and says why if the shovel has no translation.
func (r *rule) complete() (reason string) {
	if r.from.name == "" {
		return "Left out, as it names no source"
	}
	if r.from.kind == exchangeKind {
		r.from.key = cmp.Or(r.from.key, new(""))
		if r.to.kind == "" {
			r.to.kind, r.to.name = exchangeKind, r.from.name
		}
	}
	if r.to.kind == exchangeKind && r.to.name == "" && r.to.key != nil {
		r.to.kind, r.to.name, r.to.key = queueKind, *r.to.key, nil
	}
	if r.to.name == "" {
		return "Left out, as it sends each message to its original exchange or by its original key, and Ferry's shovels have one target"
	}
	for _, e := range []end{r.from, r.to} {
		if e.key != nil && holdsSiteMark(*e.key) {
			return siteMarkReason
		}
	}
	if d := r.from.site.lookUp(r.from.resource); r.from.outside == nil && d != nil && match.IgnoresKeys(d.routing()) {
		r.from.key = nil
	}
	return ""
}

// implyQueue declares a queue that the shovel would declare on connecting.
func (im *importer) implyQueue(r rule, e end, settings object, side string) {
	if e.outside != nil || e.kind != queueKind {
		return
	}
	arguments := im.table(r.owner, r.subject, settings, side+"-queue-args")
	delete(settings, side+"-queue-args")
	if predeclared, _ := asFlag(settings.take(side + "-predeclared")); predeclared || r.disabled != "" || e.site.declared[e.resource] != nil {
		return
	}
	e.site.declared[e.resource] = &declaration{resource: e.resource, flavour: e.site.queueType(e.vhost, arguments.take("x-queue-type")),
		arguments: arguments, declaredBy: fmt.Sprintf("shovel %q", r.name)}
}

// shovelEntries merges the shovels that differ only in the site of their source.
func (im *importer) shovelEntries() []*entry {
	type identity struct {
		name, from, to, disabled string
		maxAgeMilliseconds       int64
	}
	var groups [][]rule
	index := map[identity]int{}
	slices.SortStableFunc(im.rules, func(a, b rule) int { return cmp.Compare(a.name, b.name) })
	for _, r := range im.rules {
		im.noteRule(r)
		id := identity{r.name, im.spellEnd(r.from), im.spellEnd(r.to, r.to.site), r.disabled, r.maxAgeMilliseconds}
		if _, seen := index[id]; !seen {
			index[id], groups = len(groups), append(groups, nil)
		}
		groups[index[id]] = append(groups[index[id]], r)
	}
	var entries []*entry
	for _, group := range groups {
		r := group[0]
		e := &entry{section: "Shovels", header: "[[shovel]]", subject: r.subject, disabled: r.disabled != "", mustNotLoop: r.standsIn}
		var sources []*site
		for _, each := range group {
			e.sites, sources = append(e.sites, each.owner), append(sources, each.from.site)
		}
		name := im.ruleName(r.name)
		if r.standsIn {
			e.comments = append(e.comments, "Stands for "+r.subject)
		} else if name != r.name {
			e.comments = append(e.comments, "Was "+r.subject)
		}
		if r.disabled != "" {
			e.comments = append(e.comments, r.disabled)
		}
		e.lines = append([]line{setting("name", quote(name)), setting("from", im.spellEnd(r.from, sources...)), setting("to", im.spellEnd(r.to, r.to.site))},
			backlogSetting(r.maxAgeMilliseconds)...)
		entries = append(entries, e)
	}
	return entries
}

func (im *importer) noteRule(r rule) {
	if r.disabled != "" {
		im.notes.add(r.owner, r.subject, r.disabled)
		return
	}
	if r.standsIn {
		im.notes.add(r.owner, r.subject, "Written as a shovel, which copies every message, as a federation keeps an exchange's name and vhost")
	}
	for _, e := range []end{r.from, r.to} {
		if e.outside == nil {
			continue
		}
		subject := fmt.Sprintf("%s (%s)", r.subject, e.outside.endpoint)
		im.notes.add(r.owner, subject, "An end is taken to be an outside broker; if it is one of the sites, give --host SITE=HOST")
		if e.outside.hasPassword {
			im.notes.add(r.owner, im.secret(*e.outside)+", for "+subject, "The password is not copied; set this variable where the site runs")
		}
		if e.outside.hasQuery {
			im.notes.add(r.owner, subject, `The options after "?" in a URI are not copied; for TLS, give the end ca_file, cert_file and key_file`)
		}
	}
}

func (im *importer) spellEnd(e end, sites ...*site) string {
	fields := []string{"site = " + siteSet(siteNames(sites))}
	if e.outside != nil {
		fields = append(fields, "uri = "+quote(e.outside.String()))
		if e.outside.hasPassword {
			fields = append(fields, "password_env = "+quote(im.secret(*e.outside)))
		}
	} else if e.vhost != defaultVhost {
		fields = append(fields, "vhost = "+quote(e.vhost))
	}
	fields = append(fields, e.kind+" = "+quote(e.name))
	if e.key != nil {
		fields = append(fields, "key = "+quote(*e.key))
	}
	return inline(fields)
}

var notInVariable = regexp.MustCompile(`[^A-Z0-9]+`)

// secret names the environment variable for the password of one login at one broker.
func (im *importer) secret(uri brokerURI) string {
	login := uri.user + "@" + uri.endpoint.String()
	stem := notInVariable.ReplaceAllString(strings.ToUpper("AMQP_"+uri.host+"_"+uri.user+"_PASSWORD"), "_")
	name := stem
	for n := 2; im.secrets[name] != "" && im.secrets[name] != login; n++ {
		name = fmt.Sprint(stem, "_", n)
	}
	im.secrets[name] = login
	return name
}

// ruleName returns an unused name, like the wanted one, that the topology takes for a rule.
func (im *importer) ruleName(wanted string) string {
	const maxBytes = 240
	stem := strings.Map(func(r rune) rune {
		if r == ':' || r == '~' || !showable(r) {
			return '-'
		}
		return r
	}, wanted)
	stem = cmp.Or(strings.TrimSpace(strings.ToValidUTF8(stem[:min(len(stem), maxBytes)], "")), shovelKind)
	name := stem
	for n := 2; im.names[name]; n++ {
		name = fmt.Sprint(stem, "-", n)
	}
	im.names[name] = true
	return name
}
