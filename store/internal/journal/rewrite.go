package journal

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
)

const freshSuffix = ".new"

// Rewrite recovers from a failed write or fsync. The file's unsynced pages can
// never be trusted again, so it puts a new file in its place: a copy of what was synced
// before, and the rest from memory. It calls release, for readers to close the old one.
func (w *Writer) Rewrite(release func(segment uint32)) error {
	f, number := w.folder, w.end.Segment()
	if w.synced == w.end && !w.unsound {
		return nil
	}
	path := f.path(number) + freshSuffix
	if err := f.Disk.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	fresh, err := f.Disk.Open(path, true)
	if err != nil {
		return err
	}
	if err = errors.Join(w.fill(fresh), fresh.Close()); err == nil {
		w.closeFile() // Windows renames no open file
		release(number)
		err = f.Disk.Rename(path, f.path(number))
		release(number)
	}
	if err != nil {
		_ = f.Disk.Remove(path) // or else the next try removes it
		return fmt.Errorf("write a segment afresh: %w", err)
	}
	if err := f.Disk.SyncDir(f.Dir); err != nil {
		return fmt.Errorf("%w: %w", ErrSync, err)
	}
	file, err := f.Disk.Open(f.path(number), false)
	if err != nil {
		return err
	}
	w.file, w.fileBytes, w.reused, w.unsound = file, w.end.Offset(), false, false
	w.paddingBytes.Store(0)
	w.noteSynced()
	return nil
}

func (w *Writer) fill(fresh File) error {
	// The header alone is synced first, so that each try at a disk that still fails is cheap.
	_, err := fresh.WriteAt(w.header.encode(), 0)
	if err == nil {
		err = fresh.Sync()
	}
	if err != nil {
		return err
	}
	old := w.folder.scan(w.folder.path(w.header.number), w.salt, w.header.number, nil)
	defer old.close()
	if err = cmp.Or(old.err, old.unopenable); err == nil {
		err = copyRange(fresh, old.file, HeaderBytes, min(old.size, w.synced.Offset()))
	}
	for i := 0; i < len(w.unsynced) && err == nil; i++ {
		_, err = fresh.WriteAt(w.unsynced[i].data, w.unsynced[i].at.Offset())
	}
	if err != nil {
		return err
	}
	return fresh.Sync()
}

func copyRange(to io.WriterAt, from File, start, end int64) (err error) {
	buffer := make([]byte, min(max(end-start, 0), windowBytes))
	for offset := start; offset < end && err == nil; offset += windowBytes {
		data := buffer[:min(end-offset, windowBytes)]
		if err = readOrZeroFill(from, data, offset); err == nil {
			_, err = to.WriteAt(data, offset)
		}
	}
	return err
}
