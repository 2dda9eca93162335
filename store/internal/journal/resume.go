package journal

import (
	"cmp"
	"errors"
	"fmt"
	"syscall"

	"github.com/ferrymq/ferry/store/internal/osdisk"
	"github.com/ferrymq/ferry/store/internal/record"
)

// Resume cuts off a torn tail, makes what remains durable, and opens the log for more records. They go to a
// new segment if the last is damaged. If the disk cannot be written, Writer.Unsecured says why.
func (r *Recovery) Resume(segmentBytes int64) (_ *Log, _ *Writer, err error) {
	r.folder.removeLeftovers()
	w := &Writer{folder: r.folder, salt: r.Salt, segmentBytes: segmentBytes, header: r.headerOfLast()}
	w.mirror.folder = r.folder
	w.mirror.total.Store(r.mirrorBytes)
	w.leftoverFile = r.incompleteLast > 1 && r.folder.Remove(r.incompleteLast) != nil
	if len(r.Segments) == 0 {
		w.mirror.start(w.header)
		if err = r.folder.discard(r.folder.path(1)); err == nil {
			w.file, err = r.folder.create(w.header)
		}
	} else {
		w.file, err = r.syncTail()
	}
	if osdisk.IsFull(err) && !errors.Is(err, ErrSync) {
		err = fmt.Errorf("%w: %w", ErrSync, err) // space alone would not fix it: the file must be written again
	}
	if _, refused := errors.AsType[syscall.Errno](err); refused && errors.Is(err, ErrSync) || errors.Is(err, syscall.EROFS) || osdisk.IsUnreadable(err) {
		w.tailErr, err = err, nil
	}
	if err == nil && len(r.Segments) > 0 {
		err = r.resumeMirror(&w.mirror)
	}
	log := r.Log()
	log.segmentBytes, log.roll = segmentBytes, r.uncut || r.faulty(log.end.Segment())
	w.end, w.synced, w.fileBytes = log.end, log.end, log.end.Offset()
	if err == nil && w.tailErr != nil {
		err = w.holdTail(r.syncedOffset)
	}
	if err != nil || log.roll {
		w.Close()
	}
	return log, w, err
}

// headerOfLast returns the header that the last segment has, or should have.
func (r *Recovery) headerOfLast() segmentHeader {
	h, n := segmentHeader{salt: r.Salt, number: 1}, len(r.Segments)
	if n > 0 {
		h.number = r.Segments[n-1].Number
	}
	if r.lastHeader.salt == h.salt && r.lastHeader.number == h.number {
		return r.lastHeader
	} else if n > 1 {
		h.previousBytes = uint32(r.Segments[n-2].Bytes)
	}
	return h
}

// TailError returns why Resume could not make the end of the log durable, or nil. Rewrite must then come before any Write.
func (w *Writer) TailError() error { return w.tailErr }

// holdTail leaves the writer as a failed fsync would. The kernel may drop what lies after syncedOffset, so that is kept in memory.
func (w *Writer) holdTail(syncedOffset int64) error {
	number := w.end.Segment()
	s := w.folder.scan(w.folder.path(number), w.salt, number, nil)
	defer s.close()
	w.unsound = true
	if from, to := max(syncedOffset, HeaderBytes), min(s.size, w.end.Offset()); from < to {
		w.synced, w.mirror.safe = record.At(number, from), 0
		w.unsynced = []span{{at: w.synced, data: s.peek(from, to-from)}}
	}
	return cmp.Or(s.err, s.unopenable)
}

// syncTail writes the records that may be unsynced once more before it syncs
// them: after a failed fsync the kernel can hold them as clean pages, which
// read back well and which no later fsync would write.
func (r *Recovery) syncTail() (File, error) {
	last := r.Segments[len(r.Segments)-1]
	file, err := r.folder.Disk.Open(r.folder.path(last.Number), false)
	if lost(err) && r.faulty(last.Number) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if last.Bytes == HeaderBytes {
		r.syncedOffset = 0 // no record shows that the header was synced
	}
	size, err := file.Size()
	end := min(size, last.Bytes)
	if err == nil && !r.faulty(last.Number) {
		// Whole records may lie in that tail, and would pass for the successors of any written ahead of them.
		err = file.Truncate(end)
		r.uncut = err != nil && size > end
	}
	if err == nil {
		err = copyRange(file, file, r.syncedOffset, end)
	}
	// A full copy-on-write file system refuses even that, and the store must still open to be drained.
	if err == nil || osdisk.IsFull(err) {
		err = r.folder.syncNamed(file)
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// resumeMirror readies what the last segment's mirror lacks.
func (r *Recovery) resumeMirror(m *mirror) error {
	last := r.Segments[len(r.Segments)-1]
	if r.faulty(last.Number) {
		return nil
	}
	m.start(r.lastHeader)
	old, s := r.folder.scanMirror(r.Salt, last.Number), r.folder.scan(r.folder.path(last.Number), r.Salt, last.Number, nil)
	defer old.close()
	defer s.close()
	offset := int64(HeaderBytes)
	if string(old.peek(0, HeaderBytes)) == string(m.pending) {
		for m.pending, m.size = nil, HeaderBytes; offset < last.Bytes && old.seek(offset) && old.at == m.size; offset += old.header.Bytes() {
			m.size += offsetBytes + record.HeaderBytes + int64(old.header.ChangeBytes)
		}
	}
	for offset < last.Bytes {
		var ok bool
		if m.pending, offset, ok = s.mirrorRecord(m.pending, offset); !ok {
			r.fault(last.Number, false, "the record at byte %d fails its checksum", offset)
			m.safe = 0
			return cmp.Or(s.err, old.err)
		}
		m.safe = len(m.pending)
	}
	m.total.Add(m.size - old.size)
	return cmp.Or(s.err, old.err)
}
