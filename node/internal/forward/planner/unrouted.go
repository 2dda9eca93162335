package planner

import (
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/forward/local"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// UnroutedRule says what the topology wants for a message that was published here and reached no queue and no site.
func (pl *Planner) UnroutedRule(plan *vhosts.Plan) vhosts.UnroutedRule {
	here := pl.here.View(pl.here.Name)
	if here.DropsUnrouted(plan) {
		return vhosts.DropUnrouted
	}
	rule := vhosts.Undeclared
	for _, name := range plan.Exchanges {
		exchange := graph.Resource{Vhost: plan.Vhost(), Name: name}
		if here.CarriesAway(exchange, plan) { // and yet no site got it
			return vhosts.NoDemand
		}
		if here.Types[exchange] != "" {
			rule = vhosts.ParkUnrouted
		}
	}
	return rule
}

// KeepUnrouted parks or counts a federated arrival that has reached no queue.
func (pl *Planner) KeepUnrouted(tx *store.Tx, a *header.Arrival) {
	plan, reason := &a.Plan, pl.DeadEnd(a)
	if reason == "" {
		pl.here.Parked.CountUnrouted()
		return
	}
	// A replay may come after the rules have been mended, when they no longer tell which sites have had it.
	if hdr := a.Header; len(hdr.Entries) == 0 {
		w := pl.startWalk(tx, plan)
		w.recall()
		for _, at := range w.past[len(hdr.Past):] {
			if !slices.Contains(hdr.Entries, at) {
				hdr.Entries = append(hdr.Entries, at)
			}
		}
		plan.Message.RoutingHeader = hdr.Append(nil)
	}
	label := local.LabelOf(a.Delivery, plan.Vhost(), reason)
	label.DeadEnd = true
	plan.Park(tx, label)
}

// DeadEnd gives a reason to park a federated arrival that has reached no queue here, or "". An exchange
// that binds only some keys is expected to miss others, but one with nothing bound has probably been forgotten.
func (pl *Planner) DeadEnd(a *header.Arrival) (reason string) {
	site := pl.here.Name
	plan, here := &a.Plan, pl.here.View(site)
	unbound := slices.IndexFunc(plan.Exchanges, func(name string) bool {
		exchange := graph.Resource{Vhost: plan.Vhost(), Name: name}
		return !plan.HasBindings(name) && here.Types[exchange] != "" && len(here.Shovels[exchange]) == 0
	})
	if unbound < 0 || here.DropsUnrouted(plan) {
		return ""
	}
	reason = fmt.Sprintf("nothing is bound to exchange %q at %s", plan.Exchanges[unbound], site)
	if predatesRules(a, pl.here.View(a.Origin), here) {
		return reason + ", and it was sent before the rules that now lead on from there"
	}
	for _, name := range plan.Exchanges {
		exchange := graph.Resource{Vhost: plan.Vhost(), Name: name}
		if name != plan.Message.Exchange && here.CarriesAway(exchange, plan) || needsNoBinding(pl.here.View(a.Origin).FanOuts[exchange], site, plan) {
			return ""
		}
		// It may have come into this exchange by a binding at a third site, which the routing header names before any other.
		first := slices.IndexFunc(a.Header.Entries, func(at header.Stop) bool { return at.Name == name })
		if first >= 0 && needsNoBinding(pl.here.View(a.Header.Entries[first].Site).FanOuts[exchange], site, plan) {
			return ""
		}
	}
	return reason
}

// needsNoBinding reports whether a fan-out takes the message on beyond a site, or sent it there for a demand that has since gone.
func needsNoBinding(fanOut *topology.FanOut, site string, plan *vhosts.Plan) bool {
	if fanOut == nil {
		return false
	}
	onDemand := func(leg topology.Leg) bool { return leg.OnDemand && slices.Contains(leg.Sites, site) }
	return fanOut.CarriesOn(site, plan.Message.Key, plan) || slices.ContainsFunc(fanOut.Route(plan.Message.Key, plan), onDemand)
}
