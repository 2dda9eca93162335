package store

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/ferrymq/ferry/store/internal/catalog"
	"github.com/ferrymq/ferry/store/internal/checkpoint"
	"github.com/ferrymq/ferry/store/internal/journal"
	"github.com/ferrymq/ferry/store/internal/osdisk"
	"github.com/ferrymq/ferry/store/internal/record"
)

// replay builds the catalog from the last checkpoint, if that is usable, and the log after it.
type replay struct {
	store    *Store
	recovery *journal.Recovery
	catalog  *catalog.Catalog
	// mark has the floor and clock as of the last record, and the end of the last checkpoint.
	mark checkpoint.Mark

	segment uint32
	list    *catalog.List
}

func (r *replay) run() error {
	if err := r.loadCheckpoint(); err != nil {
		return err
	}
	if err := r.catalog.DropTransients(func() error { return r.spill(r.mark.End) }); err != nil {
		return err
	}
	var decoder record.Decoder
	err := r.recovery.Replay(r.mark.End, func(at record.Position, changes []byte) error {
		r.segment = at.Segment()
		return decoder.Decode(changes, r)
	}, r.spill)
	if err != nil {
		return err
	}
	if err := r.store.err(); err != nil {
		return err
	}
	r.catalog.DropEmpty()
	return r.recovery.Require(r.catalog.OldestNeeded(r.mark.Floor))
}

func (r *replay) newCatalog() *catalog.Catalog {
	s := r.store
	return catalog.New(s.index, func(err error) {
		if !errors.Is(err, checkpoint.ErrRuined) {
			err = fmt.Errorf("%w: %w", checkpoint.ErrRuined, err)
		}
		s.fail(fmt.Errorf("%w; a restart rebuilds it from the log", err))
	})
}

func (r *replay) loadCheckpoint() (err error) {
	s, start := r.store, r.recovery.Start()
	r.catalog = r.newCatalog()
	r.mark, err = s.index.Load(r.catalog.Restore)
	switch {
	case err != nil:
	case len(r.recovery.Segments) == 0:
		return fmt.Errorf("%w: it has an index but no log; restore the folder from a backup, or move it aside to start empty", ErrDamaged)
	case r.mark.Salt != r.recovery.Salt:
		err = errors.New("it belongs to another store")
	case r.mark.End < start:
		err = errors.New("it is older than the log")
	default:
		r.catalog.Restored()
		return nil
	}
	if !errors.Is(err, fs.ErrNotExist) {
		s.logger.Warn("rebuilding the index from the log", "dir", s.folder.Dir, "reason", err)
	}
	r.catalog, r.mark = r.newCatalog(), checkpoint.Mark{Salt: r.recovery.Salt, End: start, Floor: 1}
	return s.index.Remove()
}

// spill writes a checkpoint at a synced position if much has changed, so that a rebuild needs little memory.
func (r *replay) spill(end record.Position) error {
	if err := r.store.err(); err != nil || r.catalog.Changes() < checkpointChanges {
		return err
	}
	mark, snapshot := r.mark, r.catalog.Snapshot()
	mark.End = end
	err := r.store.index.Save(mark, snapshot)
	r.catalog.Settle(snapshot, err == nil)
	if err == nil {
		r.mark = mark
	} else if !osdisk.IsFull(err) {
		return fmt.Errorf("write a checkpoint: %w", err)
	}
	return nil
}

func (r *replay) Clock(reading record.Clock) { r.mark.Clock = reading }
func (r *replay) Floor(segment uint32)       { r.mark.Floor = max(r.mark.Floor, segment) }
func (r *replay) Put(key, value []byte)      { r.catalog.Put(string(key), value, r.segment) }
func (r *replay) Delete(key []byte)          { r.catalog.Delete(string(key)) }
func (r *replay) Place(entry record.Entry)   { r.catalog.Place(r.list, entry) }
func (r *replay) Remove(key uint64)          { r.catalog.Remove(r.list, key) }
func (r *replay) Trim(through uint64)        { r.catalog.Trim(r.list, through) }

func (r *replay) Select(name []byte) {
	// Lists come and go, and a long log must not leave every name in memory.
	if r.list != nil && r.list.Len() == 0 {
		r.catalog.Drop(r.list)
	}
	r.list = r.catalog.List(string(name))
}
