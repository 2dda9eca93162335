package lanes

import (
	"errors"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/federation/internal/signing"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/varint"
)

// segment is a range as its origin signed it. A relay keeps and passes it on whole, or the signature would not hold.
//
// Its pieces are in the flow's list, where other destinations share them. The rest is an entry in the flow's list
// of segments, whose key is Through, whose mark names the signing key, and whose Born is when the pieces had their ages.
type segment struct {
	wire.Range // without Runs, and with a tree that holds only the path from its leaf
	via        []byte
	items      []item
}

type item struct {
	position uint64
	piece    wire.Piece
}

// appendSegment encodes a verified range. The pieces up to start go in too, since the flow's list has that stretch from another segment.
func appendSegment(dst []byte, batch *wire.Batch, span *wire.Range, start uint64) []byte {
	dst = varint.Append(dst, recordFormat, start, span.From, span.FromTag, span.Previous.Epoch, span.Previous.Position, wire.Bit(span.PreviousDone))
	dst = varint.Append(varint.AppendBytes(dst, span.Tree.Signature), span.Tree.SignedAt, span.Tree.Version, span.Leaf)
	for node := span.Leaf; node > 1; node /= 2 {
		dst = wire.AppendHash(dst, span.Tree.Nodes[node^1])
	}
	for position, index := range span.Items {
		if position > start {
			break
		}
		piece := batch.Pieces[index]
		dst = varint.AppendBytes(varint.Append(dst, position, piece.Mark, wire.Millis(piece.Age)), piece.Data)
	}
	return dst
}

func decodeSegment(stored []byte) (s segment, start uint64, err error) {
	r := varint.NewReader(stored)
	if r.Uint() != recordFormat {
		r.Fail(errors.New("it is in an unknown format"))
	}
	start, s.From, s.FromTag = r.Uint(), r.Uint(), r.Uint()
	s.Previous, s.PreviousDone = wire.Ending{Epoch: r.Uint(), Position: r.Uint()}, r.Uint() == 1
	s.Tree = &wire.Tree{Signature: wire.ReadSignature(r), SignedAt: r.Uint(), Version: r.Uint(), Nodes: map[uint64]wire.Hash{}}
	s.Leaf = r.Uint()
	for node := s.Leaf; node > 1; node /= 2 {
		s.Tree.Nodes[node^1] = wire.ReadHash(r)
	}
	for r.More() {
		s.items = append(s.items, item{r.Uint(), wire.Piece{Mark: r.Uint(), Age: wire.ReadMillis(r), Data: r.Bytes(wire.WholeBytes)}})
	}
	return s, start, r.Err()
}

// keep stores a segment that reaches from the flow's top, or below it, to beyond it.
func (r *relay) keep(tx *store.Tx, f *flow, copies *relayCopies, span *wire.Range) {
	batch, before, leading := copies.batch, f.heldBytes(), f.leading
	agedAt := (tx.Now() - span.Waited).Truncate(time.Millisecond) // as the store will cut it, so that ages come back exact
	for position, index := range span.Items {
		if piece := &batch.Pieces[index]; position > f.top {
			tx.Append(f.list, store.Entry{Key: position, Mark: piece.Mark, Born: agedAt - piece.Age, Body: copies.body(tx, r.config.Site, index)})
			if position%wire.Stride != 0 {
				f.leading++
			}
		}
	}
	r.scratch = appendSegment(r.scratch[:0], batch, span, f.top)
	tx.Append(f.segments, store.Entry{Key: span.Through, Mark: signing.KeyID(span.Tree.Signature), Born: agedAt, Body: tx.Write(r.scratch)})
	r.heldBytes += f.heldBytes() - before
	f.raiseTop(tx, span.Through)
	f.written = f.top
	if f.leading != leading || f.top > f.list.Last() {
		f.save(tx)
	}
}

// read gives the segment of an entry, with its items appended to a buffer. If it reports false,
// the flow waits for a slow disk or has gone back to before some damage.
func (r *relay) read(tx *store.Tx, f *flow, entry store.Entry, buffer []item) (s segment, ok bool) {
	if f.mustLoad(tx, entry) {
		return s, false
	}
	stored, err := tx.Read(entry.Body)
	var start uint64
	if err == nil {
		s, start, err = decodeSegment(stored)
	}
	if err != nil {
		r.refetch(tx, f, entry.Key-1)
		return s, false
	}
	s.To, s.Attempt, s.Through, s.Waited = f.to, f.attempt, entry.Key, tx.Now()-entry.Born
	s.items = append(buffer, s.items...)
	for piece, found := tx.Next(f.list, start); found && piece.Key <= entry.Key; piece, found = tx.Next(f.list, piece.Key) {
		if f.mustLoad(tx, piece) {
			return s, false
		}
		data, err := tx.Read(piece.Body)
		if err != nil {
			r.refetch(tx, f, piece.Key-1)
			return s, false
		}
		s.via, data = cutVia(data)
		s.items = append(s.items, item{piece.Key, wire.Piece{Mark: piece.Mark, Age: entry.Born - piece.Born, Data: data}})
		if piece.Key == entry.Key {
			break
		}
	}
	return s, true
}

// wholeSegments is where the last segment that lies at or below a position ends, or 0.
func (f *flow) wholeSegments(tx *store.Tx, position uint64) (end uint64) {
	for entry, ok := tx.Next(f.segments, 0); ok && entry.Key <= position; entry, ok = tx.Next(f.segments, entry.Key) {
		end = entry.Key
	}
	return end
}

// heldBytes is what a relayed flow takes of the relay's space.
func (f *flow) heldBytes() int64 { return f.list.Bytes() + f.segments.Bytes() }
