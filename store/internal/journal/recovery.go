package journal

import (
	"cmp"
	"errors"
	"slices"

	"github.com/ferrymq/ferry/store/internal/record"
)

// Visitor is given the changes of each record.
type Visitor func(at record.Position, changes []byte) error

// Replay visits every record that can be read, from a position that is known
// to be synced. It calls finished at the end of each segment but the last.
func (r *Recovery) Replay(from record.Position, visit Visitor, finished func(end record.Position) error) error {
	var window []byte
	for i := int(from.Segment() - r.Start().Segment()); i < len(r.Segments); i++ {
		segment := &r.Segments[i]
		w := walk{Recovery: r, segment: segment, visit: visit, scanner: r.folder.scan(r.folder.path(segment.Number), r.Salt, segment.Number, window)}
		err := w.run(max(from, record.At(segment.Number, HeaderBytes)).Offset())
		if window = w.window; err == nil && i < len(r.Segments)-1 {
			err = finished(record.At(segment.Number, segment.Bytes))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// walk is the replay of one segment.
type walk struct {
	*Recovery
	scanner
	segment *Segment
	mirror  *mirrorScanner // once it is needed
	visit   Visitor
	// endUnknown is set while only the mirror shows how far the segment went, and the store was busy there.
	endUnknown bool
}

func (w *walk) run(offset int64) (err error) {
	defer func() {
		if w.close(); w.mirror != nil {
			w.mirror.close()
			err = cmp.Or(err, w.mirror.err)
		}
		err = cmp.Or(err, w.err)
	}()
	open := w.openEnded[w.number]
	if w.syncedOffset = offset; !open {
		w.syncedOffset = w.segment.Bytes
	}
	if w.size < offset {
		w.fault(w.number, false, "it has %d bytes, but %d were synced", w.size, offset)
	}
	for open || offset < w.segment.Bytes {
		h, changes, ok := w.record(offset)
		if ok {
			w.endUnknown = false
		} else {
			var next int64
			if h, changes, next = w.recoverRecord(offset); next == 0 {
				break
			} else if next > offset {
				offset = next
				continue
			}
		}
		if err := w.visit(record.At(w.number, offset), changes); errors.Is(err, record.ErrMalformed) {
			w.fault(w.number, true, "the record at byte %d makes no sense", offset)
		} else if err != nil {
			return err
		}
		w.syncedOffset = max(w.syncedOffset, int64(h.SyncedOffset))
		w.ReplayedBytes += h.Bytes()
		offset += h.Bytes()
	}
	if open {
		w.segment.Bytes = offset
	}
	return nil
}

// recoverRecord deals with an offset that has no whole record. It returns that same offset with
// the record's changes, or a later one if they are lost, or 0 if the segment ends here.
func (w *walk) recoverRecord(offset int64) (h record.Header, changes []byte, next int64) {
	if w.mirror == nil {
		w.mirror = w.folder.scanMirror(w.Salt, w.number)
	}
	what := "the record at byte %d fails its checksum"
	if offset >= w.size {
		what = "it is cut short before byte %d"
	}
	if w.mirror.seek(offset) {
		w.fault(w.number, false, what, offset)
		w.syncedOffset = max(w.syncedOffset, offset+w.mirror.header.Bytes())
		w.endUnknown = !record.OnlyClock(w.mirror.changes)
		return w.mirror.header, w.mirror.changes, offset
	}
	if w.mirror.offset != noRecord {
		w.syncedOffset = max(w.syncedOffset, w.mirror.offset)
	}
	if w.syncedOffset <= offset {
		if w.TornBytes, next = w.examineTail(offset); next == 0 {
			// A power cut can take the end of a mirror, so the segment may have held more.
			if unmirrored := w.mirror.end < offset || offset == HeaderBytes; w.endUnknown || unmirrored && (w.size < offset || offset == HeaderBytes) {
				w.markGap(w.number)
			}
			return h, nil, 0
		}
		w.syncedOffset = next
	}
	h, changes, ok := w.readMetadata(offset)
	if w.fault(w.number, !ok, what, offset); ok {
		return h, changes, offset
	}
	return h, nil, w.nextMetadata(offset, min(w.mirror.offset, w.syncedOffset))
}

// markGap turns a segment's fault, if it has one, into a gap.
func (r *Recovery) markGap(number uint32) {
	if r.faulty(number) {
		r.fault(number, true, "")
	}
}

func (r *Recovery) faulty(number uint32) bool {
	return slices.ContainsFunc(r.Faults, func(f Fault) bool { return f.Segment == number })
}

// Reread replays an open log's synced records, and returns the faults that it met.
func (l *Log) Reread(visit Visitor) ([]Fault, error) {
	r := &Recovery{folder: l.reader.folder, Salt: l.salt}
	for _, segment := range l.Segments() {
		if segment.Number == l.written.Segment() {
			segment.Bytes = l.written.Offset()
		}
		if segment.Number <= l.written.Segment() {
			r.Segments = append(r.Segments, segment)
		}
	}
	err := r.Replay(r.Start(), visit, func(record.Position) error { return nil })
	for _, fault := range r.Faults {
		err = cmp.Or(err, l.reader.unsound.checkPresent(r.folder, fault.Segment))
	}
	return r.Faults, err
}

// Log returns the log that Replay found, for reading.
func (r *Recovery) Log() *Log {
	if len(r.Segments) == 0 {
		r.Segments = []Segment{{Number: 1, Bytes: HeaderBytes}}
	}
	last := r.Segments[len(r.Segments)-1]
	end := record.At(last.Number, last.Bytes)
	damaged := unsound{}
	for _, fault := range r.Faults {
		damaged[fault.Segment] = true
	}
	return &Log{salt: r.Salt, segments: r.Segments, end: end, taken: end, written: end, reader: reader{folder: r.folder, unsound: damaged}}
}
