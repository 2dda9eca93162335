package subscription

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/signal"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/node/internal/routing"
)

// record is a subscription record: one creation of a shared subscription. Sites merge their copies of it
// in any order, and each works out from the records of a name and filter which one is in force.
type record struct {
	id    string // random, so a name that is removed and made again has a new record
	vhost string
	spec  routing.SubscriptionSpec
	made  retained.Revision
	// serial is what stays of a durable one once it is removed and forgotten. A record with no number uses its id as the series.
	serial serial

	presence  presence
	removedBy string   // a site, once it has been removed
	known     presence // as that site saw it

	// These are this site's own, on its age clock.
	endedAt    time.Duration // when it was found to be dead
	gatheredAt time.Duration // since when it has been dead with all of its sites in reach; not stored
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

// subject is what the signals about a record are stored under.
func (rec *record) subject() graph.Resource {
	return graph.Resource{Vhost: rec.vhost, Name: routing.SubscriptionQueue(rec.id)}
}

func (rec *record) exchange() graph.Resource {
	return graph.Resource{Vhost: rec.vhost, Name: rec.spec.Exchange}
}

func (rec *record) removed() bool { return rec.removedBy != "" }

// alive reports whether it still asks for messages. One that is not durable needs a member at one of the sites.
func (rec *record) alive(sites []string) bool {
	return !rec.removed() && (rec.spec.Durable || slices.ContainsFunc(sites, rec.presence.at))
}

// contested reports whether a removed record had members that its remover did not see leave.
func (rec *record) contested() bool {
	for site, count := range rec.presence {
		if rec.presence.at(site) || count != rec.known[site] {
			return true
		}
	}
	return false
}

// compare puts the record that wins first: the durable one, and then the earlier.
func (rec *record) compare(other *record) int {
	if rec.spec.Durable != other.spec.Durable {
		if rec.spec.Durable {
			return -1
		}
		return 1
	}
	return cmp.Or(rec.made.Compare(other.made), cmp.Compare(rec.id, other.id))
}

func (rec *record) merge(other *record) {
	rec.presence.merge(other.presence)
	rec.known.merge(other.known)
	rec.removedBy = max(rec.removedBy, other.removedBy)
}

func (rec *record) table() props.Table {
	t := props.Table{
		{Name: "spec", Value: rec.spec.Table()}, {Name: "made", Value: int64(rec.made.Number)}, {Name: "site", Value: rec.made.Site},
		{Name: "presence", Value: rec.presence.table()},
	}
	if rec.serial.number > 0 {
		t = t.Set("series", rec.serial.series).Set("number", int64(rec.serial.number))
	}
	if rec.removed() {
		t = t.Set("removed-by", rec.removedBy).Set("known", rec.known.table())
	}
	return t
}

func readRecord(subject graph.Resource, t props.Table) (rec *record, ok bool) {
	id, ok := routing.SubscriptionOf(subject.Name)
	rec = &record{
		id: id, vhost: subject.Vhost, spec: routing.ReadSubscription(signal.Field[props.Table](t, "spec")),
		made:     retained.Revision{Number: uint64(max(signal.Field[int64](t, "made"), 0)), Site: signal.Field[string](t, "site")},
		presence: readPresence(signal.Field[props.Table](t, "presence")), removedBy: signal.Field[string](t, "removed-by"), known: readPresence(signal.Field[props.Table](t, "known")),
	}
	rec.serial = serial{signal.Field[string](t, "series"), uint64(max(signal.Field[int64](t, "number"), 0))}
	if rec.serial.number == 0 || len(rec.serial.series) > maxSeriesName {
		rec.serial = serial{series: id}
	}
	return rec, ok && id != "" && rec.spec.Name != ""
}
