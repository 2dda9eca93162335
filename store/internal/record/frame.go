// Package record defines the bytes of the log: how a record is framed and
// checksummed, and how the changes inside it are encoded.
//
// A record is a header, then its bodies, then its changes. Each of the three
// has checksums of its own, and the changes refer to no earlier record's, so a
// reader can step over one damaged record and understand the next.
package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/ferrymq/ferry/store/varint"
)

const (
	// HeaderBytes is the size of a record's header.
	HeaderBytes = 20
	// BodyHeaderBytes is the size of the length and checksum before each body.
	BodyHeaderBytes = 8
	// MaxBytes is the largest record. With the largest segment it keeps offsets within 31 bits.
	MaxBytes = 1 << 30
)

// ErrMalformed reports bytes that no release of this format would have written.
var ErrMalformed = errors.New("malformed data")

// Malformed returns ErrMalformed if any of a reader's fields was.
func Malformed(r *varint.Reader) error {
	if r.Err() != nil {
		return ErrMalformed
	}
	return nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum returns the CRC32C of data.
func Checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

// Position is a place in the log. Later places compare greater.
type Position uint64

// At returns the position of a byte offset in a segment.
func At(segment uint32, offset int64) Position { return Position(segment)<<32 | Position(offset) }

// Segment returns the number of the position's segment.
func (p Position) Segment() uint32 { return uint32(p >> 32) }

// Offset returns the position's byte offset in its segment.
func (p Position) Offset() int64 { return int64(uint32(p)) }

func (p Position) String() string { return fmt.Sprintf("segment %d, byte %d", p.Segment(), p.Offset()) }

// Salt is a store's random identity. It is mixed into every checksum together
// with the position, so bytes from another place, another store or a message
// that imitates a record never pass for one.
type Salt uint64

func (s Salt) sum(at Position, data []byte) uint32 {
	seed := (uint64(s) ^ uint64(at)) * 0x9e3779b97f4a7c15
	return crc32.Update(uint32(seed>>32), castagnoli, data)
}

// Header describes a record.
type Header struct {
	BodyBytes   uint32
	ChangeBytes uint32
	// SyncedOffset says how much of this segment was on disk before this record
	// was written. It tells damage to synced data from a torn tail.
	SyncedOffset uint32
	changeSum    uint32
}

// Bytes returns the size of the whole record.
func (h Header) Bytes() int64 { return HeaderBytes + int64(h.BodyBytes) + int64(h.ChangeBytes) }

// Describe fills in the part of a header that is known when its record ends.
func (s Salt) Describe(header []byte, at Position, bodyBytes int, changes []byte) {
	binary.LittleEndian.PutUint32(header, uint32(bodyBytes))
	binary.LittleEndian.PutUint32(header[4:], uint32(len(changes)))
	binary.LittleEndian.PutUint32(header[8:], s.sum(at, changes))
}

// Stamp completes a described header just before it is written.
func (s Salt) Stamp(header []byte, at Position, syncedOffset int64) {
	binary.LittleEndian.PutUint32(header[12:], uint32(syncedOffset))
	binary.LittleEndian.PutUint32(header[16:], s.sum(at, header[:16]))
}

// ReadHeader reports whether data starts with the header of a record written at that position.
func (s Salt) ReadHeader(data []byte, at Position) (Header, bool) {
	if len(data) < HeaderBytes {
		return Header{}, false
	}
	h := decodeHeader(data)
	if h.Bytes() == HeaderBytes || h.Bytes() > MaxBytes || int64(h.SyncedOffset) > at.Offset() {
		return Header{}, false
	}
	return h, binary.LittleEndian.Uint32(data[16:]) == s.sum(at, data[:16])
}

func decodeHeader(data []byte) Header {
	return Header{
		BodyBytes:    binary.LittleEndian.Uint32(data),
		ChangeBytes:  binary.LittleEndian.Uint32(data[4:]),
		changeSum:    binary.LittleEndian.Uint32(data[8:]),
		SyncedOffset: binary.LittleEndian.Uint32(data[12:]),
	}
}

// Verify checks the whole record that h describes, and returns its changes.
func (s Salt) Verify(h Header, data []byte, at Position) (changes []byte, ok bool) {
	if int64(len(data)) < h.Bytes() {
		return nil, false
	}
	end := HeaderBytes + int(h.BodyBytes)
	for offset := HeaderBytes; offset < end; {
		body, ok := s.ReadBody(data[offset:end], at+Position(offset))
		if !ok {
			return nil, false
		}
		offset += BodyHeaderBytes + len(body)
	}
	changes = data[end:h.Bytes()]
	return changes, s.VerifyChanges(h, changes, at)
}

// VerifyChanges checks only the changes of the record that h describes.
func (s Salt) VerifyChanges(h Header, changes []byte, at Position) bool {
	return int64(len(changes)) == int64(h.ChangeBytes) && s.sum(at, changes) == h.changeSum
}

// SizeOf returns the size of the record whose header has been described.
func SizeOf(header []byte) int64 {
	return Header{BodyBytes: binary.LittleEndian.Uint32(header), ChangeBytes: binary.LittleEndian.Uint32(header[4:])}.Bytes()
}

// SealBody fills in the header of a body whose bytes follow it in framed.
func (s Salt) SealBody(framed []byte, at Position) {
	binary.LittleEndian.PutUint32(framed[4:], uint32(len(framed)-BodyHeaderBytes))
	binary.LittleEndian.PutUint32(framed, s.sum(at, framed[4:]))
}

// ReadBody checks the body at the start of data and returns its bytes.
func (s Salt) ReadBody(data []byte, at Position) ([]byte, bool) {
	if len(data) < BodyHeaderBytes {
		return nil, false
	}
	end := BodyHeaderBytes + int64(binary.LittleEndian.Uint32(data[4:]))
	if end > int64(len(data)) || binary.LittleEndian.Uint32(data) != s.sum(at, data[4:end]) {
		return nil, false
	}
	return data[BodyHeaderBytes:end:end], true
}
