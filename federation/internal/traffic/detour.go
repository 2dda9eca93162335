package traffic

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes"
	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/wake"
)

const (
	// confirmAfter is how long a stall must last once its destination is known to be there. One that has just come back needs that.
	confirmAfter = 15 * time.Second
	// A metered link is paid for, so it carries a detour only after meteredAfter.
	meteredAfter = 10 * time.Minute
	// Two sites may never be up together, so after blindAfter another relay is tried although nobody has answered through it.
	blindAfter = time.Hour
	// maxWays bounds the paths that are tried for one stall.
	maxWays = 8
)

// way is a declared path to a stalled destination that avoids the relay at fault.
type way struct {
	hops    []string
	cost    int
	metered bool
}

// ways gives a path through each other neighbour. They go round in order of cost, so that two bad relays cannot hide a good one.
func (e *Errands) ways(stall lanes.Stall, peers []string) (all []way) {
	t := e.topology()
	// Distances are symmetric, so one search from the destination serves every neighbour.
	back := t.Paths(stall.To, func(a, b string) bool { return a != e.Site && b != e.Site && a != stall.Relay && b != stall.Relay })
	for _, peer := range peers {
		site, _ := t.Site(peer)
		link, _ := t.Link(e.Site, peer)
		if rest := back[peer]; peer == stall.To || site.Relay && len(rest.Hops) > 0 {
			hops := append([]string{stall.To}, rest.Hops...)
			slices.Reverse(hops)
			w := way{hops: hops, cost: link.Cost + rest.Cost, metered: link.Metered}
			for i := range hops[1:] {
				onward, _ := t.Link(hops[i], hops[i+1])
				w.metered = w.metered || onward.Metered
			}
			all = append(all, w)
		}
	}
	usual := t.Paths(stall.To, func(a, b string) bool { return a != e.Site && b != e.Site })[stall.Relay]
	link, _ := t.Link(e.Site, stall.Relay)
	order := func(a, b way) int { return cmp.Or(cmp.Compare(a.cost, b.cost), cmp.Compare(a.hops[0], b.hops[0])) }
	slices.SortFunc(all, order)
	at, _ := slices.BinarySearchFunc(all, way{hops: []string{stall.Relay}, cost: link.Cost + usual.Cost}, order)
	return slices.Concat(all[at:], all[:at])[:min(len(all), maxWays)]
}

// search moves a stalled destination's traffic to a path by which that site itself says, twice, that it has room and is getting nothing.
// So no backlog is sent over a dearer link only because its destination is away or full.
func (e *Errands) search(ctx context.Context, stall lanes.Stall, peers []string) {
	take := func(w way, proven bool) {
		e.Store.Update(func(tx *store.Tx) { e.Engine.Detours.Take(tx, stall, w.hops[0], proven) })
	}
	ways := e.ways(stall, peers)
	for _, w := range ways {
		if w.metered && stall.For < meteredAfter {
			continue
		}
		before, err := e.ask(ctx, stall.To, w.hops, stall.FlowID)
		if err != nil {
			continue
		}
		if before.Full || !wake.Sleep(ctx, confirmAfter) {
			return
		}
		after, err := e.ask(ctx, stall.To, w.hops, stall.FlowID)
		if err != nil {
			continue
		}
		// A large message on a slow link earns no receipt for a long time. If a whole one has arrived, its receipt is being kept back.
		if !after.Full && (after.Position == before.Position || before.Position >= stall.Floor+wire.Stride) {
			take(w, true)
		}
		return
	}
	if at := slices.IndexFunc(ways, func(w way) bool { return !w.metered && len(w.hops) > 1 }); at >= 0 && stall.For >= blindAfter && ctx.Err() == nil {
		take(ways[at], false)
	}
}
