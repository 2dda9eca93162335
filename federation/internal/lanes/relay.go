package lanes

import (
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// keptFinishedFlows is how many emptied flows a relay remembers for each lane and
// destination, to pass their acknowledgements back to an origin that was away.
const keptFinishedFlows = 8

// measurePause is how long a relay trusts its measure of the disk.
const measurePause = time.Second

// relay owns the copies that this site holds for other sites, and the space that they may take.
type relay struct {
	engine *Engine
	config *Config

	outboxes   map[outboxKey]*outbox
	heldBytes  int64
	limitBytes int64 // as of measuredAt
	measuredAt time.Duration
	full       bool // a sender has been told to wait
}

// relayCopies writes each piece of a batch at most once, whatever the number of destinations.
type relayCopies struct {
	batch   *wire.Batch
	prefix  []byte
	bodies  []store.Body
	written []bool
}

func (c *relayCopies) body(tx *store.Tx, site string, piece int) store.Body {
	if c.bodies == nil {
		c.prefix = viaPrefix(c.batch.Via, site)
		c.bodies, c.written = make([]store.Body, len(c.batch.Pieces)), make([]bool, len(c.batch.Pieces))
	}
	if !c.written[piece] {
		c.bodies[piece], c.written[piece] = tx.Write(c.prefix, c.batch.Pieces[piece].Data), true
	}
	return c.bodies[piece]
}

// room is how much more a relayed flow may hold. One flow gets at most a
// quarter of the relay's space, and when that is all taken each still gets a
// little, so that absent sites cannot hold up those that are there.
func (r *relay) room(f *flow) int64 {
	total, held := r.limitBytes, f.list.Bytes()
	return max(min(total/4-held, total-r.heldBytes), min(total/8, firstWindowBytes)-held)
}

// measureSpace keeps a relay to half of what the site can store, so that what it
// holds for one lane's absent destination stops neither its clients nor other lanes.
func (r *relay) measureSpace(tx *store.Tx) {
	if r.config.RoomBytes == nil || r.measuredAt != 0 && tx.Now()-r.measuredAt < measurePause {
		return
	}
	r.measuredAt, r.limitBytes = tx.Now(), r.config.RelayBytes
	if room, known := r.config.RoomBytes(tx); known {
		r.limitBytes = min(r.limitBytes, max((r.heldBytes+room)/2, firstWindowBytes))
	}
}

// canShrink reports whether the destination can acknowledge something with no more than the flow holds.
// A message that was skipped part-way counts, though its last piece never comes.
func (f *flow) canShrink() bool { return f.list.Len() > 0 && f.top-f.floor.Position >= wire.Stride }

func (r *relay) take(tx *store.Tx, g *inboundFlow, copies *relayCopies, span *wire.Range) wire.Verdict {
	batch := copies.batch
	r.measureSpace(tx)
	f := r.engine.flows[g.flowKey]
	if f == nil {
		if _, forked := tx.Get(g.storeKey()); forked || g.Origin == r.config.Site && g.Epoch == r.config.Epoch {
			return wire.Wait // this site's own flow has that name in the store, or may yet need it
		}
		if f = r.start(tx, g.flowKey, span.Previous); f == nil {
			r.full = true
			return wire.Wait
		}
	}
	if g.flow == nil {
		g.flow, f.inboundFlows = f, append(f.inboundFlows, g)
	}
	if f.isOwn() {
		return wire.Taking // our own, sent back while paths change: we have all of it
	}
	f.priority = topology.Priority(batch.Priority)
	r.engine.acknowledge(tx, f, span.Floor)

	if span.PreviousDone && !f.follows {
		f.follows = true
		f.save(tx)
		f.schedule()
	}
	if span.From == span.Through {
		return wire.Taking
	}
	key := f.flowKey
	key.Epoch = f.previous.Epoch
	before := r.engine.flows[key]
	if !f.follows && before != nil && before.isOwn() {
		return wire.Wait // sent by us before we were restored from a copy; it must find another way
	}
	if span.From > f.top || !f.follows && (before == nil || before.top < f.previous.Position) {
		return wire.Resend
	}
	// The destination acknowledges only whole messages, so one must always fit.
	if r.room(f) <= 0 && f.canShrink() {
		r.full = true
		return wire.Wait
	}

	now, heldBytes, leading := tx.Now(), f.list.Bytes(), f.leading
	verdict, through := wire.Taking, span.Through
	for position, index := range span.Items {
		piece := batch.Pieces[index]
		if position == f.top && conflict(f.tagAt(tx, position), piece.Tag()) {
			return r.refuseFork(tx, f)
		}
		if position > f.top {
			if !r.engine.mayBegin(tx, position, piece, false) {
				verdict, through = wire.Wait, f.list.Last()
				break
			}
			tx.Append(f.list, store.Entry{Key: position, Mark: piece.Mark, Born: now - piece.Age, Body: copies.body(tx, r.config.Site, index)})
			if position%wire.Stride != 0 {
				f.leading++
			}
		}
	}
	r.heldBytes += f.list.Bytes() - heldBytes
	f.raiseTop(tx, through)
	f.written = f.top
	if f.leading != leading || f.top > f.list.Last() {
		f.save(tx)
	}
	r.engine.grew(tx, f)
	return verdict
}

// refuseFork answers a sender whose history is not the one that this relay holds. The destination's
// acknowledgement will show that to the origin. An unfinished message brings none, so it is given up.
func (r *relay) refuseFork(tx *store.Tx, f *flow) wire.Verdict {
	if f.canShrink() {
		r.full = true
		return wire.Wait
	}
	r.restartFromFloor(tx, f)
	return wire.Resend
}

// restartFromFloor forgets a relay's copy of a flow.
func (r *relay) restartFromFloor(tx *store.Tx, f *flow) {
	r.refetch(tx, f, f.floor.Position)
	if f.link != nil {
		r.engine.startAttempt(f, sending, f.floor.Position)
	}
}

func (r *relay) outbox(key outboxKey) *outbox {
	box := r.outboxes[key]
	if box == nil {
		box = &outbox{outboxKey: key}
		r.outboxes[key] = box
	}
	return box
}

func (r *relay) start(tx *store.Tx, key flowKey, previous wire.Ending) *flow {
	box := r.outbox(outboxKey{laneKey{key.Origin, key.Lane}, key.to})
	if !r.makeRoomForEpoch(tx, box) {
		return nil
	}
	f := r.engine.addFlow(tx, box, key.Epoch)
	f.previous = previous
	f.save(tx)
	r.engine.attach(tx, f)
	return f
}
