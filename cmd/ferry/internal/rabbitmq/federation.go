package rabbitmq

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/topology/match"
)

// link is one federation link: a downstream site draws an exchange or a queue from an upstream one.
type link struct {
	federationSettings
	from, to *site
	upstream string
}

// federationSettings are what links must share to become one [[federation]].
type federationSettings struct {
	resource
	maxHops, maxAgeMilliseconds int64
}

// upstream is an upstream's settings, with those of its place in a set laid over them.
type upstream struct {
	resource
	settings object
}

// followUpstreams applies the policies to every declaration, and follows those that federate it.
func (im *importer) followUpstreams() {
	for _, s := range im.sites {
		for _, p := range s.policies {
			for _, name := range match.StandardExchanges() {
				s.lookUp(resource{exchangeKind, p.vhost, name})
			}
		}
	}
	used := map[*site]map[resource]bool{}
	// A link declares its upstream end, which that site's policies may federate in turn.
	for progress := true; progress; {
		progress = false
		for _, s := range im.sites {
			if used[s] == nil {
				used[s] = map[resource]bool{}
			}
			for _, what := range sortedResources(s.declared) {
				if d := s.declared[what]; d.policy == nil {
					progress = true
					im.applyPolicies(s, d)
					for _, u := range im.upstreamsOf(s, d, used[s]) {
						if d.kind == exchangeKind && match.ChoosesOne(d.routing()) {
							im.notes.add(s, "the federation of "+d.String(), "Left out, as this type routes only within a site; federate a fanout exchange, and bind this one to it")
							continue
						}
						im.follow(s, d, u)
					}
				}
			}
		}
	}
	for _, s := range im.sites {
		for _, p := range s.parameters {
			if p.kind != shovelKind && !used[s][p.resource] {
				im.notes.add(s, p.String(), "Left out, as no policy applies it to an exchange or a queue in the export")
			}
		}
	}
}

func (im *importer) upstreamsOf(s *site, d *declaration, used map[resource]bool) (upstreams []upstream) {
	find := func(kind, name string) any {
		what := resource{kind, d.vhost, name}
		used[what] = true
		if p := s.parameter(what); p != nil {
			return p.value
		}
		im.notes.add(s, what.String(), "A policy or a set names it, but the export does not define it")
		return nil
	}
	var members []any
	switch one, set := d.policy.text("federation-upstream"), d.policy.text("federation-upstream-set"); {
	case d.arguments["x-internal-purpose"] != nil:
	case one != "":
		members = []any{map[string]any{"upstream": one}}
	case set == "all":
		for _, p := range s.parameters {
			if p.kind == upstreamKind && p.vhost == d.vhost {
				members = append(members, map[string]any{"upstream": p.name})
			}
		}
	case set != "":
		members = asList(find(upstreamSetKind, set))
	}
	for _, raw := range members {
		member, _ := asObject(raw)
		name := cmp.Or(member.text("upstream"), asText(raw))
		if value := find(upstreamKind, name); value != nil {
			settings, _ := asObject(value)
			u := upstream{resource{upstreamKind, d.vhost, name}, maps.Clone(settings)}
			maps.Copy(u.settings, member)
			delete(u.settings, "upstream")
			upstreams = append(upstreams, u)
		}
	}
	return upstreams
}

func (im *importer) follow(s *site, d *declaration, u upstream) {
	source, ok := im.locate(s, u.String(), u.settings.take("uri"), d.vhost)
	if !ok {
		return
	}
	far := resource{d.kind, source.uri.vhost, cmp.Or(u.settings.text(d.kind), d.name)}
	l := link{federationSettings: im.readTerms(s, d, u), from: source.site, to: s, upstream: u.name}
	subject := fmt.Sprintf("the federation of %s from upstream %q", d.resource, u.name)
	if source.site == nil {
		subject += " (" + source.uri.endpoint.String() + ")"
	}
	d.needed = d.needed || source.site != nil
	switch {
	case d.isInternalPlumbing():
		return
	case !s.has(d.resource):
		im.notes.add(s, subject, "Left out, as the topology does not declare what it federates")
		return
	case d.flavour == stream:
		im.notes.add(s, subject, "Left out, as a stream cannot be federated; federate the exchange that feeds it")
		return
	case source.site == s && far == d.resource:
		im.notes.add(s, subject, "Left out, as the upstream is this very site; if it is another, give --host SITE=HOST")
		return
	case d.kind == queueKind && (source.site == nil || far != d.resource):
		im.notes.add(s, subject, "Left out, as a shared queue has one name and vhost, at sites of the network; give --host SITE=HOST, or write a shovel")
		return
	}
	if source.site != nil && source.site.lookUp(far) == nil {
		implied := *d
		implied.resource, implied.declaredBy, implied.policy, implied.policies = far, "the federation link from "+s.name, nil, nil
		source.site.declared[far] = &implied
	}
	if source.site != nil {
		source.site.lookUp(far).needed = true
	}
	if source.site != nil && source.site.has(far) && d.kind == exchangeKind {
		im.hops = append(im.hops, hop{place{source.site, far}, place{s, d.resource}, l.maxHops, far != d.resource, subject})
	}
	switch {
	case source.site != nil && !source.site.has(far):
		im.notes.add(s, subject, "Left out, as the topology does not declare its upstream end")
	case source.site != nil && far == d.resource:
		im.links = append(im.links, l)
	default:
		im.asShovel(l, subject, source, far)
	}
}

