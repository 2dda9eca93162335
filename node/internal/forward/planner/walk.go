package planner

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/node/internal/forward/demand"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// walk follows one message through the whole logical graph: this site's real
// bindings, every federation, and the bindings that the topology declares
// elsewhere. It reaches each exchange of each site once, and sends to each site once.
type walk struct {
	*Planner
	tx      *store.Tx
	plan    *vhosts.Plan
	arrival *header.Arrival // nil unless the message came by a lane
	vhost   string

	seen    map[header.Stop]bool
	past    []header.Stop // entered by earlier copies
	entered []header.Stop // by this walk
	laneOf  map[string]string
	legs    []topology.Leg
	homes   []header.Stop
	unfed   []header.Stop
	bound   []string
}

// startWalk reuses the last walk's memory, so that a run of messages allocates nothing.
func (pl *Planner) startWalk(tx *store.Tx, plan *vhosts.Plan) *walk {
	w := &pl.walk
	if w.Planner == nil {
		w.Planner, w.seen, w.laneOf = pl, map[header.Stop]bool{}, map[string]string{}
	}
	clear(w.seen)
	clear(w.laneOf)
	w.tx, w.plan, w.arrival, w.vhost = tx, plan, header.ArrivalOf(plan), plan.Vhost()
	w.past, w.entered, w.legs, w.homes, w.unfed = w.past[:0], w.entered[:0], w.legs[:0], w.homes[:0], w.unfed[:0]
	return w
}

// recall notes where the copies of an arrival have gone, so that a client's binding cannot send it round again.
func (w *walk) recall() {
	hdr := &w.arrival.Header
	w.past = append(append(w.past, hdr.Past...), hdr.Entries...)
	if len(hdr.Entries) == 0 {
		origin, name := w.arrival.Origin, w.plan.Message.Exchange
		w.past = append(w.past, header.Stop{Site: origin, Name: name}, header.Stop{Site: w.here.Name, Name: name})
		if fanOut := w.here.View(origin).FanOuts[graph.Resource{Vhost: w.vhost, Name: name}]; fanOut != nil {
			for _, leg := range fanOut.Route(w.plan.Message.Key, w.plan) {
				for _, site := range leg.Sites {
					w.past = append(w.past, header.Stop{Site: site, Name: name})
				}
			}
		}
	}
	for _, each := range w.past {
		if !w.arrival.Resumed || each.Site != w.here.Name || !slices.Contains(w.plan.Exchanges, each.Name) {
			w.seen[each] = true
		}
	}
	if w.arrival.Resumed {
		w.keepToOriginsRules()
	}
}

// keepToOriginsRules stops a replay at the sites to which today's rules take the message from its origin.
// This site's own messages may go further, since they have made no hop yet and have another {site}.
func (w *walk) keepToOriginsRules() {
	plan := w.plan
	exchange := graph.Resource{Vhost: w.vhost, Name: plan.Message.Exchange}
	theirs, ours := w.here.View(w.arrival.Origin).FanOuts[exchange], w.here.View(w.here.Name).FanOuts[exchange]
	if theirs == nil || ours == nil {
		return
	}
	allowed, beyond := map[string]bool{}, map[string]bool{}
	if graph.MarkSites(allowed, theirs.Route(plan.Message.Key, plan), nil); !allowed[w.here.Name] {
		return // it came by other rules than these
	}
	graph.MarkSites(beyond, ours.Route(plan.Message.Key, plan), allowed)
	for site := range beyond {
		w.seen[header.Stop{Site: site, Name: exchange.Name}] = true
	}
}

func (w *walk) run() []topology.Leg {
	// The list grows if a federation leads back to another exchange of this site.
	for i := 0; i < len(w.plan.Exchanges); i++ {
		if here := (header.Stop{Site: w.here.Name, Name: w.plan.Exchanges[i]}); w.enter(here) {
			w.followFanOut(here, "")
		}
	}
	return w.legs
}

func (w *walk) enter(at header.Stop) bool {
	if w.seen[at] {
		return false
	}
	w.seen[at], w.entered = true, append(w.entered, at)
	return true
}

