package topology

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/topology/internal/field"
	"github.com/ferrymq/ferry/topology/internal/network"
)

// Change is one difference between two topologies.
type Change struct {
	Action string `json:"action"` // add, remove or change
	Kind   string `json:"kind"`   // network, site, link, exchange, queue, binding, federation, shovel, user or limit
	// Name is that of the thing, followed by "@vhost" outside the default vhost. For a rule it is
	// the lane's name, for a link one end, and for a binding "source -> target".
	Name string `json:"name"`
	// Sites are where it happens: for a rule its sources, and for a link the other ends.
	Sites  []string `json:"sites"`
	Detail string   `json:"detail"`
}

var (
	changeKinds   = []string{"network", "site", "link", "exchange", "queue", "binding", "federation", "shovel", "user", "limit"}
	changeJoiners = map[string]string{"link": "to", "exchange": "at", "queue": "at", "binding": "at", "federation": "from", "shovel": "from", "user": "at", "limit": "at"}
)

// String returns the change as one line.
func (c Change) String() string {
	text := fmt.Sprintf("%s %s %s", c.Action, c.Kind, c.Name)
	if joiner := changeJoiners[c.Kind]; joiner != "" && len(c.Sites) > 0 {
		text += " " + joiner + " " + formatSites(c.Sites)
	}
	if c.Detail != "" {
		text += ": " + c.Detail
	}
	return text
}

// Diff returns what replacing one topology with another changes. It compares meanings, so comments,
// layout and the spelling of site sets make no difference. A nil topology is an empty one.
func Diff(before, after *Topology) []Change {
	empty := &Topology{sites: &network.Sites{}, links: network.NoLinks()}
	before, after = cmp.Or(before, empty), cmp.Or(after, empty)
	d := differ{}
	if before.network != after.network && before.network != "" && after.network != "" {
		d[difference{"change", "network", after.network, "was " + quote(before.network)}] = []string{}
	}
	names := slices.Concat(before.sites.Names(before.sites.Everyone), after.sites.Names(after.sites.Everyone))
	slices.Sort(names)
	names = slices.Compact(names)
	earlier, later := before.facts(), after.facts()
	for _, site := range names {
		d.compareSite(site, before.factsAt(site, earlier), after.factsAt(site, later))
		d.compareUsers(site, before.Users(site), after.Users(site))
		d.compareSite(site, before.limitFacts(site), after.limitFacts(site))
	}
	d.compareLinks(before, after, names)
	for _, f := range after.flows {
		d.compareOrder(before.flowOf[f.subject], f, after.sites)
	}

	changes := []Change{}
	for _, each := range slices.SortedFunc(maps.Keys(d), difference.compare) {
		slices.Sort(d[each])
		changes = append(changes, Change{each.action, each.kind, each.name, slices.Compact(d[each]), each.detail})
	}
	return changes
}

type difference struct{ action, kind, name, detail string }

func (a difference) compare(b difference) int {
	return cmp.Or(slices.Index(changeKinds, a.kind)-slices.Index(changeKinds, b.kind),
		cmp.Compare(a.name, b.name), -cmp.Compare(a.action, b.action), cmp.Compare(a.detail, b.detail))
}

// differ collects the sites of each difference.
type differ map[difference][]string

// fact is something that a topology says of some sites.
type fact struct {
	subject
	at       siteSet
	settings settings
}

type subject struct{ kind, name string }

func (r resource) changeName() string {
	if r.broker != "" {
		return r.name + " on " + r.broker
	}
	if r.vhost == field.DefaultVhost {
		return r.name
	}
	return r.name + "@" + r.vhost
}

func (t *Topology) facts() (facts []fact) {
	for _, d := range t.declared() {
		if !d.standard() {
			facts = append(facts, fact{subject{d.kind(), d.changeName()}, d.at, d.settings()})
		}
		for _, b := range d.bindings {
			name := fmt.Sprintf("%s -> %s %s", b.source.name, d.kind(), d.changeName())
			facts = append(facts, fact{subject{"binding", name}, d.at, b.settings()})
		}
	}
	for _, f := range t.federations {
		ends := settings{{"of", f.subject.kind() + " " + f.subject.changeName()}, {"to", formatSites(t.sites.Names(f.to))}}
		facts = append(facts, fact{subject{f.kind, f.lane.Name}, f.from, append(ends, f.settings()...)})
	}
	for _, s := range t.shovels {
		ends := settings{{"of", s.source.kind() + " " + s.source.changeName()}, {"into", s.target.kind() + " " + s.target.changeName()}, {"at", formatSites(t.sites.Names(s.to))}}
		facts = append(facts, fact{subject{s.kind, s.lane.Name}, s.from, slices.Concat(ends, s.settings(), brokerSettings(s.fromBroker, "from"), brokerSettings(s.toBroker, "to"))})
	}
	return facts
}

