package check

import (
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

// HearingTime is how long the network may run with no fault before every origin must have heard of a binding.
const HearingTime = time.Minute

// bindingCheck judges what one client's binding, or one MQTT session, was given.
type bindingCheck struct {
	*checker
	*journal.Binding
	first map[int]journal.Receipt // by message
}

// tenure is a stretch of time in which the site certainly had the binding.
type tenure struct{ from, to time.Duration }

// content is how a receipt names its message.
type content struct {
	key      string
	checksum uint32
}

func (c *checker) checkBindings() {
	if len(c.Bindings) == 0 {
		return
	}
	ids := map[content]int{}
	for _, v := range c.Values {
		ids[content{v.Publish.Key, crc32.ChecksumIEEE([]byte(v.Body))}] = -1 // judged as a retained value
	}
	for id, m := range c.Messages {
		ids[content{checksum: m.Checksum}], ids[content{m.Publish.Key, m.Checksum}] = id, id
	}
	for _, binding := range c.Bindings {
		b := bindingCheck{checker: c, Binding: binding, first: map[int]journal.Receipt{}}
		b.judgeReceipts(ids)
		for _, t := range b.tenures() {
			b.requireMessages(t)
		}
	}
}

func (b *bindingCheck) String() string {
	return fmt.Sprintf("%s, bound to %v with %q", b.Client, b.Exchange, b.Key)
}

// entrances returns the message's visits to the binding's exchange under one version.
func (b *bindingCheck) entrances(id, version int) (found []oracle.Entrance) {
	if f, err := b.forecaster.forecast(id, version); err == nil { // matchAll has reported any error
		for _, entrance := range f.Entrances {
			if entrance.Exchange == b.Exchange {
				found = append(found, entrance)
			}
		}
	}
	return found
}

// directWay returns the one way on which the message comes here, whichever version its origin held.
func (b *bindingCheck) directWay(id int) (way oracle.Entrance, lane string, ok bool) {
	for i, version := range b.forecaster.versionsOf(id) {
		all := b.entrances(id, version)
		if len(all) != 1 || !all[0].Direct || i > 0 && (!slices.Equal(all[0].Stops, way.Stops) || all[0].MayNeedDemand != way.MayNeedDemand) {
			return way, "", false
		}
		all[0].NeedsDemand = all[0].NeedsDemand && (i == 0 || way.NeedsDemand)
		way = all[0]
	}
	if len(way.Stops) > 0 {
		lane = way.Stops[0].Lane
	}
	return way, lane, oracle.Binds(b.Key, b.Messages[id].Publish.Key)
}

// flow is what keeps order on the way to a binding.
type flow struct {
	publisher int
	lane      string
}

func (b *bindingCheck) judgeReceipts(ids map[content]int) {
	latest, previous := map[flow]int{}, map[int]journal.Receipt{}
	for _, receipt := range b.Receipts {
		id, known := ids[content{receipt.Key, receipt.Checksum}]
		if !known {
			id, known = ids[content{checksum: receipt.Checksum}] // a shovel or a dead letter can change the key
		}
		if !known {
			b.corrupted.add(func() string { return fmt.Sprintf("a message that nobody sent reached %v", b) })
		}
		if !known || id < 0 {
			continue
		}
		m := &b.Messages[id]
		describe := func() string {
			return fmt.Sprintf("%s reached %v at %v", b.describe(id), b, receipt.At.Round(time.Millisecond))
		}
		before, repeated := previous[id]
		if previous[id] = receipt; !repeated {
			b.first[id] = receipt
			if m.Confirmed != journal.Never {
				b.verdict.Totals.Delivered++
			}
		}
		way, lane, direct := b.directWay(id)
		forgot := b.forgotBetween(b.Exchange.Site, m.Sent, receipt.At)
		switch key := (flow{m.Publisher, lane}); {
		case !b.mayTake(id, receipt):
			b.misdelivered.add(describe)
		case !direct:
		case repeated && (forgot || receipt.Redelivered && receipt.Connection != before.Connection):
			b.verdict.Totals.Redelivered++
		case repeated:
			b.duplicated.add(describe)
		case id >= latest[key]:
			latest[key] = id
		case b.replayedBetween(b.Exchange.Site, m.Sent, receipt.At) && !slices.ContainsFunc(b.tenures(), func(t tenure) bool { return t.from < m.Sent && receipt.At < t.to }):
			// It may have been parked while nothing was bound.
		case way.MayNeedDemand && b.sentLate(m, &b.Messages[latest[key]]):
		case m.Confirmed != journal.Never && !forgot && !b.forgotBetween(m.Publish.Site, m.Sent, receipt.At):
			b.reordered.add(func() string { return fmt.Sprintf("%s, after message %d", describe(), latest[key]) })
		}
	}
}

func (b *bindingCheck) mayTake(id int, receipt journal.Receipt) bool {
	comes := false
	for version := range b.Versions {
		comes = comes || len(b.entrances(id, version)) > 0
	}
	// A restore from a copy that had the binding brings it back.
	broughtBack := slices.ContainsFunc(b.Restores, func(r journal.Span) bool { return r.Site == b.Exchange.Site && r.From <= b.Gone && r.To <= receipt.At })
	return comes && oracle.Binds(b.Key, receipt.Key) && (b.Messages[id].Sent <= b.Gone || broughtBack)
}

// tenures end when the client asks to unbind, or the site loses data. The next begins when the client has bound again.
func (b *bindingCheck) tenures() (all []tenure) {
	for i, made := range b.Made {
		if len(all) > 0 && made < all[len(all)-1].to {
			continue
		}
		t := tenure{made, b.Leaving}
		for _, loss := range b.losses(b.Exchange.Site) {
			if loss.To >= b.Asked[i] {
				t.to = min(t.to, loss.From)
			}
		}
		if t.from < t.to {
			all = append(all, t)
		}
	}
	return all
}

// requireMessages finds the confirmed messages that must have come during a tenure: those sent once their origin
// had heard of the binding, and followed on their lane by one that came in time, or by the end of the run.
func (b *bindingCheck) requireMessages(t tenure) {
	heard, calm := b.hearings(t), b.calmAfter(t.from, HearingTime)
	overtaken := map[flow]time.Duration{}
	for id := len(b.Messages) - 1; id >= 0; id-- {
		m := &b.Messages[id]
		way, lane, direct := b.directWay(id)
		if !direct || m.Confirmed == journal.Never {
			continue
		}
		key := flow{m.Publisher, lane}
		if receipt, came := b.first[id]; came {
			if receipt.At < t.to {
				overtaken[key] = receipt.At
			}
			continue
		}
		since := t.from
		if proof, proved := heard[m.Publish.Site]; way.MayNeedDemand && proved {
			since = min(calm, proof)
		} else if way.MayNeedDemand {
			since = calm
		}
		by, due := overtaken[key]
		if !due {
			by = b.ending.At
			due = t.to == journal.Never && b.ending.Settled && !b.ending.FaultStands
		}
		if m.Sent > since && due {
			b.explainGap(id, way, by)
		}
	}
}

func (b *bindingCheck) explainGap(id int, way oracle.Entrance, by time.Duration) {
	m := &b.Messages[id]
	for _, stop := range way.Stops {
		if rule := b.dropRule(id, stop, by); rule != "" {
			b.drop(rule, nil, nil, false)
			return
		}
	}
	if b.forgotBetween(m.Publish.Site, m.Sent, by) || way.MayNeedDemand && b.missedCatchingUp(id) {
		b.verdict.Totals.Wiped++
		return
	}
	b.lost.add(func() string { return fmt.Sprintf("%s never reached %v", b.describe(id), b) })
}

// hearings returns, by origin, when a message came that nothing but this binding can have asked for.
func (b *bindingCheck) hearings(t tenure) map[string]time.Duration {
	heard := map[string]time.Duration{}
	if t.from != b.Made[0] {
		return heard // what the origin acts on may be the word of an earlier tenure, which is about to be taken back
	}
	for id, receipt := range b.first {
		rival := func(other *journal.Binding) bool {
			return other != b.Binding && other.Exchange == b.Exchange && oracle.Binds(other.Key, receipt.Key)
		}
		origin := b.Messages[id].Publish.Site
		if way, _, direct := b.directWay(id); direct && way.NeedsDemand && receipt.At < t.to && !slices.ContainsFunc(b.Bindings, rival) {
			if earlier, known := heard[origin]; !known || receipt.At < earlier {
				heard[origin] = max(receipt.At, t.from)
			}
		}
	}
	return heard
}

// calmAfter returns when the network has first run for a while with no fault.
func (h *history) calmAfter(from, length time.Duration) time.Duration {
	for _, upset := range h.Upsets { // in order of their starts
		if upset.From < from+length {
			from = max(from, upset.To)
		}
	}
	return from + length
}
