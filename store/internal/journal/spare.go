package journal

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
)

const spareSuffix = ".spare"

// spare is the file of a freed segment, kept to become the next. Writing over it
// takes no new blocks or cache pages, and syncing it changes no metadata. Its old
// records cannot pass for new ones, because checksums cover the segment's number.
type spare struct {
	path  string
	bytes int64
}

// SpareBytes returns the size of the spare file, or 0. Any goroutine may call it.
func (w *Writer) SpareBytes() int64 {
	if s := w.spare.Load(); s != nil {
		return s.bytes
	}
	return 0
}

// Recycle takes the oldest segment out of the log as Folder.Remove does, but keeps
// its file if there is no spare. One goroutine other than the writer's may call it.
func (w *Writer) Recycle(oldest Segment) error {
	f := w.folder
	if w.spare.Load() != nil || oldest.Bytes < w.segmentBytes/2 || oldest.Bytes > 2*w.segmentBytes {
		return f.Remove(oldest.Number)
	}
	s := &spare{path: f.path(oldest.Number) + spareSuffix, bytes: oldest.Bytes}
	if f.Disk.Rename(f.path(oldest.Number), s.path) != nil {
		return f.Remove(oldest.Number) // a new name may need space that is not there
	}
	// Its old name must be gone permanently before anything is written over it.
	if err := f.Disk.SyncDir(f.Dir); err != nil {
		_ = f.Disk.Remove(s.path) // or else the next start removes it
		return err
	}
	w.spare.Store(s)
	return nil
}

// DropSpare removes the spare file, if there is one. Any goroutine may call it.
func (w *Writer) DropSpare() error {
	if s := w.spare.Swap(nil); s != nil {
		return w.folder.Disk.Remove(s.path)
	}
	return nil
}

// reuse makes a segment of a spare. The header is on disk before the name, so the name never leads to the old one.
func (f Folder) reuse(s *spare, h segmentHeader) (File, error) {
	file, err := f.Disk.Open(s.path, false)
	if err == nil {
		if _, err = file.WriteAt(h.encode(), 0); err == nil {
			if err = file.Sync(); err != nil {
				err = fmt.Errorf("%w: %w", ErrSync, err)
			}
		}
		err = errors.Join(err, file.Close()) // Windows renames no open file
	}
	if err == nil {
		err = f.Disk.Rename(s.path, f.path(h.number))
	}
	if err != nil {
		_ = f.Disk.Remove(s.path) // or else the next start removes it
		return nil, fmt.Errorf("reuse a segment: %w", err)
	}
	if err := f.Disk.SyncDir(f.Dir); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrSync, err)
	}
	return f.Disk.Open(f.path(h.number), false)
}

// removeLeftovers clears away what a crash left. What will not go only takes up space.
func (f Folder) removeLeftovers() {
	names, _ := f.Disk.List(f.Dir)
	for _, name := range names {
		if strings.HasSuffix(name, segmentSuffix+spareSuffix) || strings.HasSuffix(name, segmentSuffix+freshSuffix) {
			_ = f.Disk.Remove(filepath.Join(f.Dir, name))
		}
	}
}
