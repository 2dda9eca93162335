package journal

import (
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/ferrymq/ferry/store/internal/record"
)

// ChunkBytes is the most data that one chunk carries.
const ChunkBytes = 512 << 10

var (
	// ErrBehind reports records that cannot be added because earlier ones are missing, or because they arrived damaged.
	ErrBehind = errors.New("the log lacks earlier records")
	// ErrDiverged reports records that this log can never take.
	ErrDiverged = errors.New("the log cannot be continued where the other replicas continue theirs")
)

// Outgoing is a chunk whose data is still in the log's buffers.
type Outgoing struct {
	record.Chunk
	parts [][]byte
}

// Encode copies the chunk. It needs no lock, but must come before the records go to the Writer.
func (o Outgoing) Encode() []byte {
	out := o.AppendHeader(make([]byte, 0, record.ChunkHeaderBytes+sizeOf(o.parts)))
	for _, part := range o.parts {
		out = append(out, part...)
	}
	return out
}

// recordFrom returns the index of the first record that is not taken and starts at or after a position.
func (l *Log) recordFrom(at record.Position) int {
	return sort.Search(len(l.records), func(i int) bool { return l.records[i].header.at >= at })
}

// After cuts the finished records after a position, which must not have been taken, into chunks.
func (l *Log) After(previous record.Position) (chunks []Outgoing) {
	l.unsealed = sealBodies(l.salt, l.unsealed)
	for records := l.records[l.recordFrom(previous):]; len(records) > 0; {
		c := record.Chunk{Previous: previous, At: records[0].header.at}
		for len(records) > 0 && records[0].header.at == c.End() {
			size := uint32(record.SizeOf(records[0].header.data))
			if c.Bytes > 0 && c.Bytes+size > ChunkBytes {
				break
			}
			c.Bytes, records = c.Bytes+size, records[1:]
		}
		for ; c.Offset < c.Bytes; c.Offset += ChunkBytes {
			out, from := Outgoing{Chunk: c}, c.At+record.Position(c.Offset)
			l.eachPiece(from, min(from+ChunkBytes, c.End()), func(piece span) { out.parts = append(out.parts, piece.data) })
			chunks = append(chunks, out)
		}
		previous = c.End()
	}
	return chunks
}

// eachPiece visits the tail between two positions. An empty piece starts a segment.
func (l *Log) eachPiece(from, to record.Position, visit func(span)) {
	for _, piece := range l.tail[l.chunkAfter(from):] {
		if piece.at > to || piece.at == to && len(piece.data) > 0 {
			return
		}
		start, end := max(from, piece.at), min(to, piece.end())
		visit(span{at: start, data: piece.data[start-piece.at : end-piece.at]})
	}
}

// TakeThrough is Take for only the records up to a position.
func (l *Log) TakeThrough(b *Batch, end record.Position) {
	l.unsealed = sealBodies(l.salt, l.unsealed)
	b.pieces, b.next, b.copied, b.stamped = b.pieces[:0], 0, 0, false
	l.eachPiece(l.taken, end, func(piece span) { b.pieces = append(b.pieces, piece) })
	count := l.recordFrom(end)
	b.records = append(b.records[:0], l.records[:count]...)
	l.records = slices.Delete(l.records, 0, count)
	b.End, b.Total, l.taken = end, l.TotalAt(end), end
}

// TotalAt returns what Total was when the log ended at a position.
func (l *Log) TotalAt(at record.Position) int64 { return l.total - BytesAfter(l.Segments(), at) }

// BytesAfter returns the size of the records that some segments have after a position.
func BytesAfter(segments []Segment, at record.Position) (bytes int64) {
	for _, segment := range slices.Backward(segments) {
		if segment.Number <= at.Segment() {
			if segment.Number == at.Segment() {
				bytes += max(segment.Bytes-at.Offset(), 0)
			}
			break
		}
		bytes += segment.Bytes - HeaderBytes
	}
	return bytes
}

