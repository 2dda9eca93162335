package audit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/federation/internal/lanes"
)

// responses are the answers to an audit's three rounds, by site.
type responses struct {
	first, last map[string]originReport
	tallies     map[string][]laneTally
	absent      map[string]string
}

type laneEnds struct{ from, to, lane string }

// epochsFor returns what to tell each destination. An origin that has sent it nothing is left
// out, or the questions would grow with the square of the sites.
func (b *responses) epochsFor() func(site string) map[string]knownEpochs {
	all := map[string]map[string]knownEpochs{}
	for from, l := range b.first {
		for _, sent := range l.Sent {
			if all[sent.To] == nil {
				all[sent.To] = map[string]knownEpochs{}
			}
			if _, listed := all[sent.To][from]; !listed {
				all[sent.To][from] = knownEpochs{l.Epoch, map[string][]lanes.EpochCount{}}
			}
			all[sent.To][from].Lanes[sent.Lane] = sent.Latest
		}
	}
	return func(site string) map[string]knownEpochs { return all[site] }
}

func sentByLane(reports map[string]originReport) map[laneEnds]*Sent {
	all := map[laneEnds]*Sent{}
	for from, l := range reports {
		for i, sent := range l.Sent {
			all[laneEnds{from, sent.To, sent.Lane}] = &l.Sent[i]
		}
	}
	return all
}

func (b *responses) talliesByLane() map[laneEnds]*lanes.Tally {
	all := map[laneEnds]*lanes.Tally{}
	for to, tallies := range b.tallies {
		for i, t := range tallies {
			all[laneEnds{t.From, to, t.Lane}] = &tallies[i].Tally
		}
	}
	return all
}

// outrun lists the origins of which some destination has counted more than they had sent in the first round.
func (b *responses) outrun() []string {
	sent, origins := sentByLane(b.first), map[string]bool{}
	for ends, tally := range b.talliesByLane() {
		if _, asked := b.first[ends.from]; asked && Outruns(*tally, *cmp.Or(sent[ends], &Sent{})) {
			origins[ends.from] = true
		}
	}
	return slices.Collect(maps.Keys(origins))
}

// reconcile settles each lane, and sums the lanes up by origin and destination.
func (b *responses) reconcile() Audit {
	sent, later, tallies := sentByLane(b.first), sentByLane(b.last), b.talliesByLane()
	all := slices.AppendSeq(slices.Collect(maps.Keys(sent)), maps.Keys(tallies))
	slices.SortFunc(all, func(a, b laneEnds) int {
		return cmp.Or(cmp.Compare(a.from, b.from), cmp.Compare(a.to, b.to), cmp.Compare(a.lane, b.lane))
	})
	result := Audit{Balanced: true, Flows: []Flow{}, Sites: []Kept{}, NotAsked: []Absent{}}
	for _, ends := range slices.Compact(all) {
		e := Evidence{Sent: sent[ends], Received: tallies[ends], Later: later[ends]}
		first, originAsked := b.first[ends.from]
		_, destinationAsked := b.tallies[ends.to]
		last, askedAgain := b.last[ends.from]
		if originAsked && e.Sent == nil {
			e.Sent = &Sent{To: ends.to}
		}
		if destinationAsked && e.Received == nil && ends.to != ends.from {
			e.Received = &lanes.Tally{}
		}
		if askedAgain && e.Later == nil {
			e.Later = &Sent{}
		}
		if askedAgain && last.Epoch != first.Epoch {
			e.Later = nil // it may have been restored meanwhile
		}
		inOneSite := ends.to == ends.from || ends.to == lanes.Anywhere
		result.enter(ends, Settle(e), originAsked && (destinationAsked || inOneSite), e.Sent)
	}
	result.Flows = slices.DeleteFunc(result.Flows, func(f Flow) bool { return f.Account == Account{} })
	b.addSites(&result)
	result.Retired = b.retired(result.Flows)
	return result
}

// retired lists the ends of flows that nobody tried to ask, because the topology no longer has them.
func (b *responses) retired(flows []Flow) []string {
	sites := []string{}
	for _, flow := range flows {
		for _, site := range []string{flow.From, flow.To} {
			_, answered := b.first[site]
			if _, absent := b.absent[site]; !answered && !absent && site != lanes.Anywhere {
				sites = append(sites, site)
			}
		}
	}
	slices.Sort(sites)
	return slices.Compact(sites)
}

// enter expects lanes in order of origin and destination.
func (a *Audit) enter(ends laneEnds, settled Outcome, verified bool, sent *Sent) {
	if n := len(a.Flows); n == 0 || a.Flows[n-1].From != ends.from || a.Flows[n-1].To != ends.to {
		a.Flows = append(a.Flows, Flow{From: ends.from, To: ends.to, Verified: verified, HeldAt: []Holder{}, DroppedBy: []Drop{}, Notes: []string{}})
	}
	flow, account := &a.Flows[len(a.Flows)-1], settled.Account
	flow.add(account)
	a.Total.add(account)
	a.Balanced = a.Balanced && account.Lost == 0 && account.Unaccounted == 0
	if gone := account.Dropped + account.Skipped; gone > 0 {
		flow.DroppedBy = append(flow.DroppedBy, Drop{ends.lane, append([]string{}, cmp.Or(sent, &Sent{}).Rules...), gone})
	}
	for _, note := range settled.Notes {
		flow.Notes = append(flow.Notes, fmt.Sprintf("lane %q: %s", ends.lane, note))
	}
}

func (b *responses) addSites(a *Audit) {
	for i := range a.Flows {
		if flow := &a.Flows[i]; flow.Held > 0 {
			flow.HeldAt = append(flow.HeldAt, Holder{flow.From, flow.Held})
		}
	}
	for _, site := range slices.Sorted(maps.Keys(b.first)) {
		for _, copies := range b.first[site].Relayed {
			a.addCopies(site, copies)
		}
		if kept := b.first[site].Kept; kept != (Kept{}) {
			kept.Site = site
			a.Sites, a.Balanced = append(a.Sites, kept), a.Balanced && kept.Damaged == 0
		}
	}
	for _, site := range slices.Sorted(maps.Keys(b.absent)) {
		a.NotAsked = append(a.NotAsked, Absent{Site: site, Reason: b.absent[site]})
	}
}

// addCopies also shows what a relay holds of an origin that could not be asked.
func (a *Audit) addCopies(relay string, copies relayedFor) {
	fresh := Flow{From: copies.From, To: copies.To, HeldAt: []Holder{}, DroppedBy: []Drop{}, Notes: []string{}}
	at, found := slices.BinarySearchFunc(a.Flows, fresh, compareFlows)
	if copies.Messages == 0 || found && a.Flows[at].Verified && a.Flows[at].Held+a.Flows[at].Skipped == 0 {
		return
	}
	if !found {
		a.Flows = slices.Insert(a.Flows, at, fresh)
	}
	flow := &a.Flows[at]
	if n := len(flow.HeldAt); n == 0 || flow.HeldAt[n-1].Site != relay {
		flow.HeldAt = append(flow.HeldAt, Holder{Site: relay})
	}
	flow.HeldAt[len(flow.HeldAt)-1].Messages += copies.Messages
}