func (im *importer) readTerms(s *site, d *declaration, u upstream) federationSettings {
	number := func(key string, byDefault int64) int64 {
		value := u.settings.take(key)
		if n, ok := asInteger(value); ok && n > 0 {
			return n
		}
		if value != nil {
			im.notes.add(s, fmt.Sprintf("%q of %s", key, u), unreadable)
		}
		return byDefault
	}
	t := federationSettings{d.resource, number("max-hops", 1), number("message-ttl", 0)}
	for _, key := range u.settings.keys() {
		if key != exchangeKind && key != queueKind && !isEmpty(u.settings[key]) {
			im.noteSetting(s, u.String(), key)
		}
	}
	if d.kind == queueKind {
		return federationSettings{resource: d.resource} // neither setting applies to a queue in RabbitMQ
	}
	return t
}

// asShovel writes a shovel for an exchange link that no federation can express.
func (im *importer) asShovel(l link, subject string, source broker, far resource) {
	r := rule{name: l.name + "-from-" + l.upstream, subject: subject, owner: l.to, standsIn: true, maxAgeMilliseconds: l.maxAgeMilliseconds,
		from: end{resource: far, site: source.site}, to: end{resource: l.resource, site: l.to}}
	if source.site == nil {
		r.from.site, r.from.outside = l.to, &source.uri
		r.disabled = "Commented out, as its upstream is not among the sites; give --host SITE=HOST if it is one, or else use the shovel written for it"
	}
	im.rules = append(im.rules, r)
}

func (im *importer) federationEntries() []*entry {
	groups := map[federationSettings][]link{}
	for _, l := range im.links {
		groups[l.federationSettings] = append(groups[l.federationSettings], l)
	}
	var entries []*entry
	for _, t := range slices.SortedFunc(maps.Keys(groups), func(a, b federationSettings) int {
		return cmp.Or(a.compare(b.resource), cmp.Compare(a.maxHops, b.maxHops), cmp.Compare(a.maxAgeMilliseconds, b.maxAgeMilliseconds))
	}) {
		for _, links := range groupLinks(groups[t]) {
			entries = append(entries, im.federationEntry(t, links))
		}
	}
	return entries
}

// groupLinks splits links into groups in which every source leads to every other destination.
func groupLinks(links []link) [][]link {
	bySource, everyone := map[string][]link{}, []*site{}
	for _, l := range links {
		bySource[l.from.name], everyone = append(bySource[l.from.name], l), append(everyone, l.from, l.to)
	}
	var groups [][]link
	index, size := map[string]int{}, len(siteNames(everyone))
	fullMesh := len(bySource) == size
	for _, source := range slices.Sorted(maps.Keys(bySource)) {
		_, targets := endsOf(bySource[source])
		fullMesh = fullMesh && len(targets) == size-1
		key := strings.Join(targets, " ")
		if _, seen := index[key]; !seen {
			index[key], groups = len(groups), append(groups, nil)
		}
		groups[index[key]] = append(groups[index[key]], bySource[source]...)
	}
	if fullMesh {
		return [][]link{links}
	}
	return groups
}

func endsOf(links []link) (from, to []string) {
	var sources, targets []*site
	for _, l := range links {
		sources, targets = append(sources, l.from), append(targets, l.to)
	}
	return siteNames(sources), siteNames(targets)
}

func (im *importer) federationEntry(t federationSettings, links []link) *entry {
	e := &entry{section: "Federations. As in RabbitMQ, an exchange sends only what a binding downstream asks for.",
		header: "[[federation]]", subject: "the federation of " + t.String()}
	var upstreams []string
	for _, l := range links {
		e.sites, upstreams = append(e.sites, l.to), append(upstreams, fmt.Sprintf("%q", l.upstream))
	}
	slices.Sort(upstreams)
	e.comments = []string{"From upstream " + strings.Join(slices.Compact(upstreams), ", ")}
	from, to := endsOf(links)
	if t.maxAgeMilliseconds > 0 { // unnamed federations of an exchange share a lane, and so a backlog
		e.lines = append(e.lines, setting("name", quote(im.ruleName(t.name+"-to-"+to[0]))))
	}
	e.lines = slices.Concat(e.lines, []line{setting(t.kind, quote(t.name))}, vhostSetting(t.vhost))
	if slices.Equal(from, to) {
		e.lines = append(e.lines, setting("across", siteSet(from)))
	} else {
		e.lines = append(e.lines, setting("from", siteSet(from)), setting("to", siteSet(to)))
	}
	if t.kind == exchangeKind {
		e.lines = append(e.lines, line{text: fmt.Sprint("max_hops = ", t.maxHops), optional: true}, setting("demand", "true"))
	}
	e.lines = append(e.lines, backlogSetting(t.maxAgeMilliseconds)...)
	return e
}

func backlogSetting(maxAgeMilliseconds int64) []line {
	if maxAgeMilliseconds == 0 {
		return nil
	}
	return []line{{text: "backlog = { max_age = " + duration(maxAgeMilliseconds) + " }", optional: true}}
}
