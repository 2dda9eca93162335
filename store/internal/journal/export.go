package journal

import (
	"io"
	"path/filepath"
	"slices"

	"github.com/ferrymq/ferry/store/internal/record"
)

// Extent is the synced part of a log at one moment.
type Extent struct {
	folder   Folder
	salt     record.Salt
	segments []Segment
	unsound  unsound
}

// Extent returns what is synced. It stays readable until a segment is freed.
func (l *Log) Extent() Extent {
	segments := slices.DeleteFunc(slices.Clone(l.Segments()), func(s Segment) bool { return s.Number > l.written.Segment() })
	segments[len(segments)-1].Bytes = l.written.Offset()
	return Extent{folder: l.reader.folder, salt: l.salt, segments: segments, unsound: l.reader.unsound}
}

// Export passes on each file, without what has been added to it since.
func (e Extent) Export(emit func(name string, size int64, content io.Reader) error) error {
	for _, segment := range e.segments {
		mirror := e.folder.scanMirror(e.salt, segment.Number)
		mirror.seek(segment.Bytes)
		mirror.close()
		err := mirror.err
		if err == nil {
			err = e.export(e.folder.path(segment.Number), segment.Bytes, emit)
		}
		if err == nil {
			err = e.export(e.folder.mirrorPath(segment.Number), min(mirror.at, mirror.size), emit)
		}
		if err == nil {
			err = e.unsound.checkPresent(e.folder, segment.Number)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (e Extent) export(path string, limit int64, emit func(string, int64, io.Reader) error) error {
	file, err := e.folder.Disk.Open(path, false)
	if lost(err) {
		return nil // the copy has the same damage as the original
	} else if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	size, err := file.Size()
	if err != nil {
		return err
	}
	size = min(size, limit)
	return emit(filepath.Base(path), size, io.NewSectionReader(zeroFillReader{file}, 0, size))
}

type zeroFillReader struct{ file File }

func (s zeroFillReader) ReadAt(data []byte, offset int64) (int, error) {
	if err := readOrZeroFill(s.file, data, offset); err != nil {
		return 0, err
	}
	return len(data), nil
}
