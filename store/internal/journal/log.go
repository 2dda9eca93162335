package journal

import (
	"fmt"
	"sort"

	"github.com/ferrymq/ferry/store/internal/record"
)

const (
	minChunkBytes = 1 << 10
	maxChunkBytes = 256 << 10
	// maxTailBytes bounds the written records kept in memory for readers close behind.
	maxTailBytes = 16 << 20
	// maxSegmentBodies bounds the table that compaction keeps of one segment's bodies.
	maxSegmentBodies = 1 << 18
)

// Segment is one file of the log, with the length of its header and records.
type Segment struct {
	Number uint32
	Bytes  int64
}

// span is a stretch of one segment in memory. Its buffer is never reused, so
// the bodies in it can be handed out without a copy.
type span struct {
	at   record.Position
	data []byte
}

func (s span) end() record.Position { return s.at + record.Position(len(s.data)) }

// finished is the parts of a record that its mirror takes.
type finished struct {
	header  span
	changes []byte
}

// Batch is a series of whole records on their way to the Writer.
type Batch struct {
	pieces   []span
	records  []finished
	unsealed []span // its bodies, until the Writer has given them checksums
	next     int    // the first piece that is not written
	copied   int    // the first record that the mirror has not been given
	stamped  bool
	// End is the position after the last record, and Total the log's Total at that point.
	End   record.Position
	Total int64
}

// Pending reports whether some of the batch is not written yet.
func (b *Batch) Pending() bool { return b.next < len(b.pieces) }

// PendingBytes returns how much that is.
func (b *Batch) PendingBytes() (bytes int64) {
	for _, piece := range b.pieces[b.next:] {
		bytes += int64(len(piece.data))
	}
	return bytes
}

// Log builds records in memory and finds bodies, in memory or on disk.
type Log struct {
	salt         record.Salt
	segmentBytes int64
	segments     []Segment
	bodies       int // in the last segment
	roll         bool
	total        int64

	end       record.Position
	taken     record.Position // what lies before was given to the Writer
	written   record.Position
	trimmedAt record.Position // the end at the last TrimCaches

	tail       []span
	tailBytes  int
	chunkBytes int
	open       span       // the header of the record being built
	records    []finished // that are not taken yet
	unsealed   []span     // bodies that have no checksum yet

	reader reader
}

// End returns the position after the last byte.
func (l *Log) End() record.Position { return l.end }

// Total returns the number of bytes added since the log was opened.
func (l *Log) Total() int64 { return l.total }

// Segments returns the segments, oldest first. The result is valid until the log changes.
func (l *Log) Segments() []Segment {
	l.segments[len(l.segments)-1].Bytes = l.end.Offset()
	return l.segments
}

// Roll makes the next record start a new segment.
func (l *Log) Roll() { l.roll = true }

// OpenBytes returns the size so far of the record being built, or 0 if there is none.
func (l *Log) OpenBytes() int64 {
	if l.open.data == nil {
		return 0
	}
	return int64(l.end - l.open.at)
}

// Begin starts a record unless one is being built, and returns the segment that it lies in.
func (l *Log) Begin() uint32 {
	if l.open.data == nil {
		if l.roll || l.segmentFull() {
			next := l.end.Segment() + 1
			l.segments = append(l.Segments(), Segment{Number: next})
			l.end, l.bodies, l.roll = record.At(next, HeaderBytes), 0, false
		}
		l.open = l.reserve(record.HeaderBytes)
	}
	return l.end.Segment()
}

func (l *Log) segmentFull() bool {
	return l.end.Offset() >= l.segmentBytes || l.bodies >= maxSegmentBodies
}

func (l *Log) checkSize(moreBytes int64) error {
	if size := max(l.OpenBytes(), record.HeaderBytes) + moreBytes; size > record.MaxBytes {
		return fmt.Errorf("a record of %d bytes is over the limit of %d; split the transaction", size, record.MaxBytes)
	}
	return nil
}

