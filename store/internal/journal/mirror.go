package journal

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/ferrymq/ferry/store/internal/record"
)

// A mirror is a second file for each segment: its header, then each record's offset,
// header and changes, without the bodies. Damage to the segment then costs only
// bodies, and it is known whose they were. A record is mirrored once it is synced,
// so a mirror also tells a lost end of the log from an unfinished write.
const (
	mirrorSuffix = ".copy"
	offsetBytes  = 4
	// keptMirrorBytes is the largest buffer that a mirror keeps between writes.
	keptMirrorBytes = 64 << 10
)

func (f Folder) mirrorPath(number uint32) string {
	return strings.TrimSuffix(f.path(number), segmentSuffix) + mirrorSuffix
}

func appendMirrored(dst []byte, offset int64, header, changes []byte) []byte {
	return append(append(binary.LittleEndian.AppendUint32(dst, uint32(offset)), header...), changes...)
}

// mirrorRecord appends what a mirror has of the record at an offset, and returns the offset of the next. It changes neither if the record is damaged.
func (s *scanner) mirrorRecord(dst []byte, offset int64) (_ []byte, next int64, ok bool) {
	started := appendMirrored(dst, offset, s.peek(offset, record.HeaderBytes), nil) // before the window moves on
	h, changes, ok := s.readMetadata(offset)
	if !ok {
		return dst, offset, false
	}
	return append(started, changes...), offset + h.Bytes(), true
}

// mirror writes the last segment's mirror. No confirm depends on
// it, so a failure only leaves the bytes for the next try.
type mirror struct {
	folder  Folder
	number  uint32
	file    File
	size    int64
	pending []byte
	safe    int // how much of pending is of synced records
	dirty   bool
	named   bool
	total   atomic.Int64 // of all mirrors
}

func (m *mirror) start(h segmentHeader) {
	m.close()
	m.number, m.size, m.pending, m.safe, m.dirty, m.named = h.number, 0, h.encode(), 0, false, false
}

func (m *mirror) write() {
	if m.safe == 0 {
		return
	}
	if m.file == nil {
		file, err := m.folder.Disk.Open(m.folder.mirrorPath(m.number), true)
		if err != nil {
			return
		}
		m.file = file
	}
	if _, err := m.file.WriteAt(m.pending[:m.safe], m.size); err != nil {
		return
	}
	m.size += int64(m.safe)
	m.total.Add(int64(m.safe))
	m.pending, m.safe, m.dirty = m.pending[:copy(m.pending, m.pending[m.safe:])], 0, true
	if len(m.pending) == 0 && cap(m.pending) > keptMirrorBytes {
		m.pending = nil
	}
}

func (m *mirror) sync() {
	if m.write(); m.dirty && m.file.Sync() == nil {
		m.dirty, m.named = false, m.named || m.folder.Disk.SyncDir(m.folder.Dir) == nil
	}
}

func (m *mirror) close() {
	if m.file != nil {
		_ = m.file.Close()
		m.file = nil
	}
}

// Mirror copies the changes of the records that have been synced, and syncs the copy too if asked.
func (w *Writer) Mirror(sync bool) {
	if w.mirror.write(); sync {
		w.mirror.sync()
	}
}

// MirrorBytes returns the size of all mirrors. Any goroutine may call it.
func (w *Writer) MirrorBytes() int64 { return w.mirror.total.Load() }

// RemoveMirror comes before the removal of the oldest segment, since a mirror
// that outlived it would look like damage. Any goroutine may call it.
func (w *Writer) RemoveMirror(number uint32) error {
	f := w.folder
	_, size, _ := f.inspect(f.mirrorPath(number), number)
	if err := f.discard(f.mirrorPath(number)); err != nil {
		return err
	}
	w.mirror.total.Add(-size)
	return f.Disk.SyncDir(f.Dir)
}

// InspectMirror returns the size of a segment's mirror, and whether it starts as it should. Any goroutine may call it.
func (w *Writer) InspectMirror(number uint32) (size int64, sound bool) {
	h, size, err := w.folder.inspect(w.folder.mirrorPath(number), number)
	return size, err == nil && h.salt == w.salt
}

