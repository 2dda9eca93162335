package journal

import (
	"slices"

	"github.com/ferrymq/ferry/store/internal/record"
)

const windowBytes = 1 << 20

// scanner reads one segment forwards through a window.
type scanner struct {
	file    File
	salt    record.Salt
	segment Segment
	window  []byte
	start   int64 // the window's offset
	err     error
}

// peek returns size bytes, or nil if the segment does not have them.
func (s *scanner) peek(offset, size int64) []byte {
	if offset+size > s.segment.Bytes || s.err != nil {
		return nil
	}
	if offset < s.start || offset+size > s.start+int64(len(s.window)) {
		length := int(min(max(size, windowBytes), s.segment.Bytes-offset))
		s.window, s.start = slices.Grow(s.window[:0], length)[:length], offset
		if s.err = readFull(s.file, s.window, offset); s.err != nil {
			return nil
		}
	}
	return s.window[offset-s.start:][:size]
}

func (s *scanner) header(offset int64) (record.Header, bool) {
	return s.salt.ReadHeader(s.peek(offset, record.HeaderBytes), record.At(s.segment.Number, offset))
}

// record returns the record at offset, if it is whole.
func (s *scanner) record(offset int64) (h record.Header, changes []byte, ok bool) {
	if h, ok = s.header(offset); ok {
		changes, ok = s.salt.Verify(h, s.peek(offset, h.Bytes()), record.At(s.segment.Number, offset))
	}
	return h, changes, ok
}

// examineTail looks at what follows the last whole record. Unsynced writes
// reach the disk in any order, so a later record alone proves nothing; one that
// was written after the bad bytes had been synced proves damage.
func (s *scanner) examineTail(end int64) (tornBytes int64, damaged bool) {
	for offset := end; offset < s.segment.Bytes; offset++ {
		data := s.peek(offset, min(record.HeaderBytes, s.segment.Bytes-offset))
		if h, ok := s.salt.ReadHeader(data, record.At(s.segment.Number, offset)); ok && int64(h.SyncedOffset) > end {
			// A reused file offers so many offsets that one checksum alone could match by chance.
			if _, _, whole := s.record(offset); whole {
				return 0, true
			}
			tornBytes = offset + 1 - end
		} else if data != nil && data[0] != 0 {
			tornBytes = offset + 1 - end
		}
	}
	return tornBytes, false
}
