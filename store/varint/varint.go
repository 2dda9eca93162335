// Package varint reads and writes the fields that Ferry's stored and wire formats are made of:
// varints, and byte strings behind their length. Bad input gives an error, never a panic.
package varint

import (
	"encoding/binary"
	"errors"
	"math"
)

var (
	errNumber = errors.New("a number is cut short or too large")
	errLength = errors.New("a count or length passes its limit")
)

// NoLimit bounds a count or a length only by the bytes that are left.
const NoLimit = math.MaxInt

// Append appends each number as an unsigned varint.
func Append(dst []byte, numbers ...uint64) []byte {
	for _, number := range numbers {
		dst = binary.AppendUvarint(dst, number)
	}
	return dst
}

// AppendBytes appends value behind its length.
func AppendBytes[T string | []byte](dst []byte, value T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(value))), value...)
}

// AppendStrings appends each string behind its length.
func AppendStrings(dst []byte, values ...string) []byte {
	for _, value := range values {
		dst = AppendBytes(dst, value)
	}
	return dst
}

// Reader takes fields from the front of a buffer. After the first malformed
// field every read returns zero, so a caller checks Err once, at the end.
type Reader struct {
	rest []byte
	err  error
}

// NewReader reads from data without copying it.
func NewReader(data []byte) *Reader { return &Reader{rest: data} }

// Err is the first failure.
func (r *Reader) Err() error { return r.err }

// Rest is what has not been read. It is empty after a failure.
func (r *Reader) Rest() []byte { return r.rest }

// More reports whether bytes remain.
func (r *Reader) More() bool { return len(r.rest) > 0 }

// Fail ends the reading, for a field that is well formed but not allowed.
func (r *Reader) Fail(err error) {
	if r.err == nil {
		r.rest, r.err = nil, err
	}
}

// Byte reads one byte.
func (r *Reader) Byte() byte {
	if !r.More() {
		r.Fail(errNumber)
		return 0
	}
	b := r.rest[0]
	r.rest = r.rest[1:]
	return b
}

// Uint reads an unsigned varint.
func (r *Reader) Uint() uint64 {
	value, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.Fail(errNumber)
		return 0
	}
	r.rest = r.rest[n:]
	return value
}

// Uint32 reads an unsigned varint that must fit 32 bits.
func (r *Reader) Uint32() uint32 {
	value := r.Uint()
	if value > math.MaxUint32 {
		r.Fail(errNumber)
		return 0
	}
	return uint32(value)
}

// Int reads a signed varint.
func (r *Reader) Int() int64 {
	folded := r.Uint()
	return int64(folded>>1) ^ -int64(folded&1)
}

// Optional reads a trailing number that an earlier release did not write, and gives 0 if it is absent.
func (r *Reader) Optional() uint64 {
	if !r.More() {
		return 0
	}
	return r.Uint()
}

// Count reads how many items follow, each of which takes at least a byte.
func (r *Reader) Count(limit int) int {
	count := r.Uint()
	if count > uint64(min(limit, len(r.rest))) {
		r.Fail(errLength)
		return 0
	}
	return int(count)
}

// Bytes reads what AppendBytes wrote. The result shares the reader's buffer.
func (r *Reader) Bytes(limit int) []byte {
	length := r.Count(limit)
	value := r.rest[:length:length]
	r.rest = r.rest[length:]
	return value
}

// Text is Bytes copied into a string.
func (r *Reader) Text(limit int) string { return string(r.Bytes(limit)) }