// Finish ends the current record with its changes.
func (l *Log) Finish(changes []byte) error {
	l.Begin()
	err := l.checkSize(int64(len(changes)))
	if err == nil {
		l.salt.Describe(l.open.data, l.open.at, int(l.end-l.open.end()), changes)
		kept := l.reserve(len(changes)).data
		copy(kept, changes)
		l.records = append(l.records, finished{l.open, kept})
	}
	l.open = span{}
	return err
}

// fits reports whether the last chunk can take size more bytes.
func (l *Log) fits(size int) bool {
	last := len(l.tail) - 1
	return last >= 0 && l.tail[last].end() == l.end && cap(l.tail[last].data)-len(l.tail[last].data) >= size
}

func (l *Log) addChunk(buffer []byte) {
	l.tail = append(l.tail, span{at: l.end, data: buffer[:0]})
	l.tailBytes += cap(buffer)
}

func (l *Log) reserve(size int) span {
	if !l.fits(size) {
		l.chunkBytes = min(max(2*l.chunkBytes, minChunkBytes), maxChunkBytes)
		capacity := l.chunkBytes
		if size > capacity/2 {
			capacity = size + minChunkBytes
		}
		l.addChunk(make([]byte, 0, capacity))
	}
	chunk := &l.tail[len(l.tail)-1]
	start := len(chunk.data)
	chunk.data = chunk.data[:start+size]
	reserved := span{at: l.end, data: chunk.data[start : start+size : start+size]}
	l.end += record.Position(size)
	l.total += int64(size)
	return reserved
}

// chunkAfter returns the index of the first chunk of the tail that ends after at.
func (l *Log) chunkAfter(at record.Position) int {
	return sort.Search(len(l.tail), func(i int) bool { return l.tail[i].end() > at })
}

// Take refills a batch that is not pending with the records finished since the last call.
func (l *Log) Take(b *Batch) {
	b.pieces, b.next, b.copied, b.stamped = b.pieces[:0], 0, 0, false
	for _, chunk := range l.tail[l.chunkAfter(l.taken):] {
		if chunk.at < l.taken {
			chunk = span{at: l.taken, data: chunk.data[l.taken-chunk.at:]}
		}
		b.pieces = append(b.pieces, chunk)
	}
	b.records, l.records = l.records, b.records[:0]
	b.unsealed, l.unsealed = l.unsealed, b.unsealed[:0]
	b.End, b.Total, l.taken = l.end, l.total, l.end
}

// Written notes that everything before end is synced, and so can be read from the files.
func (l *Log) Written(end record.Position) {
	l.written = end
	for l.tailBytes > maxTailBytes && l.tail[0].end() <= end {
		l.dropChunk()
	}
}

// Abandon gives up on writing the finished records, so that a stopped store's memory stays bounded.
func (l *Log) Abandon() {
	l.records, l.unsealed, l.taken = nil, nil, l.end
	for l.tailBytes > maxTailBytes {
		l.dropChunk()
	}
}

func (l *Log) dropChunk() {
	l.tailBytes -= cap(l.tail[0].data)
	l.tail[0] = span{}
	l.tail = l.tail[1:]
}

// TrimCaches releases the large bodies read, and the records that were already there at the previous call.
// A quiet log also drops what it has read ahead, and goes back to small buffers.
func (l *Log) TrimCaches(quiet bool) {
	for len(l.tail) > 0 && l.tail[0].end() <= min(l.trimmedAt, l.written) {
		l.dropChunk()
	}
	l.reader.large = largeBodies{}
	if l.trimmedAt = l.end; quiet {
		l.chunkBytes, l.reader.blocks = 0, nil
	}
}

// Forget drops the oldest segment, before its file is removed.
func (l *Log) Forget() {
	l.reader.release(l.segments[0].Number)
	l.segments = l.segments[1:]
}

// Release closes a segment's file, which the next read opens again.
func (l *Log) Release(number uint32) { l.reader.release(number) }
