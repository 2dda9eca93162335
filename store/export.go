package store

import (
	"context"
	"errors"
	"io"

	"github.com/ferrymq/ferry/store/internal/journal"
	"github.com/ferrymq/ferry/store/internal/record"
)

// Export passes emit the files of a folder that opens as this store was at one moment
// during the call. Updates go on meanwhile, but no space is freed, so Export gives up if the
// disk fills. On a disk that cannot be written, the moment is that of the last sync.
func (s *Store) Export(ctx context.Context, emit func(name string, size int64, content io.Reader) error) error {
	var end record.Position
	s.Update(func(*Tx) { end = s.log.End() })
	if err := s.await(ctx, func() bool { return s.requestSyncLocked(end) || s.writeStuck.Load() }); err != nil {
		return err
	}
	var extent journal.Extent
	s.Update(func(*Tx) {
		s.exports++
		extent = s.log.Extent()
	})
	defer s.Update(func(*Tx) {
		s.exports--
		s.wakeMaintainerLocked()
	})
	wasFull := s.spaceLow.Load()
	return extent.Export(func(name string, size int64, content io.Reader) error {
		if !wasFull && s.spaceLow.Load() {
			return errors.New("the disk has filled up, and none of it can be freed during a copy")
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		return emit(name, size, content)
	})
}
