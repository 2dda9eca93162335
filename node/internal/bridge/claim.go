package bridge

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/node/internal/routing"
)

// claim is one making of a shared subscription. Sites merge their copies of it
// in any order, and each works out from the claims to a name which one holds.
type claim struct {
	id    string // random, so a name that is removed and made again has a new claim
	vhost string
	spec  routing.SubscriptionSpec
	made  retained.Revision
	// serial is what stays of a durable one once it is removed and forgotten. One that has no number is a series to itself.
	serial serial

	presence  presence
	removedBy string   // a site, once it has been removed
	known     presence // as that site saw it

	// These are this site's own, on its age clock.
	endedAt    time.Duration // when it was found to be dead
	lostAt     time.Duration // when it was found to clash with a better one
	gatheredAt time.Duration // since when, dead, it has been found with all of its sites in reach; not stored
}

// presence counts, for each site, how often it has gained its first member or lost its last. So odd means that it has some.
type presence map[string]uint64

func (p presence) at(site string) bool { return p[site]%2 == 1 }

func (p presence) merge(other presence) {
	for site, count := range other {
		p[site] = max(p[site], count)
	}
}

func (p presence) table() (t props.Table) {
	for _, site := range slices.Sorted(maps.Keys(p)) {
		t = append(t, props.Field{Name: site, Value: int64(p[site])})
	}
	return t
}

func readPresence(t props.Table) presence {
	p := presence{}
	for _, each := range t {
		if count, _ := each.Value.(int64); count > 0 {
			p[each.Name] = uint64(count)
		}
	}
	return p
}

// subject is what the signals about a claim are filed under.
func (c *claim) subject() resource  { return resource{c.vhost, routing.SubscriptionQueue(c.id)} }
func (c *claim) exchange() resource { return resource{c.vhost, c.spec.Exchange} }
func (c *claim) removed() bool      { return c.removedBy != "" }

// alive reports whether it still asks for messages. One that is not durable needs a member at one of the sites.
func (c *claim) alive(sites []string) bool {
	return !c.removed() && (c.spec.Durable || slices.ContainsFunc(sites, c.presence.at))
}

// contested reports whether a removed claim had members that its remover did not see leave.
func (c *claim) contested() bool {
	for site, count := range c.presence {
		if c.presence.at(site) || count != c.known[site] {
			return true
		}
	}
	return false
}

// compare puts the claim that wins first: the durable one, and then the earlier.
func (c *claim) compare(other *claim) int {
	if c.spec.Durable != other.spec.Durable {
		if c.spec.Durable {
			return -1
		}
		return 1
	}
	return cmp.Or(c.made.Compare(other.made), cmp.Compare(c.id, other.id))
}

func (c *claim) merge(other *claim) {
	c.presence.merge(other.presence)
	c.known.merge(other.known)
	c.removedBy = max(c.removedBy, other.removedBy)
}

func (c *claim) table() props.Table {
	t := props.Table{
		{Name: "spec", Value: c.spec.Table()}, {Name: "made", Value: int64(c.made.Number)}, {Name: "site", Value: c.made.Site},
		{Name: "presence", Value: c.presence.table()},
	}
	if c.serial.number > 0 {
		t = t.Set("series", c.serial.series).Set("number", int64(c.serial.number))
	}
	if c.removed() {
		t = t.Set("removed-by", c.removedBy).Set("known", c.known.table())
	}
	return t
}

func readClaim(subject resource, t props.Table) (c *claim, ok bool) {
	id, ok := routing.SubscriptionOf(subject.name)
	c = &claim{
		id: id, vhost: subject.vhost, spec: routing.ReadSubscription(field[props.Table](t, "spec")),
		made:     retained.Revision{Number: uint64(max(field[int64](t, "made"), 0)), Site: field[string](t, "site")},
		presence: readPresence(field[props.Table](t, "presence")), removedBy: field[string](t, "removed-by"), known: readPresence(field[props.Table](t, "known")),
	}
	c.serial = serial{field[string](t, "series"), uint64(max(field[int64](t, "number"), 0))}
	if c.serial.number == 0 || len(c.serial.series) > maxSeriesName {
		c.serial = serial{series: id}
	}
	return c, ok && id != "" && c.spec.Name != ""
}