func (t *Topology) factsAt(name string, facts []fact) map[subject][]settings {
	site, found := t.sites.Index(name)
	if !found {
		return nil
	}
	here := map[subject][]settings{{"site", name}: {t.siteSettings(site)}}
	for _, f := range facts {
		if f.at.Has(site) {
			here[f.subject] = append(here[f.subject], f.settings)
		}
	}
	return here
}

func (d differ) compareSite(site string, before, after map[subject][]settings) {
	for what, earlier := range before {
		d.compareAll(what, site, earlier, after[what])
	}
	for what, later := range after {
		if before[what] == nil {
			d.compareAll(what, site, nil, later)
		}
	}
}

// compareAll handles subjects that a site has several of, such as bindings between the same two names.
func (d differ) compareAll(what subject, site string, before, after []settings) {
	if slices.EqualFunc(before, after, slices.Equal) {
		return
	}
	gone, come := unmatched(before, after), unmatched(after, before)
	if len(gone) == 1 && len(come) == 1 {
		d.note(what, site, gone[0], come[0])
		return
	}
	for _, s := range gone {
		d.note(what, site, s, nil)
	}
	for _, s := range come {
		d.note(what, site, nil, s)
	}
}

func unmatched(these, those []settings) []settings {
	present := make(map[string]bool, len(those))
	for _, s := range those {
		present[s.String()] = true
	}
	return slices.DeleteFunc(slices.Clone(these), func(s settings) bool { return present[s.String()] })
}

func (d differ) note(what subject, site string, before, after settings) {
	key := difference{"change", what.kind, what.name, ""}
	switch {
	case before == nil:
		key.action, key.detail = "add", after.String()
	case after == nil:
		key.action, key.detail = "remove", before.String()
	default:
		var parts []string
		for i, now := range after {
			if was := before[i]; was != now {
				parts = append(parts, fmt.Sprintf("%s %s (was %s)", now.key, cmp.Or(now.value, "unset"), cmp.Or(was.value, "unset")))
			}
		}
		key.detail = strings.Join(parts, ", ")
	}
	d[key] = append(d[key], site)
}

// compareLinks names each changed link after the end with more changes, so that a hub's come as one.
func (d differ) compareLinks(before, after *Topology, sites []string) {
	eachChanged := func(visit func(a, b string, was, now Link)) {
		for _, a := range sites {
			for _, was := range before.Links(a) {
				if now, _ := after.Link(a, was.Peer); a < was.Peer && now != was {
					visit(a, was.Peer, was, now)
				}
			}
			for _, now := range after.Links(a) {
				if _, existed := before.Link(a, now.Peer); a < now.Peer && !existed {
					visit(a, now.Peer, Link{}, now)
				}
			}
		}
	}
	changed, spelled := map[string]int{}, map[Link]settings{{}: nil}
	eachChanged(func(a, b string, _, _ Link) { changed[a]++; changed[b]++ })
	spellLink := func(link Link) settings {
		if link.Peer = ""; link != (Link{}) && spelled[link] == nil {
			spelled[link] = linkSettings(link)
		}
		return spelled[link]
	}
	eachChanged(func(a, b string, was, now Link) {
		if changed[b] > changed[a] {
			a, b = b, a
		}
		d.note(subject{"link", a}, b, spellLink(was), spellLink(now))
	})
}

// compareOrder reports a federation that has moved above one with a destination in common,
// because the first in the file carries what both could.
func (d differ) compareOrder(before, after *flow, sites *network.Sites) {
	if before == nil {
		return
	}
	// Rules that share a lane are paired in the order of the file.
	places := map[string][]int{}
	for i, rule := range before.rules {
		places[rule.lane.Name] = append(places[rule.lane.Name], i)
	}
	rank := map[*federation]int{}
	var kept []*federation
	for _, rule := range after.rules {
		if left := places[rule.lane.Name]; len(left) > 0 {
			rank[rule], places[rule.lane.Name], kept = left[0], left[1:], append(kept, rule)
		}
	}
	for i, rule := range kept {
		overtaken := slices.IndexFunc(kept[i:], func(other *federation) bool {
			return rank[other] < rank[rule] && other.to.Overlaps(rule.to)
		})
		if overtaken >= 0 {
			key := difference{"change", rule.kind, rule.lane.Name, "now comes before " + kept[i+overtaken].lane.Name}
			d[key] = append(d[key], sites.Names(rule.from)...)
		}
	}
}
