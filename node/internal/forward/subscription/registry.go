// Package subscription makes one shared subscription out of its queues at several sites. It owns the subscription records that
// sites exchange, decides which record of a subscription is in force, moves its messages to members elsewhere, and keeps each site's tally.
//
// The broker tells it of members, signals tell it of other sites, and the worker runs it. Records merge alike in any order,
// so sites agree without a leader. A message enters a subscription at one site only.
package subscription

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/forward/catchup"
	"github.com/ferrymq/ferry/node/internal/forward/fedqueue"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/local"
	"github.com/ferrymq/ferry/node/internal/forward/signal"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// A dead record is kept so that a site which was away learns how it ended. After that, see removals.go.
const (
	maxDeadRecords = 10_000 // of one vhost
	deadRecordLife = 90 * 24 * time.Hour
	// One that was not durable goes sooner if no site is away, or clients that come and go would pile them up.
	lapsedRecordLife = time.Minute
	deathsPerSweep   = 128

	recordPrefix = "bridge/claim/"
)

// Registry is the shared subscriptions that this site knows of.
type Registry struct {
	here     *local.Site
	partners *catchup.Partners
	journal  *catchup.Journal

	byName  map[graph.Resource]*subscription
	records map[graph.Resource]*record // by subject
	scopes  map[graph.Resource]*scope  // by exchange, for those that have records
	deaths  int                        // since the last sweep

	removals  removals
	outranked []*record // removed by Load, which the other sites are yet to hear
	// unknown are the subjects that each site has signalled about before their records came.
	unknown map[string]map[graph.Resource]bool

	changed  map[*subscription]struct{} // the worker looks at these in its next turn
	waiting  map[*subscription]struct{} // and at these once dueAt has come
	dueAt    time.Duration
	rerouted bool     // routes have changed, so it looks at every subscription
	evicted  []string // lists of messages to park
	early    []string // lists of parked messages whose record has since arrived
}

// scope is the sites that an exchange's federations join to this one, in either direction.
type scope struct {
	sites, others []string
	arbiter       *string // found when first needed
}

// New makes a registry, which is ready after Load and Adopt.
func New(here *local.Site, partners *catchup.Partners, journal *catchup.Journal) *Registry {
	return &Registry{here: here, partners: partners, journal: journal, unknown: map[string]map[graph.Resource]bool{}}
}

func (reg *Registry) named(name graph.Resource) *subscription {
	if reg.byName[name] == nil {
		reg.byName[name] = &subscription{Resource: name, reg: reg}
	}
	return reg.byName[name]
}

func (reg *Registry) of(rec *record) *subscription {
	return reg.named(graph.Resource{Vhost: rec.vhost, Name: rec.spec.ID()})
}

func (reg *Registry) scope(exchange graph.Resource) *scope {
	found := reg.scopes[exchange]
	if found == nil {
		found = &scope{sites: reg.here.Graph.Federated(reg.here.Name, exchange.Vhost, exchange.Name)}
		found.others = slices.DeleteFunc(slices.Clone(found.sites), func(site string) bool { return site == reg.here.Name })
		reg.scopes[exchange] = found
	}
	return found
}

func (reg *Registry) others(rec *record) []string { return reg.scope(rec.exchange()).others }

func sameSpec(a, b *routing.SubscriptionSpec) bool {
	return bytes.Equal(props.AppendTable(nil, a.Table()), props.AppendTable(nil, b.Table()))
}

// Load reads the records once, and finds their scopes under each topology.
func (reg *Registry) Load(tx *store.Tx) {
	reg.scopes = map[graph.Resource]*scope{}
	if reg.byName == nil {
		reg.byName, reg.records = map[graph.Resource]*subscription{}, map[graph.Resource]*record{}
		reg.changed, reg.waiting = map[*subscription]struct{}{}, map[*subscription]struct{}{}
		reg.evicted, reg.early = tx.Lists(evictedPrefix), tx.Lists(earlyPrefix)
		for key, subject := range signal.Keys(tx, recordPrefix, "") {
			stored := signal.Table(tx, key)
			if rec, ok := readRecord(subject, stored); ok {
				rec.endedAt = time.Duration(signal.Field[int64](stored, "ended-at"))
				// When a name had one filter, this record lost it to another. It must not come back now, with nobody to consume it.
				if signal.Field[int64](stored, "lost-at") != 0 && !rec.removed() {
					rec.removedBy, reg.outranked = reg.here.Name, append(reg.outranked, rec)
				}
				reg.records[subject], reg.of(rec).records = rec, append(reg.of(rec).records, rec)
			}
		}
		for _, s := range reg.byName {
			s.current = reg.winner(s)
		}
	}
	for _, rec := range reg.records {
		reg.scope(rec.exchange())
	}
}

