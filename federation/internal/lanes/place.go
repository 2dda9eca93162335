package lanes

import (
	"slices"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
)

// Place is a point in one lane to one destination, behind all that came before. It takes
// no position of its own, so whatever keeps to it changes no count and displaces nothing.
type Place struct {
	Origin, Lane, To string
	Epoch, Position  uint64 // zero if nothing is ahead
}

func (p Place) key() flowKey {
	return flowKey{wire.Stream{Origin: p.Origin, Lane: p.Lane, Epoch: p.Epoch}, p.To}
}

// Tail is the place where a message that came now would stand.
func (e *Engine) Tail(origin, lane, to string) Place {
	place, box := Place{Origin: origin, Lane: lane, To: to}, e.relay.outboxes[outboxKey{laneKey{origin, lane}, to}]
	if l := e.Origin.lanes[lane]; l != nil && origin == e.config.Site {
		box = l.outboxes[to]
	}
	if box != nil {
		for _, f := range box.flows {
			if f.floor.Position < f.written {
				place.Epoch, place.Position = f.Epoch, f.written
			}
		}
	}
	return place
}

// What keeps a place from moving on.
const (
	NoLink     = "link-down"
	LinkPaused = "link-paused"
	NoRoom     = "destination-full"
	Behind     = "backlog"
)

// PlaceState says what lies ahead of a place.
type PlaceState struct {
	Next     string // the neighbour, if there is one to go to
	Obstacle string // empty once all that is ahead has left
	Ahead    int64  // messages that have not
	Full     bool   // the backlog is at its limit
	Priority uint64
	Try      Try
}

// Try changes whenever what was sent may have to be sent again.
type Try struct {
	link    *link
	Attempt uint64
}

// Stands reports whether what was sent in a try is still on its way, or has arrived.
func (t Try) Stands(now PlaceState) bool {
	return t.link == now.Try.link && now.Obstacle != NoRoom && t.Attempt == now.Try.Attempt
}

// PlaceState says whether a place has reached the head of its lane.
func (e *Engine) PlaceState(place Place) PlaceState {
	p := PlaceState{Next: e.Route(place.To).Next, Priority: uint64(e.network.Rules[place.Lane].Priority)}
	l, unsent, refused := e.links[p.Next], false, false
	last := e.flows[place.key()]
	if last != nil {
		p.Priority, p.Try.Attempt, p.Full = uint64(last.priority), last.attempt, last.box.wantRoom
	}
	if last != nil && last.floor.Position < place.Position {
		refused = last.box.refused()
		for _, f := range last.box.flows[:slices.Index(last.box.flows, last)+1] {
			from, through := f.floor.Position, f.written
			if f.state == sending {
				from = max(from, f.cursor)
			}
			if f == last {
				through = place.Position
			}
			if from < through {
				unsent = unsent || f == last
				p.Ahead += min(int64(through/wire.Stride-from/wire.Stride), f.messages())
			}
		}
	}
	switch p.Try.link = l; {
	case l == nil && place.To != e.config.Site:
		p.Obstacle = NoLink
	case l != nil && l.paused:
		p.Obstacle = LinkPaused
	case refused:
		p.Obstacle = NoRoom
	case unsent:
		p.Obstacle = Behind
	}
	return p
}

// TurnedBack reports whether this site has declined what a neighbour sent ahead of a place. The neighbour is told so, and tries again.
func (e *Engine) TurnedBack(peer string, place Place, attempt uint64) bool {
	l := e.links[peer]
	if l == nil {
		return true
	}
	g := l.inboundFlows[place.key()]
	return g != nil && g.attempt == attempt && g.verdict != wire.Taking
}

// MayCarry reports whether the topology lets a neighbour bring this site an origin's messages for a destination.
func (e *Engine) MayCarry(peer, origin, to string) bool {
	return (origin == peer || e.network.Relays[peer]) && (to == e.config.Site || e.mayRelay(to))
}
