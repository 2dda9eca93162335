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

// relayRoom is how much more a relayed flow may hold. One flow gets at most a
// quarter of the relay's space, and when that is all taken each still gets a
// little, so that absent sites cannot hold up those that are there.
func (e *Engine) relayRoom(f *flow) int64 {
	total, held := e.relayBytes, f.list.Bytes()
	return max(min(total/4-held, total-e.relayedBytes), min(total/8, firstWindowBytes)-held)
}

// measureSpace keeps a relay to half of what the site can store, so that what it
// holds for one lane's absent destination stops neither its clients nor other lanes.
func (e *Engine) measureSpace(tx *store.Tx) {
	if e.config.RoomBytes == nil || e.measuredAt != 0 && tx.Now()-e.measuredAt < measurePause {
		return
	}
	e.measuredAt, e.relayBytes = tx.Now(), e.config.RelayBytes
	if room, known := e.config.RoomBytes(tx); known {
		e.relayBytes = min(e.relayBytes, max((e.relayedBytes+room)/2, firstWindowBytes))
	}
}

// canShrink reports whether the destination can acknowledge something with no more than the flow holds.
// A message that was skipped part-way counts, though its last piece never comes.
func (f *flow) canShrink() bool { return f.list.Len() > 0 && f.top-f.floor.Position >= wire.Stride }

func (e *Engine) relay(tx *store.Tx, g *inboundFlow, copies *relayCopies, span *wire.Range) wire.Verdict {
	batch := copies.batch
	e.measureSpace(tx)
	f := e.flows[g.flowKey]
	if f == nil {
		if _, forked := tx.Get(g.storeKey()); forked || g.Origin == e.config.Site && g.Epoch == e.config.Epoch {
			return wire.Wait // this site's own flow has that name in the store, or may yet need it
		}
		if f = e.startRelaying(tx, g.flowKey, span.Previous); f == nil {
			e.relayFull = true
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
	e.acknowledge(tx, f, span.Floor)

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
	before := e.flows[key]
	if !f.follows && before != nil && before.isOwn() {
		return wire.Wait // sent by us before we were restored from a copy; it must find another way
	}
	if span.From > f.top || !f.follows && (before == nil || before.top < f.previous.Position) {
		return wire.Resend
	}
	// The destination acknowledges only whole messages, so one must always fit.
	if e.relayRoom(f) <= 0 && f.canShrink() {
		e.relayFull = true
		return wire.Wait
	}

	now, heldBytes, leading := tx.Now(), f.list.Bytes(), f.leading
	verdict, through := wire.Taking, span.Through
	for position, index := range span.Items {
		piece := batch.Pieces[index]
		if position == f.top && conflict(f.tagAt(tx, position), piece.Tag()) {
			return e.refuseFork(tx, f)
		}
		if position > f.top {
			if !e.mayBegin(tx, position, piece, false) {
				verdict, through = wire.Wait, f.list.Last()
				break
			}
			tx.Append(f.list, store.Entry{Key: position, Mark: piece.Mark, Born: now - piece.Age, Body: copies.body(tx, e.config.Site, index)})
			if position%wire.Stride != 0 {
				f.leading++
			}
		}
	}
	e.relayedBytes += f.list.Bytes() - heldBytes
	f.raiseTop(tx, through)
	f.written = f.top
	if f.leading != leading || f.top > f.list.Last() {
		f.save(tx)
	}
	e.grew(tx, f)
	return verdict
}

// refuseFork answers a sender whose history is not the one that this relay holds. The destination's
// acknowledgement will show that to the origin. An unfinished message brings none, so it is given up.
func (e *Engine) refuseFork(tx *store.Tx, f *flow) wire.Verdict {
	if f.canShrink() {
		e.relayFull = true
		return wire.Wait
	}
	e.restartFromFloor(tx, f)
	return wire.Resend
}

// restartFromFloor forgets a relay's copy of a flow.
func (e *Engine) restartFromFloor(tx *store.Tx, f *flow) {
	e.refetch(tx, f, f.floor.Position)
	if f.link != nil {
		e.startAttempt(f, sending, f.floor.Position)
	}
}

func (e *Engine) relayOutbox(key outboxKey) *outbox {
	box := e.relayed[key]
	if box == nil {
		box = &outbox{outboxKey: key}
		e.relayed[key] = box
	}
	return box
}

func (e *Engine) startRelaying(tx *store.Tx, key flowKey, previous wire.Ending) *flow {
	box := e.relayOutbox(outboxKey{laneKey{key.Origin, key.Lane}, key.to})
	if !e.makeRoomForEpoch(tx, box) {
		return nil
	}
	f := e.addFlow(tx, box, key.Epoch)
	f.previous = previous
	f.save(tx)
	e.attach(tx, f)
	return f
}
