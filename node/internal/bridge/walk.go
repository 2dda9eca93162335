package bridge

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// walk follows one message through the whole logical graph: this site's real
// bindings, every federation, and the bindings that the topology declares
// elsewhere. It reaches each exchange of each site once, and sends to each site once.
type walk struct {
	*Bridge
	tx      *store.Tx
	routing *broker.Routing
	vhost   string

	seen    map[stop]bool
	past    []stop // entered by earlier copies
	entered []stop // by this walk
	laneOf  map[string]string
	legs    []topology.Leg
}

// recall notes where the copies of an arrival have gone, so that a client's binding cannot send it round again.
func (w *walk) recall(j *journey) {
	w.past = slices.Concat(j.past, j.entries)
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
		w.seen[each] = true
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
	var reached []stop
	for _, leg := range spread.Route(w.routing.Message.Key, w.routing) {
		for _, site := range leg.Sites {
			at := stop{site, from.name}
			if site == w.site {
				if w.enter(at) {
					w.routing.Enter(from.name)
				}
			} else if (!leg.OnDemand || w.wanted(w.tx, site, exchange, w.routing)) && w.enter(at) {
				w.addSite(site, cmp.Or(lane, leg.Lane))
				reached = append(reached, at)
			}
		}
	}
	for _, at := range reached {
		w.followBindings(at)
	}
}

func (w *walk) followBindings(from stop) {
	v, exchange := w.view(from.site), resource{w.vhost, from.name}
	if !v.leadsOn[exchange] {
		return
	}
	var reached []stop
	v.bindings[exchange].find(w.routing, func(spec *broker.BindingSpec) bool {
		if at := (stop{from.site, spec.Target}); spec.ToExchange && w.enter(at) {
			reached = append(reached, at)
		}
		return false
	})
	for _, at := range reached {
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
		at, w.legs = len(w.legs), append(w.legs, topology.Leg{Lane: lane})
	}
	w.legs[at].Sites = append(w.legs[at].Sites, site)
}

// implied reports whether every destination can tell where to enter without being told.
func (w *walk) implied() bool {
	return len(w.past) == 0 && !slices.ContainsFunc(w.entered, func(at stop) bool { return at.name != w.routing.Message.Exchange })
}

// chooseHomes picks, for each shared queue that the message could enter at several sites, the one where it does.
func (w *walk) chooseHomes() (homes []stop) {
	if w.current != nil && !w.current.moved {
		homes = slices.Clone(w.current.homes)
	}
	for _, shared := range w.part.SharedQueues {
		takesPart := func(site string) bool {
			_, found := slices.BinarySearch(shared.Sites, site)
			return found
		}
		if shared.Vhost != w.vhost || slices.ContainsFunc(homes, func(h stop) bool { return h.name == shared.Name && takesPart(h.site) }) {
			continue
		}
		var bound []string
		if takesPart(w.site) && slices.ContainsFunc(w.routing.Queues, func(q *broker.Queue) bool { return q.Name() == shared.Name }) {
			bound = append(bound, w.site)
		}
		for _, at := range w.entered {
			if at.site != w.site && takesPart(at.site) && w.feeds(w.tx, at.site, resource{w.vhost, at.name}, shared.Name, w.routing) {
				bound = append(bound, at.site)
			}
		}
		if home, _ := w.nearest(w.tx, bound); home != "" {
			homes = append(homes, stop{home, shared.Name})
		}
	}
	return homes
}
