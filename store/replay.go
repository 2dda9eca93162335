package store

import (
	"errors"
	"io/fs"

	"github.com/ferrymq/ferry/store/internal/catalog"
	"github.com/ferrymq/ferry/store/internal/checkpoint"
	"github.com/ferrymq/ferry/store/internal/journal"
	"github.com/ferrymq/ferry/store/internal/osdisk"
	"github.com/ferrymq/ferry/store/internal/record"
)

// replay builds the catalog from the last checkpoint, if that is usable, and the log after it.
type replay struct {
	recovery   *journal.Recovery
	newCatalog func() *catalog.Catalog
	catalog    *catalog.Catalog
	// mark has the floor and clock as of the last record, and the end of the last checkpoint.
	mark    checkpoint.Mark
	indexed bool   // it began at a checkpoint
	floor   uint32 // where a replica's copy of the log began
	redone  bool   // it began again, so the index file is of no use

	decoder record.Decoder
	segment uint32
	list    *catalog.List
}

// recover is the replay of a store that is being opened.
func (s *Store) recover(recovery *journal.Recovery) (*replay, error) {
	r := &replay{recovery: recovery, newCatalog: func() *catalog.Catalog { return catalog.New(indexSource{s}, s.fail) }}
	if s.replica != nil {
		r.floor = s.replica.options.Floor
	}
	if err := r.begin(s.index.Load); err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			s.logger.Warn("rebuilding the index from the log", "dir", s.folder.Dir, "reason", err)
		}
		if err := s.index.Remove(); fromDisk(err) {
			s.indexCorrupt = true // the maintainer goes on trying
		} else if err != nil {
			return nil, err
		}
	}
	if err := r.finish(func(end record.Position) error { return s.spill(r, end) }); err != nil {
		return nil, err
	}
	s.indexCorrupt = s.indexCorrupt || r.redone
	return r, s.err()
}

// begin starts from the checkpoint. If that is of no use, it starts from nothing and says why.
func (r *replay) begin(load func(restore func(id uint64, summary []byte) error) (checkpoint.Mark, error)) (err error) {
	r.catalog = r.newCatalog()
	switch r.mark, err = load(r.catalog.Restore); {
	case err != nil:
	case r.recovery.Identified && r.mark.Salt != r.recovery.Salt:
		err = errors.New("it belongs to another store")
	case r.mark.End < r.recovery.Start():
		err = errors.New("it is older than the log")
	default:
		r.recovery.Salt, r.indexed = r.mark.Salt, true
		r.recovery.Reach(r.mark.End.Segment())
		r.catalog.Restored()
		return nil
	}
	r.fromNothing()
	return err
}

func (r *replay) fromNothing() {
	r.catalog, r.list = r.newCatalog(), nil
	r.mark = checkpoint.Mark{Salt: r.recovery.Salt, End: r.recovery.Start(), Floor: max(r.floor, 1)}
}

// finish replays the rest of the log. It calls spill at synced positions.
func (r *replay) finish(spill func(end record.Position) error) error {
	if err := r.catalog.DropTransients(func() error { return spill(r.mark.End) }); err != nil {
		return err
	}
	if err := r.recovery.Replay(r.mark.End, r.visit, spill); err != nil {
		return err
	}
	if r.recovery.DropFreed(r.mark.Floor) {
		r.fromNothing()
		r.indexed, r.redone = false, true
		return r.finish(func(record.Position) error { return nil })
	}
	r.catalog.DropEmpty()
	// After a gap, the floor itself may be out of date.
	start := r.recovery.Start().Segment()
	r.recovery.ReachBack(max(r.mark.Floor, start-min(start, maxDamage)), !r.indexed)
	r.mark.Floor = max(r.mark.Floor, r.recovery.Start().Segment())
	return nil
}

func (r *replay) visit(at record.Position, changes []byte) error {
	r.segment = at.Segment()
	return r.decoder.Decode(changes, r)
}

// spill writes a checkpoint if much has changed, so that a rebuild needs little
// memory. It writes none past damage, because the next start would then not report it.
func (s *Store) spill(r *replay, end record.Position) error {
	if err := s.err(); err != nil || s.indexCorrupt || r.catalog.Changes() < checkpointChanges || len(r.recovery.Faults) > 0 {
		return err
	}
	mark, snapshot := r.mark, r.catalog.Snapshot()
	mark.End = end
	err := s.index.Save(mark, snapshot)
	r.catalog.FinishSnapshot(snapshot, err == nil)
	if err == nil {
		r.mark = mark
	} else if !osdisk.IsFull(err) {
		s.indexCorrupt = true // as in save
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
