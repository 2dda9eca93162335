// Package wire is the format of the batches and receipts that sites exchange.
// docs/internals/lane-protocol.md describes it.
package wire

import (
	"encoding/binary"

	"github.com/ferrymq/ferry/store/varint"
)

// MaxNameBytes bounds a site's or a lane's name.
const MaxNameBytes = 4096

// Bit is 1 for true and 0 for false.
func Bit(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

// appendOptional appends one number for each of count items, leaving out the zeros at the end unless more follows.
func appendOptional(dst []byte, count int, more bool, number func(i int) uint64) []byte {
	for !more && count > 0 && number(count-1) == 0 {
		count--
	}
	for i := range count {
		dst = binary.AppendUvarint(dst, number(i))
	}
	return dst
}

// ReadName reads a site's or a lane's name.
func ReadName(r *varint.Reader) string { return r.Text(MaxNameBytes) }

// ReadNames reads a count and that many names.
func ReadNames(r *varint.Reader, limit int) (names []string) {
	for range r.Count(limit) {
		names = append(names, ReadName(r))
	}
	return names
}
