package journal

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/ferrymq/ferry/store/internal/record"
)

const (
	// Batches under smallBatchBytes are written into zeros laid down ahead of
	// them: fdatasync is cheaper when the file's size and extents do not change.
	// For larger ones, writing everything twice would cost more than it saves.
	smallBatchBytes = 16 << 10
	maxPaddingBytes = 256 << 10
)

var padding [maxPaddingBytes]byte

// ErrSync marks a failed fsync. The kernel may have dropped the data, so it must never be retried.
var ErrSync = errors.New("fsync failed")

// Writer appends batches to the segment files.
//
// A segment is synced before the next is created, and a segment's header and
// name are synced before its first record is written. So only the last segment
// can be torn, and only one without records can have a torn header.
type Writer struct {
	folder       Folder
	salt         record.Salt
	segmentBytes int64
	header       segmentHeader
	file         File   // nil if the last segment was found damaged
	unsynced     []span // kept in case the fsync fails
	unsound      bool   // an fsync of the file has failed
	tailErr      error
	leftoverFile bool // a failed try may have left a file for the next segment
	mirror       mirror
	end          record.Position
	synced       record.Position
	fileBytes    int64
	reused       bool // the file was a spare
	paddingBytes atomic.Int64
	spare        atomic.Pointer[spare]
}

// PaddingBytes returns how far the last file reaches past its records. Any goroutine may call it.
func (w *Writer) PaddingBytes() int64 { return w.paddingBytes.Load() }

// Write writes what is pending of a batch. After an error, it may be called
// again: at once if that was lack of space and not ErrSync, and otherwise after Rewrite.
func (w *Writer) Write(b *Batch) error {
	b.unsealed = sealBodies(w.salt, b.unsealed)
	for i := 0; i < len(b.records) && !b.stamped; i++ {
		header := b.records[i].header
		var syncedOffset int64
		if header.at.Segment() == w.synced.Segment() {
			syncedOffset = w.synced.Offset()
		}
		w.salt.Stamp(header.data, header.at, syncedOffset)
	}
	b.stamped = true

	start := w.end
	for ; b.Pending(); b.next++ {
		piece := b.pieces[b.next]
		if piece.at.Segment() != w.end.Segment() {
			if err := w.startSegment(piece.at.Segment()); err != nil {
				return err
			}
		}
		if _, err := w.file.WriteAt(piece.data, piece.at.Offset()); err != nil {
			return fmt.Errorf("write the log: %w", err)
		}
		w.end, w.unsynced, b.pieces[b.next] = piece.end(), append(w.unsynced, piece), span{}
		for ; b.copied < len(b.records) && b.records[b.copied].endsBy(w.end); b.copied++ {
			r := &b.records[b.copied]
			w.mirror.pending = appendMirrored(w.mirror.pending, r.header.at.Offset(), r.header.data, r.changes)
			*r = finished{}
		}
	}
	if offset := w.end.Offset(); offset > w.fileBytes {
		w.fileBytes = offset
		if size := min(offset, maxPaddingBytes, w.segmentBytes-offset); size > 0 && w.end-start < smallBatchBytes {
			n, _ := w.file.WriteAt(padding[:size], offset) // only a speed-up: the next record meets any real fault
			w.fileBytes += int64(n)
		}
	}
	w.paddingBytes.Store(w.fileBytes - w.end.Offset())
	return nil
}

// Sync makes everything written durable.
func (w *Writer) Sync() error {
	if w.synced != w.end {
		if err := w.file.Sync(); err != nil {
			w.unsound = true
			return fmt.Errorf("%w: %w", ErrSync, err)
		}
		w.noteSynced()
	}
	return nil
}

func (w *Writer) noteSynced() {
	if w.synced != w.end {
		w.mirror.safe = len(w.mirror.pending)
	}
	clear(w.unsynced)
	w.synced, w.unsynced = w.end, w.unsynced[:0]
}

func (r finished) endsBy(end record.Position) bool {
	return r.header.at+record.Position(record.SizeOf(r.header.data)) <= end
}

// TrimReused cuts off what is left of the last file's previous contents, if it had one.
func (w *Writer) TrimReused() error {
	if !w.reused {
		return nil
	}
	return w.trim()
}

func (w *Writer) trim() error {
	if w.fileBytes > w.end.Offset() {
		if err := w.file.Truncate(w.end.Offset()); err != nil {
			return fmt.Errorf("trim a segment: %w", err)
		}
	}
	w.fileBytes, w.reused = w.end.Offset(), false
	w.paddingBytes.Store(0)
	return nil
}

func (w *Writer) startSegment(number uint32) (err error) {
	if err := w.trim(); err != nil {
		return err
	}
	if err := w.Sync(); err != nil {
		return err
	}
	w.mirror.sync()
	header := segmentHeader{salt: w.salt, number: number, previousBytes: uint32(w.end.Offset())}
	if w.leftoverFile {
		if err := w.folder.Remove(number); err != nil {
			return err
		}
	}
	var file File
	fileBytes, old := int64(HeaderBytes), w.spare.Swap(nil)
	if old != nil {
		file, err = w.folder.reuse(old, header)
		fileBytes = old.bytes
	} else {
		file, err = w.folder.create(header)
	}
	if w.leftoverFile = err != nil; w.leftoverFile {
		return err
	}
	w.closeFile()
	w.mirror.start(header)
	w.header = header
	w.file, w.fileBytes, w.reused = file, fileBytes, old != nil
	w.end = record.At(number, HeaderBytes)
	w.synced = w.end
	return nil
}

func (f Folder) create(h segmentHeader) (File, error) {
	file, err := f.Disk.Open(f.path(h.number), true)
	if err != nil {
		return nil, fmt.Errorf("create a segment: %w", err)
	}
	if _, err = file.WriteAt(h.encode(), 0); err == nil {
		if err = f.syncNamed(file); err == nil {
			return file, nil
		}
	}
	_ = file.Close()
	return nil, fmt.Errorf("start a segment: %w", err)
}

// syncNamed makes a file and its name durable.
func (f Folder) syncNamed(file File) error {
	err := file.Sync()
	if err == nil {
		err = f.Disk.SyncDir(f.Dir)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrSync, err)
	}
	return nil
}

// Close closes the last segment without syncing it.
func (w *Writer) Close() {
	w.closeFile()
	w.mirror.close()
}

func (w *Writer) closeFile() {
	if w.file != nil {
		_ = w.file.Close() // Sync has reported whatever mattered
		w.file = nil
	}
}
