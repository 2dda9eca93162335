package journal

import (
	"cmp"
	"errors"
	"io/fs"

	"github.com/ferrymq/ferry/store/internal/record"
)

// Resume cuts off a torn tail, makes what remains durable, and opens the log
// for more records. They go to a new segment if the last is damaged.
func (r *Recovery) Resume(segmentBytes int64, isFull func(error) bool) (_ *Log, _ *Writer, err error) {
	if err := r.folder.removeLeftovers(); err != nil {
		return nil, nil, err
	}
	if r.unborn != 0 {
		if err := r.folder.Remove(r.unborn); err != nil {
			return nil, nil, err
		}
	}
	w := &Writer{folder: r.folder, salt: r.Salt, segmentBytes: segmentBytes, header: r.lastHeader}
	w.mirror.folder = r.folder
	w.mirror.total.Store(r.mirrorBytes)
	if len(r.Segments) == 0 {
		w.header = segmentHeader{salt: r.Salt, number: 1}
		w.mirror.start(w.header)
		w.file, err = r.folder.create(w.header)
	} else if w.file, err = r.secureTail(isFull); err == nil {
		err = r.resumeMirror(&w.mirror)
	}
	log := r.Log()
	log.segmentBytes, log.roll = segmentBytes, r.uncut || r.faulty(log.end.Segment())
	w.end, w.synced, w.fileBytes = log.end, log.end, log.end.Offset()
	if err != nil || log.roll {
		w.Close()
	}
	return log, w, err
}

// secureTail writes the records that may be unsynced once more before it syncs
// them: after a failed fsync the kernel can hold them as clean pages, which
// read back well and which no later fsync would write.
func (r *Recovery) secureTail(isFull func(error) bool) (File, error) {
	last := r.Segments[len(r.Segments)-1]
	file, err := r.folder.Disk.Open(r.folder.path(last.Number), false)
	if errors.Is(err, fs.ErrNotExist) {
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
	if err == nil || isFull(err) {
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
		h, changes, ok := s.outline(offset)
		if !ok {
			r.fault(last.Number, false, "the record at byte %d fails its checksum", offset)
			m.safe = 0
			return cmp.Or(s.err, old.err)
		}
		kept := append([]byte(nil), changes...) // the window may move
		m.pending = appendMirrored(m.pending, offset, s.peek(offset, record.HeaderBytes), kept)
		m.safe, offset = len(m.pending), offset+h.Bytes()
	}
	m.total.Add(m.size - old.size)
	return cmp.Or(s.err, old.err)
}
