package lanes

import (
	"bytes"
	"errors"
	"slices"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/varint"
)

// Rough wire sizes, for filling a batch.
const (
	pieceOverheadBytes = 8
	runOverheadBytes   = 6
)

// Flows further apart than this many pieces take turns, so that one that is catching up holds no other back.
const stragglePieces = 1024

// NextBatch fills batch with about limitBytes of what should go to a neighbour next, if anything should.
func (e *Engine) NextBatch(tx *store.Tx, peer string, limitBytes int, batch *wire.Batch) bool {
	l := e.links[peer]
	for l != nil {
		t, class := l.dequeue()
		if t == nil {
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
		if !e.probe(t, batch) && !e.withholds(l, t.stream.Lane) {
			size = e.fill(tx, l, t, limitBytes, batch)
		}
		if len(batch.Ranges) == 0 {
			continue
		}
		l.charge(class, size)
		for _, f := range t.flows {
			for _, sibling := range f.box.flows {
				sibling.schedule()
			}
		}
		return true
	}
	return false
}

func (e *Engine) emptyRange(f *flow) wire.Range {
	return wire.Range{
		To: f.to, Attempt: f.attempt, Previous: f.previous, PreviousDone: e.predecessor(f) == nil,
		Floor: f.floor, From: f.cursor, Through: f.cursor,
	}
}

// probe adds the probes that are due, and reports whether any is unanswered.
// The whole track waits for them, so that its flows then start in step.
func (e *Engine) probe(t *track, batch *wire.Batch) (unanswered bool) {
	for _, f := range t.flows {
		if f.state == mustProbe && len(batch.Ranges) < wire.MaxRanges {
			f.state = probing
			batch.Ranges = append(batch.Ranges, f.outbound(e.emptyRange(f)))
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

// startsWith reports whether the candidate's head is a piece that has been read. The mark alone does not tell: a relay
// may store one piece twice, and an origin that was turned back with its memory may give one mark to two pieces.
func (c *candidate) startsWith(tx *store.Tx, piece store.Entry, data []byte) bool {
	switch {
	case c.head.Mark != piece.Mark || c.head.Body.Size() != piece.Body.Size():
		return false
	case c.isOwn() || c.head.Body == piece.Body:
		return true
	case tx.Slow(c.head.Body):
		return false
	}
	stored, err := tx.Read(c.head.Body)
	_, mine := cutVia(stored)
	return err == nil && bytes.Equal(mine, data)
}

func (e *Engine) candidates(tx *store.Tx, t *track) []candidate {
	var all []candidate
	for _, f := range t.flows {
		if f.state != sending || f.cursor >= f.top || f.inFlightBytes > 0 && f.inFlightBytes >= f.creditBytes {
			continue
		}
		if before := e.predecessor(f); before != nil && (before.state != sending || before.cursor-before.base.Position < f.previous.Position) {
			continue
		}
		c := candidate{flow: f, span: e.emptyRange(f), lastPiece: -1}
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
	return all[:min(len(all), wire.MaxRanges)]
}

// fill merges the track's flows in the stream's own order, so a piece that several need is sent once.
func (e *Engine) fill(tx *store.Tx, l *link, t *track, limitBytes int, batch *wire.Batch) (size int) {
	all, now := e.candidates(tx, t), tx.Now()
	var via []byte
	for items := 0; size < limitBytes && len(batch.Pieces) < wire.MaxPieces && items+len(all) <= wire.MaxItems; {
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
		if errors.Is(err, store.ErrDamaged) && e.spoil(tx, next.flow, head.Key) {
			err = nil
		}
		if err != nil {
			next.more = false
			continue
		}
		if !next.isOwn() {
			var path []byte
			if path, data = cutVia(data); len(batch.Pieces) > 0 && !bytes.Equal(path, via) {
				break
			}
			via = path
		}
		batch.Pieces = append(batch.Pieces, wire.Piece{Mark: head.Mark, Age: now - head.Born, Data: data})
		size += len(data) + pieceOverheadBytes
		if head.Key%wire.Stride == 0 && batch.Lane != e.config.Uncounted {
			l.sentMessages++
		}
		for i := range all {
			if c := &all[i]; c.more && c.startsWith(tx, head, data) {
				piece := len(batch.Pieces) - 1
				if c.span.Add(c.head.Key-c.span.Through, uint64(piece-c.lastPiece)) {
					size += runOverheadBytes
				}
				c.lastPiece, c.bytes, items = piece, c.bytes+uint64(len(data)), items+1
				c.advance(tx)
			}
		}
	}
	if via != nil {
		batch.Via = wire.ReadNames(varint.NewReader(via), wire.MaxVia)
	}
	for _, c := range all {
		if c.span.Through > c.span.From {
			batch.Ranges = append(batch.Ranges, c.outbound(c.span))
			c.cursor, c.offered = c.span.Through, max(c.offered, c.span.Through)
			c.inFlight = append(c.inFlight, flight{c.cursor, c.bytes})
			c.inFlightBytes += c.bytes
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

// A relay stores each piece behind the list of relays that it has passed.
func viaPrefix(via []string, site string) []byte {
	if at := slices.Index(via, site); at >= 0 {
		via = via[:at] // it came back while paths were changing
	}
	via = via[:min(len(via), wire.MaxVia-1)]
	names := varint.AppendStrings(varint.AppendStrings(varint.Append(nil, uint64(len(via)+1)), via...), site)
	return append(varint.Append(nil, uint64(len(names))), names...)
}

func cutVia(stored []byte) (via, data []byte) {
	r := varint.NewReader(stored)
	return r.Bytes(len(stored)), r.Rest()
}