// Adopt applies a topology, and tells the sites that it brings into a scope. At a start, before is nil.
func (reg *Registry) Adopt(tx *store.Tx, before *graph.Graph) {
	reg.here.Vhosts.SetSharing(tx, reg)
	for _, rec := range reg.outranked {
		reg.announceRecord(tx, rec, reg.others(rec))
	}
	reg.outranked = nil
	for _, s := range reg.byName {
		reg.reconcile(tx, s)
		s.pool, s.searches = nil, nil // its sites may have changed
		reg.follow(tx, s, s.current)
	}
	reg.forgetDeadRecords(tx)
	for exchange, now := range reg.scopes {
		if before == nil {
			break
		}
		earlier := before.Federated(reg.here.Name, exchange.Vhost, exchange.Name)
		if added := slices.DeleteFunc(slices.Clone(now.others), func(site string) bool { return slices.Contains(earlier, site) }); len(added) > 0 {
			reg.repeatRecords(tx, added, func(rec *record) bool { return rec.exchange() == exchange })
		}
	}
}

func (reg *Registry) addRecord(tx *store.Tx, rec *record) {
	s := reg.of(rec)
	reg.records[rec.subject()], s.records = rec, append(s.records, rec)
	if reg.scopes[rec.exchange()] == nil {
		for _, site := range reg.others(rec) {
			reg.partners.Meet(tx, site)
		}
	}
}

func (reg *Registry) saveRecord(tx *store.Tx, rec *record) {
	stored := rec.table().Set("ended-at", int64(rec.endedAt))
	tx.Put(signal.Key(recordPrefix, "", rec.subject()), props.AppendTable(nil, stored))
}

func (reg *Registry) announceRecord(tx *store.Tx, rec *record, to []string) {
	reg.saveRecord(tx, rec)
	reg.here.Signal(tx, to, signal.KindSubscription, rec.subject(), rec.table())
}

// noteEnds starts or stops the clock on each of a subscription's dead records.
func (reg *Registry) noteEnds(tx *store.Tx, s *subscription) {
	for _, rec := range s.records {
		if dead := !rec.alive(reg.scope(rec.exchange()).sites); dead != (rec.endedAt != 0) {
			if rec.endedAt = 0; dead {
				rec.endedAt = max(tx.Now(), 1)
				reg.deaths++
			}
			reg.saveRecord(tx, rec)
		}
	}
	if reg.deaths >= deathsPerSweep {
		reg.forgetDeadRecords(tx)
	}
}

func (reg *Registry) forgetDeadRecords(tx *store.Tx) {
	dead := slices.DeleteFunc(slices.Collect(maps.Values(reg.records)), func(rec *record) bool { return rec.endedAt == 0 })
	slices.SortFunc(dead, func(a, b *record) int { return cmp.Compare(b.endedAt, a.endedAt) })
	kept, gathered := map[string]int{}, map[graph.Resource]bool{}
	for exchange, each := range reg.scopes {
		gathered[exchange] = !slices.ContainsFunc(each.others, func(site string) bool {
			live, _ := reg.here.Lanes.Reach(tx, site)
			return !live
		})
	}
	var removed []serial
	for _, rec := range dead {
		if rec.spec.Durable || rec.removed() || reg.of(rec).current == rec || !gathered[rec.exchange()] {
			rec.gatheredAt = 0
		} else if rec.gatheredAt < rec.endedAt {
			rec.gatheredAt = max(tx.Now(), rec.endedAt)
		}
		lapsed := rec.gatheredAt != 0 && tx.Now()-rec.gatheredAt > lapsedRecordLife
		if !lapsed && kept[rec.vhost] < maxDeadRecords && tx.Now()-rec.endedAt <= deadRecordLife {
			kept[rec.vhost]++
			continue
		}
		// One that is not durable ends again by itself, once its members' sites deny having any.
		if rec.spec.Durable && (rec.serial.number > 0 || len(reg.others(rec)) > 0) {
			removed = append(removed, rec.serial)
		}
		s := reg.of(rec)
		delete(reg.records, rec.subject())
		for _, subjects := range reg.unknown {
			delete(subjects, rec.subject())
		}
		if s.records = slices.DeleteFunc(s.records, func(other *record) bool { return other == rec }); len(s.records) == 0 {
			delete(reg.byName, s.Resource)
		}
		for _, prefix := range []string{recordPrefix, tallyPrefix} {
			tx.Delete(signal.Key(prefix, "", rec.subject()))
		}
		for _, site := range reg.others(rec) {
			tx.Delete(signal.Key(tallyPrefix, site, rec.subject()))
		}
		fedqueue.DeleteGrants(tx, rec.subject(), reg.others(rec))
	}
	reg.removals.add(tx, removed)
	reg.deaths = 0
}
