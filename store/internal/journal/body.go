package journal

import (
	"bytes"
	"slices"

	"github.com/ferrymq/ferry/store/internal/record"
)

func sizeOf(parts [][]byte) (size int64) {
	for _, part := range parts {
		size += int64(len(part))
	}
	return size
}

func join(into []byte, parts [][]byte) {
	for _, part := range parts {
		into = into[copy(into, part):]
	}
}

// beginBody readies a record for one more body. A transaction that outgrows its
// segment leaves its bodies so far in a record without changes. It stays atomic,
// because those bodies mean nothing until its last record refers to them.
func (l *Log) beginBody(size int64) error {
	if l.OpenBytes() > record.HeaderBytes && l.segmentFull() {
		if err := l.Finish(nil); err != nil {
			return err
		}
	}
	if err := l.checkSize(record.BodyHeaderBytes + size); err != nil {
		return err
	}
	l.Begin()
	l.bodies++
	return nil
}

// AddBody copies the concatenation of parts into the current transaction.
func (l *Log) AddBody(parts [][]byte) (record.Position, uint32, error) {
	size := sizeOf(parts)
	if err := l.beginBody(size); err != nil {
		return 0, 0, err
	}
	framed := l.reserve(record.BodyHeaderBytes + int(size))
	join(framed.data[record.BodyHeaderBytes:], parts)
	l.unsealed = append(l.unsealed, framed)
	return framed.at, uint32(size), nil
}

// minDraftBytes is the size above which a buffer of its own costs a body next to nothing.
const minDraftBytes = 32 << 10

// Draft is a large body that stays out of the log until something refers to it.
type Draft struct {
	framed []byte
	at     record.Position // 0 until it is added
}

// NewDraft copies the concatenation of parts. It returns nil if that is too small, or too large, for a draft.
func NewDraft(parts [][]byte) *Draft {
	size := sizeOf(parts)
	if size <= minDraftBytes || size > record.MaxBytes {
		return nil
	}
	// Unlike make, Join does not clear the memory that it is about to fill. The room at the end is for the record's changes.
	framed := bytes.Join(slices.Concat([][]byte{padding[:record.BodyHeaderBytes]}, parts, [][]byte{padding[:minChunkBytes]}), nil)
	return &Draft{framed: framed[:len(framed)-minChunkBytes]}
}

// Bytes returns the body, which is never changed afterwards.
func (d *Draft) Bytes() []byte {
	return d.framed[record.BodyHeaderBytes:len(d.framed):len(d.framed)]
}

// AddDraft puts a draft into the current transaction, once however often it is called.
func (l *Log) AddDraft(d *Draft) (record.Position, error) {
	if d.at != 0 {
		return d.at, nil
	}
	if err := l.beginBody(int64(len(d.Bytes()))); err != nil {
		return 0, err
	}
	copied := l.fits(len(d.framed))
	if !copied {
		l.addChunk(d.framed)
	}
	framed := l.reserve(len(d.framed))
	if copied {
		copy(framed.data, d.framed)
	}
	l.unsealed = append(l.unsealed, framed)
	d.at = framed.at
	return d.at, nil
}

// sealBodies gives bodies their checksums, and empties the list. Nothing reads a checksum while its body
// is in the tail, so the Writer does this with no lock, unless the bodies must go to other replicas first.
func sealBodies(salt record.Salt, bodies []span) []span {
	for _, body := range bodies {
		salt.SealBody(body.data, body.at)
	}
	clear(bodies)
	return bodies[:0]
}
