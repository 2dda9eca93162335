package predict

import (
	"encoding/binary"
	"errors"
)

const (
	fieldCounters = 1 << 11
	// rememberedBytes is how much of a record the next one is compared with.
	rememberedBytes = 512
	continues       = 0x80 // in a varint's byte
)

var errTooLong = errors.New("a record passes its limit")

// Fields predicts records that are made of varints and short names, and that mostly repeat the one before or count on from it.
// It takes about 5 KiB, and its zero value is ready.
type Fields struct {
	counters [fieldCounters]uint16
	same     mixer
	change   mixer
	last     []byte // the record before, behind its length
	current  []byte
}

// Write codes a record.
func (f *Fields) Write(c *Coder, record []byte) {
	at := f.begin()
	var length [binary.MaxVarintLen64]byte
	for _, part := range [...][]byte{binary.AppendUvarint(length[:0], uint64(len(record))), record} {
		for _, b := range part {
			f.code(c, &at, b)
		}
	}
}

// Read appends a record of at most limit bytes to dst.
func (f *Fields) Read(c *Coder, dst []byte, limit int) ([]byte, error) {
	at, length := f.begin(), 0
	for shift, more := 0, true; more; shift += 7 {
		b := f.code(c, &at, 0)
		if length, more = length|int(b&^continues)<<shift, b >= continues; length > limit || shift > 14 {
			return dst, errTooLong
		}
	}
	for range length {
		dst = append(dst, f.code(c, &at, 0))
	}
	return dst, nil
}

// cursor is a place in a record, and the like place in the one before.
type cursor struct {
	field, offset uint32
	last          []byte
	changes       uint32 // a bit for each byte so far
}

func (f *Fields) begin() cursor {
	f.last, f.current = f.current, f.last[:0]
	return cursor{last: f.last}
}

// code codes a byte as its difference from the like byte of the record before.
func (f *Fields) code(c *Coder, at *cursor, b byte) byte {
	var before, change byte
	if len(at.last) > 0 {
		before = at.last[0]
	}
	table, place := counters(f.counters[:]), at.field<<4|min(at.offset, 15)
	in := contexts{hash(1, place), hash(2, place<<2|at.changes&3), hash(3, at.changes&15), hash(4, min(at.offset, 4)<<1|at.changes&1)}
	if at.changes <<= 1; !table.bit(c, &f.same, &in, 0, b == before) {
		// The top bit seldom changes, so it is kept out of the subtraction.
		in = contexts{hash(5, place), hash(6, 0), hash(7, min(at.offset, 4)), hash(8, uint32(before>>7))}
		change = table.byte(c, &f.change, &in, (b^before)&continues|(b-before)&^continues)
		at.changes++
	}
	b = (change^before)&continues | (change+before)&^continues
	if len(f.current) < rememberedBytes {
		f.current = append(f.current, b)
	}
	at.advance(b)
	return b
}

// advance keeps the two records in step by their fields, since a number's length may change.
func (at *cursor) advance(b byte) {
	if b >= continues {
		if at.offset++; len(at.last) > 0 && at.last[0] >= continues {
			at.last = at.last[1:]
		}
		return
	}
	at.field, at.offset = at.field+1, 0
	for more := true; more && len(at.last) > 0; at.last = at.last[1:] {
		more = at.last[0] >= continues
	}
}
