package journal

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/ferrymq/ferry/store/internal/osdisk"
	"github.com/ferrymq/ferry/store/internal/record"
)

const windowBytes = 1 << 20

// scanner reads one file forwards through a window. One that is missing, or too damaged to be opened, reads as empty.
type scanner struct {
	file       File
	salt       record.Salt
	number     uint32
	size       int64
	window     []byte
	start      int64 // the window's offset
	err        error
	unopenable error
}

func (f Folder) scan(path string, salt record.Salt, number uint32, window []byte) scanner {
	s := scanner{salt: salt, number: number, window: window[:0]}
	if file, err := f.Disk.Open(path, false); err == nil {
		s.file = file
		s.size, s.err = file.Size()
	} else if !errors.Is(err, fs.ErrNotExist) {
		s.err = err
	}
	if osdisk.IsUnreadable(s.err) {
		s.unopenable, s.err = s.err, nil
	}
	return s
}

func (s *scanner) close() {
	if s.file != nil {
		_ = s.file.Close() // nothing was written through it
	}
}

// peek returns size bytes, or nil if the file does not have them.
func (s *scanner) peek(offset, size int64) []byte {
	if offset+size > s.size || s.err != nil {
		return nil
	}
	if offset < s.start || offset+size > s.start+int64(len(s.window)) {
		length := int(min(max(size, windowBytes), s.size-offset))
		s.window, s.start = slices.Grow(s.window[:0], length)[:length], offset
		if s.err = readOrZeroFill(s.file, s.window, offset); s.err != nil {
			return nil
		}
	}
	return s.window[offset-s.start:][:size]
}

func (s *scanner) header(offset int64) (record.Header, bool) {
	return s.salt.ReadHeader(s.peek(offset, record.HeaderBytes), record.At(s.number, offset))
}

// record returns the record at offset, if it is whole.
func (s *scanner) record(offset int64) (h record.Header, changes []byte, ok bool) {
	if h, ok = s.header(offset); ok {
		changes, ok = s.salt.Verify(h, s.peek(offset, h.Bytes()), record.At(s.number, offset))
	}
	return h, changes, ok
}

// readMetadata returns the record at offset if all of it but the bodies is intact.
func (s *scanner) readMetadata(offset int64) (h record.Header, changes []byte, ok bool) {
	if h, ok = s.header(offset); ok && offset+h.Bytes() <= s.size {
		changes = s.peek(offset+h.Bytes()-int64(h.ChangeBytes), int64(h.ChangeBytes))
		return h, changes, s.salt.VerifyChanges(h, changes, record.At(s.number, offset))
	}
	return h, nil, false
}

// nextMetadata returns where the first such record after offset starts, or limit.
func (s *scanner) nextMetadata(offset, limit int64) int64 {
	for offset++; offset < min(limit, s.size); offset++ {
		if _, _, ok := s.readMetadata(offset); ok {
			return offset
		}
	}
	return limit
}

// examineTail looks at what follows the last whole record. Unsynced writes
// reach the disk in any order, so a later record alone proves nothing; one that
// was written after the bad bytes had been synced proves damage, up to syncedOffset.
func (s *scanner) examineTail(end int64) (tornBytes, syncedOffset int64) {
	for offset := end; offset < s.size; offset++ {
		data := s.peek(offset, min(record.HeaderBytes, s.size-offset))
		if h, ok := s.salt.ReadHeader(data, record.At(s.number, offset)); ok && int64(h.SyncedOffset) > end {
			// A reused file offers so many offsets that one checksum alone could match by chance.
			if _, _, whole := s.record(offset); whole {
				return 0, int64(h.SyncedOffset)
			}
			tornBytes = offset + 1 - end
		} else if data != nil && data[0] != 0 {
			tornBytes = offset + 1 - end
		}
	}
	return tornBytes, 0
}
