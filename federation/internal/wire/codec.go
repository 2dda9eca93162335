// Package wire is the format of the batches and receipts that sites exchange.
// docs/internals/lane-protocol.md describes it.
package wire

import (
	"encoding/binary"
	"errors"
)

// MaxNameBytes bounds a site's or a lane's name.
const MaxNameBytes = 4096

// AppendNumbers appends each number as an unsigned varint.
func AppendNumbers(dst []byte, numbers ...uint64) []byte {
	for _, number := range numbers {
		dst = binary.AppendUvarint(dst, number)
	}
	return dst
}

// AppendNames appends each name behind its length.
func AppendNames(dst []byte, names ...string) []byte {
	for _, name := range names {
		dst = append(binary.AppendUvarint(dst, uint64(len(name))), name...)
	}
	return dst
}

// Bit is 1 for true and 0 for false.
func Bit(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

// Reader takes fields from the front of a buffer. After the first failure every field is zero.
type Reader struct {
	rest []byte
	err  error
}

// NewReader reads from data without copying it.
func NewReader(data []byte) *Reader { return &Reader{rest: data} }

// Err is the first failure.
func (r *Reader) Err() error { return r.err }

// Rest is what has not been read.
func (r *Reader) Rest() []byte { return r.rest }

func (r *Reader) fail(why string) {
	if r.err == nil {
		r.rest, r.err = nil, errors.New(why)
	}
}

// Number reads an unsigned varint.
func (r *Reader) Number() uint64 {
	number, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.fail("a number is cut short or too large")
		return 0
	}
	r.rest = r.rest[n:]
	return number
}

// Optional reads a number that an earlier release did not write, and gives 0 if it is absent.
func (r *Reader) Optional() uint64 {
	if len(r.rest) == 0 {
		return 0
	}
	return r.Number()
}

// appendOptional appends one number for each of count items, leaving out the zeros at the end.
// They must be written once a field is added after them.
func appendOptional(dst []byte, count int, number func(i int) uint64) []byte {
	for count > 0 && number(count-1) == 0 {
		count--
	}
	for i := range count {
		dst = binary.AppendUvarint(dst, number(i))
	}
	return dst
}

// Count reads how many items follow, each of which takes at least a byte.
func (r *Reader) Count(limit int) int {
	count := r.Number()
	if count > uint64(min(limit, len(r.rest))) {
		r.fail("a count or length passes its limit")
		return 0
	}
	return int(count)
}

// Bytes reads bytes behind their length.
func (r *Reader) Bytes(limit int) []byte {
	length := r.Count(limit)
	field := r.rest[:length:length]
	r.rest = r.rest[length:]
	return field
}

// Name reads a name behind its length.
func (r *Reader) Name() string { return string(r.Bytes(MaxNameBytes)) }

// Names reads a count and that many names.
func (r *Reader) Names(limit int) []string {
	var names []string
	for range r.Count(limit) {
		names = append(names, r.Name())
	}
	return names
}
