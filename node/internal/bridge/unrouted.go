package bridge

import (
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// UnroutedRule says what the topology wants for a message that was published here and reached no queue and no site.
func (o outlet) UnroutedRule(r *broker.Plan) broker.UnroutedRule {
	here := o.view(o.site)
	if here.dropsUnrouted(r) {
		return broker.DropUnrouted
	}
	rule := broker.Undeclared
	for _, name := range r.Exchanges {
		exchange := resource{r.Vhost(), name}
		if here.carriesAway(exchange, r) { // and yet no site got it
			return broker.NoDemand
		}
		if here.types[exchange] != "" {
			rule = broker.ParkUnrouted
		}
	}
	return rule
}

// dropsUnrouted reports whether the message has met an exchange with unrouted = "drop".
func (v *view) dropsUnrouted(r *broker.Plan) bool {
	return slices.ContainsFunc(r.Exchanges, func(name string) bool { return v.dropping[resource{r.Vhost(), name}] })
}

// carriesAway reports whether the filters of some federation from the exchange accept the message.
func (v *view) carriesAway(exchange resource, r *broker.Plan) bool {
	spread := v.spreads[exchange]
	return spread != nil && len(spread.Route(r.Message.Key, r)) > 0
}

// keepUnrouted parks or counts a federated arrival that has reached no queue.
func (b *Bridge) keepUnrouted(tx *store.Tx, parcel federation.Parcel) {
	r := b.arrival.routing
	reason := b.arrival.deadEnd(b.site, b.view)
	if reason == "" {
		b.parked.CountUnrouted()
		return
	}
	// A replay may come after the rules have been mended, when they no longer tell which sites have had it.
	if j := b.arrival.journey; len(j.entries) == 0 {
		w := b.startWalk(tx, r)
		w.recall(&j)
		for _, at := range w.past[len(j.past):] {
			if !slices.Contains(j.entries, at) {
				j.entries = append(j.entries, at)
			}
		}
		r.Message.Journey = j.append(nil)
	}
	label := labelOf(parcel, r.Vhost(), reason)
	label.DeadEnd = true
	r.Park(tx, label)
}

// deadEnd gives a reason to park a federated arrival that has reached no queue at a site, or "". An exchange
// that binds only some keys is expected to miss others, but one with nothing bound has probably been forgotten.
func (a *arrival) deadEnd(site string, viewOf func(site string) *view) (reason string) {
	r, here := a.routing, viewOf(site)
	unbound := slices.IndexFunc(r.Exchanges, func(name string) bool {
		exchange := resource{r.Vhost(), name}
		return !r.HasBindings(name) && here.types[exchange] != "" && len(here.shovels[exchange]) == 0
	})
	if unbound < 0 || here.dropsUnrouted(r) {
		return ""
	}
	reason = fmt.Sprintf("nothing is bound to exchange %q at %s", r.Exchanges[unbound], site)
	if a.predatesRules(viewOf(a.origin), here) {
		return reason + ", and it was sent before the rules that now lead on from there"
	}
	for _, name := range r.Exchanges {
		exchange := resource{r.Vhost(), name}
		if name != r.Message.Exchange && here.carriesAway(exchange, r) || needsNoBinding(viewOf(a.origin).spreads[exchange], site, r) {
			return ""
		}
		// It may have come into this exchange by a binding at a third site, which the journey names before any other.
		first := slices.IndexFunc(a.journey.entries, func(at stop) bool { return at.name == name })
		if first >= 0 && needsNoBinding(viewOf(a.journey.entries[first].site).spreads[exchange], site, r) {
			return ""
		}
	}
	return reason
}

// needsNoBinding reports whether a spread takes the message on beyond a site, or sent it there for a demand that has since gone.
func needsNoBinding(spread *topology.FanOut, site string, r *broker.Plan) bool {
	if spread == nil {
		return false
	}
	onDemand := func(leg topology.Leg) bool { return leg.OnDemand && slices.Contains(leg.Sites, site) }
	return spread.CarriesOn(site, r.Message.Key, r) || slices.ContainsFunc(spread.Route(r.Message.Key, r), onDemand)
}
