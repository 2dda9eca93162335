package forward

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/forward/demand"
	"github.com/ferrymq/ferry/node/internal/forward/fedqueue"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/local"
	"github.com/ferrymq/ferry/node/internal/forward/signal"
	"github.com/ferrymq/ferry/node/internal/forward/subscription"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
)

// hear acts on a signal. It ignores kinds that it does not know.
func (f *Forwarder) hear(tx *store.Tx, from string, msg *message.Message) {
	names := message.Names([]byte(msg.Key))
	content, _, err := props.ReadTable(msg.Body)
	if err != nil || len(names) != 3 {
		f.here.Logger.Warn("ignoring a signal that cannot be read", "from", from)
		return
	}
	subject := graph.Resource{Vhost: names[1], Name: names[2]}
	if local.SizeOf(msg) > signal.MaxBytes || !f.guard.AdmitsSignal(tx, from, names[0], subject, content) {
		f.guard.NoteRefusal(tx, from, federation.SignalLane).Signals++
		return
	}
	f.partners.HeardFrom(tx, from, string(msg.Path))
	switch names[0] {
	case signal.KindCompare:
		f.partners.Answer(tx, from, content)
	case signal.KindDigest:
		f.partners.Compare(tx, from, content)
	case signal.KindRepeat:
		sharedState{f}.Repeat(tx, from, false)
	case signal.KindRestore, signal.KindHello, signal.KindAgain:
		wantsOwn := signal.Field[bool](content, "own") || names[0] != signal.KindRestore
		sharedState{f}.Repeat(tx, from, true)
		if f.retained.Resync(tx, from, wantsOwn); wantsOwn {
			f.retained.TellEvicted(tx, from)
		}
	case signal.KindReset:
		sharedState{f}.Forget(tx, from, signal.Field[[]byte](content, "bound"))
	case signal.KindEvicted:
		f.retained.HearEvicted(tx, from, subject, content)
	case signal.KindSubscription:
		f.subscriptions.HearRecord(tx, from, subject, content)
	case signal.KindLeaks:
		f.leaks.Hear(tx, from, signal.Field[[]byte](content, "leaks"))
	case signal.KindTally:
		subscription.HearTally(tx, from, subject, content)
	case signal.KindBindings:
		f.learnDemand(tx, from, subject, content)
	case signal.KindGrant:
		f.setGrant(tx, from, subject, fedqueue.ReadGrant(content))
	case signal.KindEcho:
		if p := f.poolOf(subject); p != nil {
			p.HearEcho(tx, from, fedqueue.ReadGrant(content).Echo)
		}
	}
	f.here.Wake()
}

func (f *Forwarder) learnDemand(tx *store.Tx, site string, exchange graph.Resource, content props.Table) {
	if f.demand.Learn(tx, site, exchange, content) {
		f.journal.ReplayBindings(tx, site, exchange)
		f.here.Rerouted(tx)
	}
}

// setGrant takes a grant whose subject is a shared queue or a subscription record.
func (f *Forwarder) setGrant(tx *store.Tx, site string, subject graph.Resource, grant fedqueue.Grant) {
	fedqueue.SaveGrant(tx, site, subject, grant.Count)
	if p := f.poolOf(subject); p != nil {
		p.SetGrant(tx, site, grant)
	}
}

func (f *Forwarder) poolOf(subject graph.Resource) *fedqueue.Pool {
	return cmp.Or(f.subscriptions.WakePool(subject), f.queues.Find(subject))
}

// partnerSites lists the sites that depend on this one's signals, and those on whose it depends.
func (f *Forwarder) partnerSites() []string {
	sites := slices.Concat(f.subscriptions.Sites(), f.demand.Origins())
	for _, p := range f.queues.Pools {
		sites = append(sites, p.Sites...)
	}
	// Either end of a federation may hold subscriptions and retained values that the other has lost.
	for _, fanOut := range f.here.Graph.Config.FanOuts {
		for _, leg := range fanOut.Legs() {
			sites = append(sites, leg.Sites...)
		}
	}
	slices.Sort(sites)
	return slices.Compact(sites)
}

// sharedState is the catchup.State that the parts make up together.
type sharedState struct{ *Forwarder }

func (s sharedState) ToldDigest(tx *store.Tx, site string) signal.Digest {
	sum := s.demand.ToldDigest(tx, site) + s.subscriptions.ToldDigest(tx, site)
	for _, p := range s.queues.Pools {
		sum += p.ToldDigest(site)
	}
	return sum
}

func (sharedState) HeldDigest(tx *store.Tx, site string) signal.Digest {
	return demand.HeldDigest(tx, site) + fedqueue.HeldDigest(tx, site) + subscription.HeldDigest(tx, site)
}

// Repeat runs in the transaction that takes the request, which will not come again after a crash.
func (s sharedState) Repeat(tx *store.Tx, site string, withRecords bool) {
	bound := s.demand.Repeat(tx, site)
	s.here.Signal(tx, []string{site}, signal.KindReset, graph.Resource{}, props.Table{{Name: "bound", Value: bound}})
	for _, p := range s.queues.Pools {
		p.Owe(site)
	}
	s.leaks.Repeat(tx, site)
	s.subscriptions.Repeat(tx, site, withRecords)
}

// Forget keeps the bindings that are about to be replaced, since a message would be dropped while they were missing.
func (s sharedState) Forget(tx *store.Tx, site string, bound []byte) {
	for subject := range fedqueue.Held(tx, site) {
		s.setGrant(tx, site, subject, fedqueue.Grant{})
	}
	subscription.ForgetTallies(tx, site)
	kept := map[graph.Resource]bool{}
	for names := message.Names(bound); len(names) >= 2; names = names[2:] {
		kept[graph.Resource{Vhost: names[0], Name: names[1]}] = true
	}
	for exchange := range demand.Held(tx, site) {
		if !kept[exchange] {
			s.learnDemand(tx, site, exchange, nil)
		}
	}
}
