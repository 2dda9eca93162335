package lanes

import (
	"errors"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
)

// Inboxes owns what has arrived at this site: its position in every stream, and the messages that have partly come.
type Inboxes struct {
	engine   *Engine
	config   *Config
	byLane   map[laneKey]*inbox
	declined map[laneKey]bool // for want of room, since the last Retry
}

// inbox is what this site has received on one lane of one origin.
type inbox struct {
	laneKey
	epochs  []*epoch // in the order in which they began to arrive
	partial []*epoch // the latest to have been part-way through a message
}

// epoch is this site's position in one stream, and later its tombstone.
type epoch struct {
	wire.Stream
	serial    uint64
	previous  wire.Ending // what it follows
	started   bool        // its predecessor has been dealt with
	forgotten bool        // its tombstone has gone
	position  uint64
	tag       uint64        // of the last whole message, or 0
	missed    uint64        // skipped by the origin
	damaged   uint64        // by the origin's disk
	damagedAt time.Duration // when the last of those came; 0: never
	counts    arrivals
	lostAt    time.Duration // when messages were last found missing; 0: never
	forkedAt  time.Duration // when it was found not to follow the epochs before it; 0: it does
}

// arrivals count the messages of an epoch, and of any older ones whose tombstones are gone.
type arrivals struct{ received, dropped, lost, damaged uint64 }

func (p *epoch) progress() wire.Progress {
	return wire.Progress{Position: p.position / wire.Stride * wire.Stride, Missed: p.missed, Damaged: p.damaged, Tag: p.tag}
}

func (d *Inboxes) inbox(key laneKey) *inbox {
	in := d.byLane[key]
	if in == nil {
		in = &inbox{laneKey: key}
		d.byLane[key] = in
	}
	return in
}

// arrive takes a range for this site. The messages and the new position share one record, whichever path they came by.
// A piece at or below the stored position has been taken before, and passing over it is how repeats are dropped.
func (d *Inboxes) arrive(tx *store.Tx, g *inboundFlow, batch *wire.Batch, span *wire.Range, direct bool) (verdict wire.Verdict, finished bool) {
	in := d.inbox(laneKey{batch.Origin, batch.Lane})
	if g.epoch == nil || g.epoch.forgotten {
		g.epoch = in.ensure(tx, batch.Epoch)
	}
	here := g.epoch
	if span.From == span.Through && span.Floor.Position <= here.position {
		return wire.Taking, true
	}
	// Of a probe that has passed a relay, only the floor is signed.
	floorOnly := !direct && span.From == span.Through
	if floorOnly {
		span.Previous, span.From, span.Through = wire.Ending{}, span.Floor.Position, span.Floor.Position
	}
	if !here.started && !direct && in.mayHaveForgotten(tx, span.Previous.Epoch) {
		return wire.Wait, true // only its origin knows whether it is new
	}
	if !here.started && !floorOnly && !d.begin(tx, in, here, span) {
		return wire.Resend, true
	}
	if here.forgotten {
		return wire.Resend, true // its predecessor has just taken its place
	}
	defer here.save(tx)
	d.jump(tx, here, span.Floor)
	if span.From > here.position {
		return wire.Resend, true
	}
	if span.From == here.position && span.FromTag != 0 && conflict(here.lastTag(tx), span.FromTag) {
		here.rewind(tx)
		return wire.Resend, true
	}
	now, start := tx.Now(), here.position
	for position, index := range span.Items {
		if position == here.position && conflict(here.lastTag(tx), batch.Pieces[index].Tag()) {
			here.rewind(tx) // the receipt then shows the sender which history this site has
			return wire.Resend, true
		}
		if here.position > start && tx.Busy() {
			return wire.Taking, false
		}
		if before := here.position; position > before && !d.takePiece(tx, here, position, batch, index, now-span.Waited) {
			if here.position < before {
				return wire.Resend, true
			}
			d.declined[in.laneKey] = true
			return wire.Wait, true
		}
	}
	if span.Through > here.position {
		here.moveTo(span.Through, 0)
		here.dropParts(tx)
	}
	return wire.Taking, true
}