// followFanOut follows the federations from an exchange. The lane is that by which the message left this site.
func (w *walk) followFanOut(from header.Stop, lane string) {
	exchange := graph.Resource{Vhost: w.vhost, Name: from.Name}
	fanOut := w.here.View(from.Site).FanOuts[exchange]
	if fanOut == nil {
		return
	}
	start := len(w.entered)
	for _, leg := range fanOut.Route(w.plan.Message.Key, w.plan) {
		sites := leg.Sites
		if leg.OnDemand {
			sites = w.demand.Wanting(w.tx, make([]string, 0, demand.FewSites), sites, exchange, w.plan)
		}
		for _, site := range sites {
			at := header.Stop{Site: site, Name: from.Name}
			if site == w.here.Name {
				if w.enter(at) {
					w.plan.Enter(from.Name)
				}
			} else if w.enter(at) {
				w.addSite(site, cmp.Or(lane, leg.Lane))
			}
		}
	}
	for _, at := range w.entered[start:] {
		if at.Site != w.here.Name {
			w.followBindings(at)
		}
	}
}

func (w *walk) followBindings(from header.Stop) {
	v, exchange := w.here.View(from.Site), graph.Resource{Vhost: w.vhost, Name: from.Name}
	if !v.LeadsOn[exchange] {
		return
	}
	start := len(w.entered)
	v.Bindings[exchange].Find(w.plan, func(spec *routing.BindingSpec) bool {
		if spec.ToExchange {
			w.enter(header.Stop{Site: from.Site, Name: spec.Target})
		}
		return false
	})
	for _, at := range w.entered[start:] {
		w.followFanOut(at, w.laneOf[from.Site])
		w.followBindings(at)
	}
}

func (w *walk) addSite(site, lane string) {
	if w.laneOf[site] != "" {
		return
	}
	w.laneOf[site] = lane
	at := slices.IndexFunc(w.legs, func(leg topology.Leg) bool { return leg.Lane == lane })
	if at < 0 {
		at = len(w.legs)
		w.legs = slices.Grow(w.legs, 1)[:at+1]
		w.legs[at] = topology.Leg{Lane: lane, Sites: w.legs[at].Sites[:0]}
	}
	w.legs[at].Sites = append(w.legs[at].Sites, site)
}

// implied reports whether every destination can tell where to enter without being told.
func (w *walk) implied() bool {
	return len(w.past) == 0 && !slices.ContainsFunc(w.entered, func(at header.Stop) bool { return at.Name != w.plan.Message.Exchange })
}

// chooseHomes picks, for each shared queue that the message could enter at several sites, the one where it does.
func (w *walk) chooseHomes() {
	hdr := header.Of(w.plan)
	if !isFresh(w.plan) {
		w.homes = append(w.homes, hdr.Homes...)
	}
	for i := range w.here.Graph.Config.SharedQueues {
		shared := &w.here.Graph.Config.SharedQueues[i]
		if shared.Vhost != w.vhost || hdr != nil && w.merger.arbiterOf(hdr, shared) != "" {
			continue
		}
		home := w.home(shared)
		for _, at := range w.entered {
			if home != "" && at.Site != home && graph.TakesPart(shared, at.Site) {
				w.unfed = append(w.unfed, header.Stop{Site: at.Site, Name: shared.Name})
			}
		}
	}
}

// home is the site that an earlier copy chose for the queue, or else the nearest that is known to be bound, or "".
func (w *walk) home(shared *topology.SharedQueue) string {
	for _, earlier := range w.homes {
		if earlier.Name == shared.Name && graph.TakesPart(shared, earlier.Site) {
			return earlier.Site
		}
	}
	w.bound = w.bound[:0]
	if graph.TakesPart(shared, w.here.Name) && slices.ContainsFunc(w.plan.Queues, func(q *vhosts.Queue) bool { return q.Name() == shared.Name }) {
		w.bound = append(w.bound, w.here.Name)
	}
	for _, at := range w.entered {
		if at.Site != w.here.Name && graph.TakesPart(shared, at.Site) && w.demand.Feeds(w.tx, at.Site, graph.Resource{Vhost: w.vhost, Name: at.Name}, shared.Name, w.plan) {
			w.bound = append(w.bound, at.Site)
		}
	}
	home, _ := w.here.Nearest(w.tx, w.bound)
	if home != "" {
		w.homes = append(w.homes, header.Stop{Site: home, Name: shared.Name})
	}
	return home
}