// Extend adds another replica's whole records at the positions that they have there, and
// visits them. It skips those that the log has. After ErrBehind or ErrDiverged it has changed nothing.
func (l *Log) Extend(c record.Chunk, visit Visitor) error {
	switch starts := c.At > l.end; {
	case c.End() <= l.end:
		return nil
	case c.Previous > l.end:
		return ErrBehind
	case starts && (c.Previous != l.end || c.At != record.At(l.end.Segment()+1, HeaderBytes)), !starts && l.roll:
		return ErrDiverged
	case !starts:
		c.At, c.Data = l.end, c.Data[l.end-c.At:]
	}
	var changeBytes []int
	for offset := 0; offset < len(c.Data); {
		at := c.At + record.Position(offset)
		size, changes, ok := l.salt.VerifyUnstamped(c.Data[offset:], at)
		if !ok {
			return fmt.Errorf("%w: the one at %v arrived damaged", ErrBehind, at)
		}
		changeBytes, offset = append(changeBytes, len(changes)), offset+size
	}
	if c.At != l.end {
		l.segments = append(l.Segments(), Segment{Number: c.At.Segment()})
		l.end, l.bodies, l.roll = c.At, 0, false
	}
	if len(c.Data) == 0 {
		l.addChunk(nil)
		return nil
	}
	rest := l.reserve(len(c.Data))
	copy(rest.data, c.Data)
	for _, bytes := range changeBytes {
		size := int(record.SizeOf(rest.data))
		r := finished{header: span{rest.at, rest.data[:record.HeaderBytes]}, changes: rest.data[size-bytes : size]}
		l.records, l.bodies = append(l.records, r), l.bodies+1
		if err := visit(rest.at, r.changes); err != nil {
			return err
		}
		rest = span{rest.at + record.Position(size), rest.data[size:]}
	}
	return nil
}

// Bounds returns the extent's oldest segment and its end.
func (e Extent) Bounds() (first uint32, end record.Position) {
	last := e.segments[len(e.segments)-1]
	return e.segments[0].Number, record.At(last.Number, last.Bytes)
}

// Stream emits the records after a position. It verifies each, and returns a Fault
// rather than pass damage on. A chunk's data is valid during the call only.
func (e Extent) Stream(previous record.Position, emit func(record.Chunk) error) error {
	var window []byte
	for _, segment := range e.segments {
		if record.At(segment.Number, segment.Bytes) <= previous {
			continue
		}
		s := e.folder.scan(e.folder.path(segment.Number), e.salt, segment.Number, window)
		err := s.stream(previous, segment.Bytes, emit)
		if s.close(); err != nil {
			return err
		}
		window, previous = s.window, record.At(segment.Number, segment.Bytes)
	}
	return nil
}

// Verify reads the first segment after a given one. It returns that one's number, or 0 if there is none, and any Fault.
func (e Extent) Verify(after uint32) (uint32, error) {
	i := slices.IndexFunc(e.segments, func(s Segment) bool { return s.Number > after })
	if i < 0 {
		return 0, nil
	}
	e.segments = e.segments[i : i+1]
	return e.segments[0].Number, e.Stream(0, func(record.Chunk) error { return nil })
}

func (s *scanner) stream(previous record.Position, end int64, emit func(record.Chunk) error) error {
	c := record.Chunk{Previous: previous, At: max(previous, record.At(s.number, HeaderBytes))}
	if end == HeaderBytes {
		return emit(c)
	}
	for ; c.At.Offset() < end; c = (record.Chunk{Previous: c.End(), At: c.End()}) {
		s.peek(c.At.Offset(), min(ChunkBytes, end-c.At.Offset())) // so that one window holds the chunk
		for offset := c.At.Offset(); offset < end; offset = c.End().Offset() {
			if h, ok := s.header(offset); ok && c.Bytes > 0 && int64(c.Bytes)+h.Bytes() > ChunkBytes {
				break
			}
			h, _, ok := s.record(offset)
			if s.err != nil {
				return s.err
			} else if !ok {
				return Fault{Segment: s.number, What: fmt.Sprintf("the record at byte %d fails its checksum", offset)}
			}
			c.Bytes += uint32(h.Bytes())
		}
		for data := range slices.Chunk(s.peek(c.At.Offset(), int64(c.Bytes)), ChunkBytes) {
			c.Data = data
			if err := emit(c); err != nil {
				return err
			}
			c.Offset += ChunkBytes
		}
	}
	return s.err
}
