package lanes

import (
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

const (
	// gatherBytes fill enough packets that waiting for more would save nothing.
	gatherBytes = 16 << 10
	// A backlog is in a hurry once it holds this fraction of its max_bytes.
	hurryShare = 16
	// hurryMargin is more than a receipt is ever held back.
	hurryMargin = 10 * time.Second
)

// gathering holds a link's messages back for its max_delay, so that they share packets. The delay counts from a message's
// birth, so a backlog does not wait, and the delays along a path do not add up. All lanes then leave together.
type gathering struct {
	tracks    []*track
	until     time.Duration // 0: nothing waits
	releasing bool          // until the link has nothing more to send
}

// holds reports whether a track's messages should wait, and if so sees that they are released in time.
func (g *gathering) holds(tx *store.Tx, l *link, t *track, network *Network) bool {
	delay := network.MaxDelays[l.peer]
	if delay == 0 || g.releasing || t.flows[0].priority == topology.Urgent {
		return false
	}
	var until time.Duration
	for _, f := range t.flows {
		if f.state != sending || f.cursor >= f.top {
			continue
		}
		next, found := tx.Next(f.list, f.cursor)
		if !found || next.Born+delay <= tx.Now() || f.unsentBytes() >= gatherBytes || f.isInHurry(tx, network) {
			g.release(l)
			return false
		}
		until = earliest(until, min(next.Born, tx.Now())+delay)
	}
	if until == 0 {
		return false
	}
	// The deadline never moves back, or a value that is replaced again and again would never leave.
	if g.until = earliest(g.until, until); !t.gathering {
		t.gathering, g.tracks = true, append(g.tracks, t)
	}
	return true
}

func (g *gathering) release(l *link) {
	for _, t := range g.tracks {
		if t.gathering = false; len(t.flows) > 0 {
			l.enqueue(t)
		}
	}
	clear(g.tracks)
	*g = gathering{tracks: g.tracks[:0], releasing: true}
}

// GathersUntil is when NextBatch will release what waits for a link's max_delay, on the age clock, or 0.
func (e *Engine) GathersUntil(peer string) time.Duration {
	if l := e.links[peer]; l != nil {
		return l.gathering.until
	}
	return 0
}

// unsentBytes is an estimate, for a flow that holds something.
func (f *flow) unsentBytes() int64 {
	return int64((f.top-f.cursor)/wire.Stride) * (f.list.Bytes() / max(f.messages(), 1))
}

// Hurry keeps a lane's messages for one destination, and their receipts, from being delayed until the given time.
func (o *Origin) Hurry(laneName, to string, until time.Duration) {
	if l := o.lanes[laneName]; l != nil && l.outboxes[to] != nil {
		l.outboxes[to].hurryUntil = until
	}
}

// isInHurry reports whether a delay, of a flow's messages or their receipts, could bring its backlog to a limit, or is otherwise unwanted.
func (f *flow) isInHurry(tx *store.Tx, network *Network) bool {
	if !f.isOwn() {
		return f.hurried
	}
	if tx.Now() < f.box.hurryUntil {
		return true
	}
	limit := f.box.lane.rule.Backlog
	if limit.MaxBytes > 0 && f.box.limitedBytes() > limit.MaxBytes/hurryShare {
		return true
	}
	if limit.MaxAge == 0 {
		return false
	}
	_, oldest, found := f.box.oldest(tx)
	return found && tx.Now()-oldest.Born+network.LongestDelay+hurryMargin > limit.MaxAge/2
}

// dueThrough is how far a flow should have been sent by now.
func (f *flow) dueThrough() uint64 {
	if f.state == sending && f.track.gathering {
		return min(f.cursor, f.top)
	}
	return f.top
}

// MaxDelay is that of the link to a neighbour.
func (e *Engine) MaxDelay(peer string) time.Duration { return e.network.MaxDelays[peer] }

// LongestDelay is the greatest max_delay of any link.
func (e *Engine) LongestDelay() time.Duration { return e.network.LongestDelay }
