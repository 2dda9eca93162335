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

// maxProofBytes is more than the segments of the largest message take, beside its pieces.
const maxProofBytes = 32 << 20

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
	scratch    []byte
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
	total, held := r.limitBytes, f.heldBytes()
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
func (f *flow) canShrink() bool { return f.segments.Len() > 0 && f.top-f.floor.Position >= wire.Stride }

// take stores a verified segment or floor.
func (r *relay) take(tx *store.Tx, g *inboundFlow, copies *relayCopies, span *wire.Range) wire.Verdict {
	r.measureSpace(tx)
	f := r.engine.flows[g.flowKey]
	if f == nil {
		if _, forked := tx.Get(g.storeKey()); g.Origin == r.config.Site && (forked || g.Epoch == r.config.Epoch) {
			return wire.Wait // this site's own flow has had that name, or may yet need it
		}
		if f = r.start(tx, g.flowKey); f == nil {
			r.full = true
			return wire.Wait
		}
	}
	if g.bind(f); f.isOwn() {
		return wire.Taking // our own, sent back while paths change: we have all of it
	}
	if r.raiseFloor(tx, f, span.Floor, span.FloorSignature); span.From == span.Through {
		return wire.Taking
	}
	if verdict := r.judge(tx, f, copies.batch, span); verdict != wire.Taking || span.Through <= f.top {
		return verdict
	}
	if priority := topology.Priority(copies.batch.Priority); f.top == 0 || priority != f.priority {
		if f.priority = priority; f.top == 0 {
			f.previous, f.follows = span.Previous, span.PreviousDone
		}
		f.save(tx)
	}
	r.keep(tx, f, copies, span)
	f.hurried = copies.batch.Hurry
	r.engine.grew(tx, f)
	return wire.Taking
}

// judge says whether a segment follows on from what a flow holds, and has room.
func (r *relay) judge(tx *store.Tx, f *flow, batch *wire.Batch, span *wire.Range) wire.Verdict {
	if f.top == 0 && !span.PreviousDone {
		switch before := r.engine.flows[f.box.flowKey(span.Previous.Epoch)]; {
		case before != nil && before.isOwn():
			return wire.Wait // sent by us before we were restored from a copy; it must find another way
		case before == nil || before.top < span.Previous.Position:
			return wire.Resend
		}
	}
	if span.From > f.top {
		return wire.Resend
	}
	// The destination acknowledges only whole messages, so one must always fit.
	if r.room(f) <= 0 && (f.canShrink() || f.segments.Bytes() > maxProofBytes) {
		r.full = true
		return wire.Wait
	}
	if span.From == f.top && conflict(f.tagAt(tx, f.top), span.FromTag) {
		return r.refuseFork(tx, f)
	}
	for position, index := range span.Items {
		if position == f.top && conflict(f.tagAt(tx, position), batch.Pieces[index].Tag()) {
			return r.refuseFork(tx, f)
		}
		if position > f.top && !r.engine.mayBegin(tx, position, batch.Pieces[index], false) {
			return wire.Wait
		}
	}
	return wire.Taking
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

func (r *relay) start(tx *store.Tx, key flowKey) *flow {
	box := r.outbox(outboxKey{laneKey{key.Origin, key.Lane}, key.to})
	if !r.makeRoomForEpoch(tx, box) {
		return nil
	}
	f := r.engine.addFlow(tx, newFlow(box, key.Epoch, NewEpoch())) // the store may still have an unverified copy of it
	f.save(tx)
	r.engine.attach(tx, f)
	return f
}
