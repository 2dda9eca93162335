package lanes

import (
	"maps"
	"time"

	"github.com/ferrymq/ferry/store"
)

const (
	// A flow has stalled once its floor has stood still for stallAfter. It gets slowStallAfter if other lanes
	// to its destination move, since they may just outrank it, or if no path is said to work.
	stallAfter     = 30 * time.Second
	slowStallAfter = 10 * time.Minute
	// detourLife is how long traffic stays off its usual path.
	detourLife = 30 * time.Minute
)

// Detours owns the ways round relays that take messages and bring no receipt. It goes by signed floors alone,
// because whatever else says that a path works may come from the relay at fault.
type Detours struct {
	engine  *Engine
	taken   map[string]detour // by destination
	watches map[string]watch
	stalls  []Stall
}

type detour struct {
	via    string
	proven bool  // the destination has answered by this way
	usual  Route // when it was taken
	until  time.Duration
}

// watch spaces out the searches for a way to one destination.
type watch struct {
	next, pause time.Duration
	live        bool
}

// Stall is a flow that has got nowhere by way of a relay.
type Stall struct {
	FlowID
	Relay string
	Floor uint64
	For   time.Duration
}

// check looks for stalls, at most one for each destination.
func (d *Detours) check(now time.Duration) {
	oldest, moving := map[string]*flow{}, map[string]bool{}
	for _, f := range d.engine.flows {
		moving[f.to] = moving[f.to] || f.movedAt != 0 && now-f.movedAt < stallAfter
		if other := oldest[f.to]; f.link != nil && f.link.peer != f.to && f.waitsSince != 0 && (other == nil || f.waitsSince < other.waitsSince) {
			oldest[f.to] = f
		}
	}
	maps.DeleteFunc(d.watches, func(to string, _ watch) bool { return oldest[to] == nil || now-oldest[to].waitsSince < stallAfter })
	d.stalls = nil
	for to, f := range oldest {
		live, patience, w := d.engine.Route(to).Live, stallAfter, d.watches[to]
		if moving[to] || !live {
			patience = slowStallAfter
		}
		if live && !w.live {
			w = watch{}
		}
		if now-f.waitsSince >= patience+d.engine.network.LongestDelay && now >= w.next {
			pause := min(max(2*w.pause, patience), maxTimeout)
			d.watches[to] = watch{now + pause, pause, live}
			d.stalls = append(d.stalls, Stall{f.id(), f.link.peer, f.floor.Position - f.base.Position, now - f.waitsSince})
		}
	}
}

// Stalls hands over those that the last Pump found. The caller looks for another way, and calls Take.
func (d *Detours) Stalls() (stalls []Stall) {
	stalls, d.stalls = d.stalls, nil
	return stalls
}

// Take sends a destination's traffic to another neighbour for a while, unless the stall has ended.
func (d *Detours) Take(tx *store.Tx, stall Stall, via string, proven bool) {
	e := d.engine
	f := e.flows[stall.key()]
	if f == nil || f.floor.Position-f.base.Position != stall.Floor || f.link == nil || f.link.peer != stall.Relay || e.links[via] == nil {
		return
	}
	e.config.Logger.Warn("no receipt comes by way of a relay, so messages take another path", "to", stall.To, "relay", stall.Relay, "via", via)
	d.taken[stall.To] = detour{via, proven, e.routes[stall.To], tx.Now() + detourLife}
	if proven {
		delete(d.watches, stall.To)
	}
	e.attachAll(tx)
	e.config.Wake()
}

// prune ends the detours that are over or of no use, and returns when the next is over, or zero.
func (d *Detours) prune(tx *store.Tx) (next time.Duration) {
	e, before := d.engine, len(d.taken)
	for to, way := range d.taken {
		if way.until <= tx.Now() || e.links[way.via] == nil || way.via != to && !e.network.Relays[way.via] || !way.proven && e.routes[to] != way.usual {
			delete(d.taken, to)
		} else {
			next = earliest(next, way.until)
		}
	}
	if len(d.taken) != before {
		e.attachAll(tx)
	}
	return next
}

// apply changes a usual route by its detour, if it has one.
func (d *Detours) apply(to string, usual Route) Route {
	if way, found := d.taken[to]; found {
		usual.Next = way.via
	}
	return usual
}
