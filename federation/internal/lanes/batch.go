package lanes

import (
	"errors"
	"slices"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
)

// runOverheadBytes is roughly what a run takes on the wire.
const runOverheadBytes = 6

// Flows further apart than this many pieces take turns, so that one that is catching up holds no other back.
const stragglePieces = 1024

// maxBatchFlows leaves each flow in a batch a range for its floor, and some for its segments.
const maxBatchFlows = wire.MaxRanges / 4

// NextBatch fills batch with about limitBytes of what should go to a neighbour next, if anything should.
func (e *Engine) NextBatch(tx *store.Tx, peer string, limitBytes int, batch *wire.Batch) bool {
	l := e.links[peer]
	if l != nil && l.gathering.until != 0 && l.gathering.until <= tx.Now() {
		l.gathering.release(l)
	}
	for l != nil {
		t, class := l.dequeue()
		if t == nil {
			l.gathering.releasing = false
			break
		}
		if len(t.flows) == 0 {
			continue
		}
		clear(batch.Pieces)
		*batch = wire.Batch{
			Stream: t.stream, Priority: uint64(t.flows[0].priority), TopologyVersion: e.network.Version,
			Ranges: batch.Ranges[:0], Pieces: batch.Pieces[:0],
		}
		size := 0
		if !t.probe(batch) && !e.withholds(l, t.stream.Lane) && !l.gathering.holds(tx, l, t, &e.network) {
			if size = e.Origin.fill(tx, l, t.candidates(tx, true), limitBytes, batch); len(batch.Ranges) == 0 {
				size = e.relay.fill(tx, l, t.candidates(tx, false), limitBytes, batch)
			}
		}
		if len(batch.Ranges) == 0 {
			continue
		}
		l.charge(class, size)
		for _, f := range t.flows {
			batch.Hurry = batch.Hurry || f.isInHurry(tx, &e.network)
			for _, sibling := range f.box.flows {
				sibling.schedule()
			}
		}
		return true
	}
	return false
}

func (f *flow) emptyRange() wire.Range {
	return wire.Range{
		To: f.to, Attempt: f.attempt, Previous: f.previous, PreviousDone: f.predecessor() == nil,
		From: f.cursor, Through: f.cursor, Trust: wire.Trust{Own: f.signsFloor()},
	}
}

// probeRange covers nothing. It asks for a receipt, and tells the neighbour the floor.
func (f *flow) probeRange() wire.Range {
	span := f.outbound(f.emptyRange())
	f.toldFloor = span.Floor.Position
	return span
}

// probe adds the probes that are due, and reports whether any is unanswered.
// The whole track waits for them, so that its flows then start in step.
func (t *track) probe(batch *wire.Batch) (unanswered bool) {
	for _, f := range t.flows {
		if f.state == mustProbe && len(batch.Ranges) < maxBatchFlows {
			f.state = probing
			batch.Ranges = append(batch.Ranges, f.probeRange())
		}
		unanswered = unanswered || f.state == probing
	}
	return unanswered
}

// candidate is a flow that takes part in a batch.
type candidate struct {
	*flow
	span      wire.Range
	head      store.Entry
	more      bool // head is valid
	lastPiece int
	bytes     uint64
}

func (c *candidate) advance(tx *store.Tx) {
	c.head, c.more = tx.Next(c.list, c.span.Through)
	if !c.more || c.head.Key > c.top {
		c.more, c.span.Through = false, c.top // anything between was skipped
	}
}

// candidates are the flows that may send now, among this site's own or among those that it relays.
func (t *track) candidates(tx *store.Tx, own bool) []candidate {
	var all []candidate
	for _, f := range t.flows {
		if f.isOwn() != own || f.state != sending || f.cursor >= f.top || f.inFlightBytes > 0 && f.inFlightBytes >= f.creditBytes {
			continue
		}
		if before := f.predecessor(); before != nil && (before.state != sending || before.cursor-before.base.Position < f.previous.Position) {
			continue
		}
		c := candidate{flow: f, span: f.emptyRange(), lastPiece: -1}
		c.advance(tx)
		all = append(all, c)
	}
	if len(all) > 1 {
		t.turn++
		lead := all[t.turn%len(all)]
		all = slices.DeleteFunc(all, func(c candidate) bool {
			return lead.more && c.more && c.head.Mark+wire.NewMark(stragglePieces, 0, false) < lead.head.Mark
		})
	}
	return all[:min(len(all), maxBatchFlows)]
}

// fill merges the track's flows in the stream's own order, so a piece that several need is sent once.
func (o *Origin) fill(tx *store.Tx, l *link, all []candidate, limitBytes int, batch *wire.Batch) (size int) {
	now := tx.Now()
	for items := 0; size < limitBytes && len(batch.Pieces) < wire.MaxPieces && items+len(all) <= wire.MaxItems &&
		len(all)*(size/wire.SegmentBytes+2) <= wire.MaxRanges; {
		var next *candidate
		for i := range all {
			if c := &all[i]; c.more && (next == nil || c.head.Mark < next.head.Mark) {
				next = c
			}
		}
		if next == nil || next.mustLoad(tx, next.head) {
			break
		}
		head := next.head
		data, err := tx.Read(head.Body)
		if errors.Is(err, store.ErrDamaged) {
			next.spoil(head.Key)
			err = nil
		}
		if err != nil {
			next.more = false
			continue
		}
		batch.Pieces = append(batch.Pieces, wire.Piece{Mark: head.Mark, Age: now - head.Born, Data: data})
		size += len(data) + wire.PieceOverheadBytes
		if head.Key%wire.Stride == 0 && batch.Lane != o.config.Uncounted {
			l.sentMessages++
		}
		for i := range all {
			if c := &all[i]; c.more && c.head.Mark == head.Mark && c.head.Body.Size() == head.Body.Size() {
				piece := len(batch.Pieces) - 1
				if c.span.Add(c.head.Key-c.span.Through, uint64(piece-c.lastPiece)) {
					size += runOverheadBytes
				}
				c.lastPiece, c.bytes, items = piece, c.bytes+uint64(len(data)), items+1
				c.advance(tx)
			}
		}
	}
	for _, c := range all {
		if c.span.Through > c.span.From {
			if !c.isDirect() {
				c.tellFloor(batch)
				c.span.FromTag = c.tagAt(tx, c.span.From)
			}
			batch.Ranges = append(batch.Ranges, c.outbound(c.span))
			c.sent(c.span.Through, c.bytes)
		}
	}
	return size
}

// mustLoad reports whether a piece has yet to come from a slow disk. The flow is scheduled again once it has.
func (f *flow) mustLoad(tx *store.Tx, entry store.Entry) bool {
	if !tx.Slow(entry.Body) {
		return false
	}
	if !f.loading {
		f.loading = true
		tx.AfterLoad(entry.Body, func(*store.Tx) {
			if f.loading = false; f.link != nil {
				f.link.enqueue(f.track)
			}
		})
	}
	return true
}
