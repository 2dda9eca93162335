package store

import (
	"errors"
	"fmt"

	"github.com/ferrymq/ferry/store/internal/catalog"
	"github.com/ferrymq/ferry/store/internal/checkpoint"
)

// indexSource gives the catalog its cold runs: from the index file, or from the log if that is corrupt.
type indexSource struct{ store *Store }

func (x indexSource) Run(id uint64) ([]byte, error) { return x.store.index.Run(id) }

// Rebuild reads the whole log with the lock held. The maintainer then replaces the file.
func (x indexSource) Rebuild(cause error) (*catalog.Catalog, error) {
	s := x.store
	if s.log == nil || s.closed.Load() {
		return nil, cause
	}
	s.logger.Warn("rebuilding the index from the log", "dir", s.folder.Dir, "reason", cause)
	r := &replay{catalog: catalog.New(runsInMemory{}, func(error) {})}
	faults, err := s.log.Reread(r.visit)
	if err := s.replica.checkDamage(faults, s.floor); err != nil {
		s.fail(err)
	}
	// The catalog is in the middle of a call, so the maintainer notes these.
	s.indexCorrupt, s.unnoted = true, append(s.unnoted, faults...)
	s.wakeMaintainerLocked()
	return r.catalog, err
}

// discardIndex removes the file, and reports whether it could. The next checkpoint writes a whole new one.
func (s *Store) discardIndex() bool {
	var err error
	s.Update(func(*Tx) {
		err = s.catalog.Detach()
		s.saved.end, s.indexCorrupt = 0, true
		for _, fault := range s.unnoted {
			fault.Gap = false // what is in memory has those changes
			s.recordFaultLocked(fault)
		}
		s.unnoted = nil
	})
	if err == nil {
		err = s.index.Remove()
	}
	if err != nil {
		s.maintainer.indexStuck.Store(true)
		s.retryLater(fmt.Errorf("replace the index file: %w", err))
		return false
	}
	s.Update(func(*Tx) { s.indexCorrupt = false })
	return true
}

// retryLater handles an error in the maintainer, which tries again at its next tick unless the error is permanent.
func (s *Store) retryLater(err error) {
	m := &s.maintainer
	if !fromDisk(err) && !errors.Is(err, checkpoint.ErrCorrupt) {
		s.fail(err)
	} else if text := err.Error(); text != m.lastLoggedError {
		m.lastLoggedError = text
		s.logger.Warn("tidying the store has failed, and will be tried again", "dir", s.folder.Dir, "error", err)
	}
}
