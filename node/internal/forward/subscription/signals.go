package subscription

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/node/internal/forward/fedqueue"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/signal"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// MaxUnknown is how many subscriptions a site may grant or tally before this one has heard of them.
const MaxUnknown = 4096

// repeatRecords tells some sites all that this one knows of the chosen records.
func (reg *Registry) repeatRecords(tx *store.Tx, to []string, chosen func(*record) bool) {
	records := slices.DeleteFunc(slices.Collect(maps.Values(reg.records)), func(rec *record) bool { return !chosen(rec) })
	// Removals go first and then winners, so that the listener sets up nothing that it must take down again.
	slices.SortFunc(records, func(a, b *record) int { return cmp.Or(cmp.Compare(b.removedBy, a.removedBy), a.compare(b)) })
	for _, rec := range records {
		reg.here.Signal(tx, to, signal.KindSubscription, rec.subject(), rec.table())
		if s := reg.of(rec); s.current == rec && s.pool != nil {
			reg.repeatCredit(tx, s, to)
		}
	}
}

// repeatCredit tells some sites this one's grant and tally under a subscription.
func (reg *Registry) repeatCredit(tx *store.Tx, s *subscription, to []string) {
	for _, site := range to {
		s.pool.Owe(site)
	}
	if told := readTally(tx, "", s.current); told != (tally{}) {
		reg.here.Signal(tx, to, signal.KindTally, s.current.subject(), told.table())
	}
	reg.review(s)
}

// HearRecord merges another site's copy of a record into this one's.
func (reg *Registry) HearRecord(tx *store.Tx, from string, subject graph.Resource, content props.Table) {
	heard, ok := readRecord(subject, content)
	if !ok {
		reg.here.Logger.Warn("ignoring a subscription that cannot be read", "from", from)
		return
	}
	rec := reg.records[subject]
	// If the record shows something that this site did and does not remember, it was wiped since, and not every site may have heard.
	unknown := rec == nil
	ownNews := unknown && heard.made.Site == reg.here.Name
	if rec == nil {
		if !heard.removed() && reg.removals.has(tx, heard.serial) {
			heard.removedBy = reg.here.Name // it comes from a site that was away or restored
		}
		rec = &record{id: heard.id, vhost: heard.vhost, spec: heard.spec, made: heard.made, serial: heard.serial, presence: presence{}, known: presence{}}
		reg.addRecord(tx, rec)
		reg.early = append(reg.early, earlyList(subject))
	}
	ownNews = ownNews || heard.presence[reg.here.Name] > rec.presence[reg.here.Name] || heard.removedBy == reg.here.Name && !rec.removed()
	rec.merge(heard)
	switch {
	case ownNews:
		reg.announceRecord(tx, rec, reg.others(rec))
	case rec.removed() && !heard.removed() && rec.removedBy != reg.here.Name: // the remover may be gone
		reg.announceRecord(tx, rec, []string{from})
	default:
		reg.saveRecord(tx, rec)
	}
	s := reg.of(rec)
	// A member here may have made the subscription anew, but later than some of the journal's messages came.
	before := s.current
	if reg.reconcile(tx, s); s.current != nil && (s.current != before || unknown && !rec.removed()) {
		reg.journal.OweSubscription(tx, from, s.Resource)
	}
}

// eachSharedWith visits the subscriptions in force whose work may move between this site and another.
func (reg *Registry) eachSharedWith(site string, visit func(*subscription)) {
	for _, s := range reg.byName {
		if s.pool != nil {
			if _, shared := slices.BinarySearch(s.pool.To, site); shared {
				visit(s)
			}
		}
	}
}

// AdmitUnknown reports whether there is room to store a signal about one more subscription whose record has not come.
func (reg *Registry) AdmitUnknown(tx *store.Tx, site string, subject graph.Resource) bool {
	subjects := reg.unknown[site]
	if subjects == nil {
		subjects = map[graph.Resource]bool{}
		for _, held := range []iter.Seq[graph.Resource]{fedqueue.Held(tx, site), maps.Values(signal.Keys(tx, tallyPrefix, site))} {
			for stored := range held {
				if strings.HasPrefix(stored.Name, routing.SubscriptionQueue("")) {
					subjects[stored] = true
				}
			}
		}
		reg.unknown[site] = subjects
	}
	if len(subjects) >= MaxUnknown {
		maps.DeleteFunc(subjects, func(each graph.Resource, _ bool) bool { return reg.records[each] != nil })
	}
	if len(subjects) < MaxUnknown {
		subjects[subject] = true
	}
	return subjects[subject]
}

// Spec gives the subscription of the record that a signal's subject names, or nil if this site has not heard of it.
func (reg *Registry) Spec(subject graph.Resource) *routing.SubscriptionSpec {
	if rec := reg.records[subject]; rec != nil {
		return &rec.spec
	}
	return nil
}

// ReadSpec gives the subscription of the record in a signal, or nil if that cannot be read.
func ReadSpec(subject graph.Resource, content props.Table) *routing.SubscriptionSpec {
	if rec, ok := readRecord(subject, content); ok {
		return &rec.spec
	}
	return nil
}

// Sites lists the other sites that take part in any subscription, some of them more than once.
func (reg *Registry) Sites() (sites []string) {
	for _, each := range reg.scopes {
		sites = append(sites, each.others...)
	}
	return sites
}

// WakePool gives the pool of a record that is in force, or nil, and has the worker look at its subscription.
func (reg *Registry) WakePool(subject graph.Resource) *fedqueue.Pool {
	rec := reg.records[subject]
	if rec == nil || reg.of(rec).current != rec {
		return nil
	}
	reg.review(reg.of(rec))
	return reg.of(rec).pool
}

// Repeat tells a site this one's grants and tallies again, and if asked the records too.
func (reg *Registry) Repeat(tx *store.Tx, site string, withRecords bool) {
	to := []string{site}
	if withRecords {
		reg.repeatRecords(tx, to, func(rec *record) bool { return slices.Contains(reg.others(rec), site) })
	}
	reg.eachSharedWith(site, func(s *subscription) { reg.repeatCredit(tx, s, to) })
}

// ToldDigest covers the grants and tallies that a site should hold of this one's.
func (reg *Registry) ToldDigest(tx *store.Tx, site string) (sum signal.Digest) {
	reg.eachSharedWith(site, func(s *subscription) {
		sum += s.pool.ToldDigest(site)
		if told := readTally(tx, "", s.current); told != (tally{}) {
			sum += signal.DigestOf(signal.KindTally, s.current.subject(), props.AppendTable(nil, told.table()))
		}
	})
	return sum
}