// begin admits an epoch once its predecessor is finished.
func (d *Inboxes) begin(tx *store.Tx, in *inbox, here *epoch, span *wire.Range) bool {
	previous := span.Previous
	forked := slices.ContainsFunc(in.epochs, func(other *epoch) bool { return other.started && other.previous.Epoch == previous.Epoch })
	if previous.Epoch != 0 {
		before := in.find(previous.Epoch)
		if !span.PreviousDone && here.position == 0 && (before == nil || before.position < previous.Position) {
			return false
		}
		before = in.ensure(tx, previous.Epoch)
		forked = forked || before.position > previous.Position
		if d.jump(tx, before, wire.Progress{Position: previous.Position}) {
			before.save(tx)
		}
	}
	if forked {
		here.forkedAt = max(tx.Now(), 1)
		d.config.Logger.Warn("an origin's messages do not follow on from its earlier ones: it was wiped, restored or cloned",
			"origin", in.origin, "lane", in.lane)
	}
	here.started, here.previous = true, previous
	return true
}

// jump moves to a position that this site acknowledged on a disk that it no longer has.
func (d *Inboxes) jump(tx *store.Tx, here *epoch, floor wire.Progress) bool {
	// An origin that had retired this site counted its own skips, and the next gap adds to those.
	here.missed, here.damaged = max(here.missed, floor.Missed), max(here.damaged, floor.Damaged)
	if floor.Position <= here.position {
		return false
	}
	lost := floor.Position/wire.Stride - here.position/wire.Stride
	here.position, here.tag = floor.Position, floor.Tag
	here.counts.lost += lost
	here.lostAt = max(tx.Now(), 1)
	here.dropParts(tx)
	d.config.Logger.Warn("the origin no longer has messages that this site has no record of", "origin", here.Origin, "lane", here.Lane, "messages", lost)
	return true
}

// moveTo advances past some delivered messages. Any others on the way were skipped.
func (p *epoch) moveTo(position, delivered uint64) {
	skipped := position/wire.Stride - p.position/wire.Stride - delivered
	if skipped+delivered > 0 {
		p.tag = 0
	}
	p.position, p.missed = position, p.missed+skipped
	p.counts.received += delivered
	p.counts.dropped += skipped
}

// takePiece stores a leading piece of a large message, or delivers the message that the piece completes.
// It reports false if the piece cannot be taken now, so that the neighbour must send it again.
func (d *Inboxes) takePiece(tx *store.Tx, here *epoch, position uint64, batch *wire.Batch, index int, agedAt time.Duration) bool {
	piece := batch.Pieces[index]
	delivery := Delivery{Origin: batch.Origin, Lane: batch.Lane, To: d.config.Site, Via: batch.Via, Payload: piece.Data, Born: agedAt - piece.Age, Prepared: piece.Prepared}
	damaged := len(piece.Data) == 0
	if !piece.Continues() && here.position%wire.Stride != 0 {
		here.dropParts(tx) // the rest of that message was skipped
	}
	if !d.engine.mayBegin(tx, position, piece, true) {
		return false
	}
	if piece.Continues() || position%wire.Stride != 0 {
		parts := tx.List(here.partsKey())
		switch first, ok := tx.Next(parts, 0); {
		case piece.Continues() && (!ok || parts.Last() != position-1):
			here.dropParts(tx)
			here.moveTo(position, 0)
			return true
		case position%wire.Stride != 0:
			d.inbox(laneKey{here.Origin, here.Lane}).notePartial(tx, here)
			tx.Append(parts, store.Entry{Key: position, Mark: piece.Tag(), Body: tx.Write(piece.Data)})
			here.moveTo(position, 0)
			return true
		default:
			leading, err := readMessage(tx, parts, first)
			if errors.Is(err, store.ErrDamaged) {
				here.rewind(tx)
			}
			if err != nil && !errors.Is(err, errDamagedAtOrigin) {
				return false
			}
			delivery.Payload, damaged = append(leading, piece.Data...), damaged || err != nil
		}
	}
	if damaged {
		here.dropParts(tx)
		here.moveTo(position, 1)
		here.counts.received--
		here.damaged, here.counts.damaged, here.damagedAt = here.damaged+1, here.counts.damaged+1, max(tx.Now(), 1)
		return true
	}
	if !d.config.Deliver(tx, delivery) {
		return false
	}
	if piece.Continues() {
		here.dropParts(tx)
	}
	here.moveTo(position, 1)
	here.tag = piece.Tag()
	return true
}

// lastTag gives the tag of the piece at the epoch's position, or 0 if that is not known.
func (p *epoch) lastTag(tx *store.Tx) uint64 {
	if p.position%wire.Stride == 0 {
		return p.tag
	}
	last, _ := tx.Next(tx.List(p.partsKey()), p.position-1)
	return last.Mark
}

func (p *epoch) dropParts(tx *store.Tx) { tx.Drop(tx.List(p.partsKey())) }
