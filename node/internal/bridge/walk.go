package bridge

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// walk follows one message through the whole logical graph: this site's real
// bindings, every federation, and the bindings that the topology declares
// elsewhere. It reaches each exchange of each site once, and sends to each site once.
type walk struct {
	*Bridge
	tx      *store.Tx
	routing *broker.Plan
	vhost   string

	seen    map[stop]bool
	past    []stop // entered by earlier copies
	entered []stop // by this walk
	laneOf  map[string]string
	legs    []topology.Leg
	homes   []stop
	unfed   []stop
	bound   []string
}

// startWalk reuses the last walk's memory, so that a run of messages allocates nothing.
func (b *Bridge) startWalk(tx *store.Tx, r *broker.Plan) *walk {
	w := &b.walk
	if w.Bridge == nil {
		w.Bridge, w.seen, w.laneOf = b, map[stop]bool{}, map[string]string{}
	}
	clear(w.seen)
	clear(w.laneOf)
	w.tx, w.routing, w.vhost = tx, r, r.Vhost()
	w.past, w.entered, w.legs, w.homes, w.unfed = w.past[:0], w.entered[:0], w.legs[:0], w.homes[:0], w.unfed[:0]
	return w
}

// recall notes where the copies of an arrival have gone, so that a client's binding cannot send it round again.
func (w *walk) recall(j *journey) {
	w.past = append(append(w.past, j.past...), j.entries...)
	if len(j.entries) == 0 {
		origin, name := w.arrival.origin, w.routing.Message.Exchange
		w.past = append(w.past, stop{origin, name}, stop{w.site, name})
		if spread := w.view(origin).spreads[resource{w.vhost, name}]; spread != nil {
			for _, leg := range spread.Route(w.routing.Message.Key, w.routing) {
				for _, site := range leg.Sites {
					w.past = append(w.past, stop{site, name})
				}
			}
		}
	}
	for _, each := range w.past {
		if !w.arrival.resumed || each.site != w.site || !slices.Contains(w.routing.Exchanges, each.name) {
			w.seen[each] = true
		}
	}
	if w.arrival.resumed {
		w.keepToOriginsRules()
	}
}

// keepToOriginsRules stops a replay at the sites to which today's rules take the message from its origin.
// This site's own messages may go further, since they have made no hop yet and have another {site}.
func (w *walk) keepToOriginsRules() {
	r := w.routing
	exchange := resource{w.vhost, r.Message.Exchange}
	theirs, ours := w.view(w.arrival.origin).spreads[exchange], w.view(w.site).spreads[exchange]
	if theirs == nil || ours == nil {
		return
	}
	allowed, beyond := map[string]bool{}, map[string]bool{}
	if markSites(allowed, theirs.Route(r.Message.Key, r), nil); !allowed[w.site] {
		return // it came by other rules than these
	}
	markSites(beyond, ours.Route(r.Message.Key, r), allowed)
	for site := range beyond {
		w.seen[stop{site, exchange.name}] = true
	}
}

func (w *walk) run() []topology.Leg {
	// The list grows if a federation leads back to another exchange of this site.
	for i := 0; i < len(w.routing.Exchanges); i++ {
		if here := (stop{w.site, w.routing.Exchanges[i]}); w.enter(here) {
			w.spread(here, "")
		}
	}
	return w.legs
}

func (w *walk) enter(at stop) bool {
	if w.seen[at] {
		return false
	}
	w.seen[at], w.entered = true, append(w.entered, at)
	return true
}

// spread follows the federations from an exchange. The lane is that by which the message left this site.
func (w *walk) spread(from stop, lane string) {
	exchange := resource{w.vhost, from.name}
	spread := w.view(from.site).spreads[exchange]
	if spread == nil {
		return
	}
	start := len(w.entered)
	for _, leg := range spread.Route(w.routing.Message.Key, w.routing) {
		sites := leg.Sites
		if leg.OnDemand {
			sites = w.wanting(w.tx, make([]string, 0, fewSites), sites, exchange, w.routing)
		}
		for _, site := range sites {
			at := stop{site, from.name}
			if site == w.site {
				if w.enter(at) {
					w.routing.Enter(from.name)
				}
			} else if w.enter(at) {
				w.addSite(site, cmp.Or(lane, leg.Lane))
			}
		}
	}
	for _, at := range w.entered[start:] {
		if at.site != w.site {
			w.followBindings(at)
		}
	}
}

func (w *walk) followBindings(from stop) {
	v, exchange := w.view(from.site), resource{w.vhost, from.name}
	if !v.leadsOn[exchange] {
		return
	}
	start := len(w.entered)
	v.bindings[exchange].find(w.routing, func(spec *routing.BindingSpec) bool {
		if spec.ToExchange {
			w.enter(stop{from.site, spec.Target})
		}
		return false
	})
	for _, at := range w.entered[start:] {
		w.spread(at, w.laneOf[from.site])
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
	return len(w.past) == 0 && !slices.ContainsFunc(w.entered, func(at stop) bool { return at.name != w.routing.Message.Exchange })
}

// chooseHomes picks, for each shared queue that the message could enter at several sites, the one where it does.
func (w *walk) chooseHomes() {
	if w.current != nil && !w.current.moved {
		w.homes = append(w.homes, w.current.homes...)
	}
	for i := range w.part.SharedQueues {
		shared := &w.part.SharedQueues[i]
		if shared.Vhost != w.vhost || w.current != nil && w.merger.arbiterOf(w.current, shared) != "" {
			continue
		}
		home := w.home(shared)
		for _, at := range w.entered {
			if home != "" && at.site != home && takesPart(shared, at.site) {
				w.unfed = append(w.unfed, stop{at.site, shared.Name})
			}
		}
	}
}

// home is the site that an earlier copy chose for the queue, or else the nearest that is known to be bound, or "".
func (w *walk) home(shared *topology.SharedQueue) string {
	for _, earlier := range w.homes {
		if earlier.name == shared.Name && takesPart(shared, earlier.site) {
			return earlier.site
		}
	}
	w.bound = w.bound[:0]
	if takesPart(shared, w.site) && slices.ContainsFunc(w.routing.Queues, func(q *broker.Queue) bool { return q.Name() == shared.Name }) {
		w.bound = append(w.bound, w.site)
	}
	for _, at := range w.entered {
		if at.site != w.site && takesPart(shared, at.site) && w.feeds(w.tx, at.site, resource{w.vhost, at.name}, shared.Name, w.routing) {
			w.bound = append(w.bound, at.site)
		}
	}
	home, _ := w.nearest(w.tx, w.bound)
	if home != "" {
		w.homes = append(w.homes, stop{home, shared.Name})
	}
	return home
}

func takesPart(shared *topology.SharedQueue, site string) bool {
	_, found := slices.BinarySearch(shared.Sites, site)
	return found
}