// RestoreMirror writes a finished segment's mirror anew. Any goroutine may call it.
// The header comes last, so that a mirror which a crash cuts short is not taken for sound.
// What is left of the old one is overwritten with the same bytes and never removed, since the segment may prove damaged.
func (w *Writer) RestoreMirror(segment Segment) error {
	f := w.folder
	header, _, err := f.inspect(f.path(segment.Number), segment.Number)
	if err != nil {
		return err
	}
	before, _ := w.InspectMirror(segment.Number)
	file, err := f.Disk.Open(f.mirrorPath(segment.Number), true)
	if err != nil {
		return err
	}
	s := f.scan(f.path(segment.Number), w.salt, segment.Number, nil)
	defer func() {
		size, _ := file.Size()
		w.mirror.total.Add(size - before)
		_ = file.Close() // it has been synced, or will be made again
		s.close()
	}()
	pending, written := make([]byte, HeaderBytes), int64(0)
	for offset := int64(HeaderBytes); offset < segment.Bytes; {
		var ok bool
		if pending, offset, ok = s.mirrorRecord(pending, offset); !ok {
			return cmp.Or(s.err, fmt.Errorf("the record at byte %d of %s fails its checksum", offset, SegmentName(segment.Number)))
		}
		if len(pending) >= windowBytes || offset >= segment.Bytes {
			if _, err := file.WriteAt(pending, written); err != nil {
				return err
			}
			pending, written = pending[:0], written+int64(len(pending))
		}
	}
	if err := file.Sync(); err != nil {
		return err
	}
	if _, err := file.WriteAt(header.encode(), 0); err != nil {
		return err
	}
	return cmp.Or(file.Sync(), f.Disk.SyncDir(f.Dir))
}

// noRecord is the offset of the record after a mirror's last.
const noRecord = math.MaxInt64

// mirrorScanner reads a mirror forwards, stepping over what is unreadable.
type mirrorScanner struct {
	scanner
	at      int64 // where in the mirror the current record is
	offset  int64 // and where in the segment
	end     int64 // of the records that it has passed
	header  record.Header
	changes []byte
}

func (f Folder) scanMirror(salt record.Salt, number uint32) *mirrorScanner {
	return &mirrorScanner{scanner: f.scan(f.mirrorPath(number), salt, number, nil), at: HeaderBytes}
}

// seek moves to the first record at or after an offset, and reports whether one starts just there.
func (m *mirrorScanner) seek(offset int64) bool {
	for m.offset < offset {
		if m.offset != 0 {
			m.end = m.offset + m.header.Bytes()
			m.at += offsetBytes + record.HeaderBytes + int64(m.header.ChangeBytes)
		}
		for !m.read() {
			m.at++
		}
	}
	return m.offset == offset
}

// read reports whether there is a record, or the end, at the current place.
func (m *mirrorScanner) read() (ok bool) {
	data := m.peek(m.at, offsetBytes+record.HeaderBytes)
	if data == nil {
		m.offset = noRecord
		return true
	}
	m.offset = int64(binary.LittleEndian.Uint32(data))
	at := record.At(m.number, m.offset)
	if m.header, ok = m.salt.ReadHeader(data[offsetBytes:], at); !ok || m.offset < HeaderBytes {
		return false
	}
	m.changes = m.peek(m.at+int64(len(data)), int64(m.header.ChangeBytes))
	return m.salt.VerifyChanges(m.header, m.changes, at)
}

// DamagedMirrors names the mirrors that lack a record of their segment. The last may lack some at its end, after a crash.
func (l *Log) DamagedMirrors() (names []string) {
	for i, segment := range l.segments {
		m, offset := l.reader.folder.scanMirror(l.salt, segment.Number), int64(HeaderBytes)
		for offset < segment.Bytes && m.seek(offset) {
			offset += m.header.Bytes()
		}
		if m.close(); offset < segment.Bytes && (i < len(l.segments)-1 || m.offset != noRecord) {
			names = append(names, filepath.Base(l.reader.folder.mirrorPath(segment.Number)))
		}
	}
	return names
}
