package store

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/store/internal/catalog"
	"github.com/ferrymq/ferry/store/internal/checkpoint"
	"github.com/ferrymq/ferry/store/internal/osdisk"
	"github.com/ferrymq/ferry/store/internal/record"
	"github.com/ferrymq/ferry/store/wake"
)

const (
	// tickInterval paces the maintainer while the store is in use or the disk is full.
	tickInterval = time.Second
	// clockInterval is how often an idle store logs the time. It bounds the age that entries lose in a crash if the wall clock is wrong.
	clockInterval = 10 * time.Minute
	// checkpointChanges bounds the work of replay where the log encodes many changes in few bytes.
	checkpointChanges = 1 << 19
	// An index file never shrinks, so one that is mostly empty is replaced, once what it holds fits in memory.
	indexSlackBytes     = 1 << 20
	maxReplacementBytes = 4 << 20
)

// savePoint is where the log stood at the last checkpoint.
type savePoint struct {
	end   record.Position
	total int64
}

// maintainer is the state of the goroutine that writes checkpoints and returns space.
type maintainer struct {
	wake            wake.Signal
	salt            record.Salt
	tickTotal       int64       // the log's total at the last tick
	ownBytes        int64       // what compaction has added to it since
	sealedTotal     int64       // the log's total after the last record that proves the earlier ones were synced
	indexStuck      atomic.Bool // no checkpoint is tried before the next tick
	lastLoggedError string      // the last error that was logged
}

// wakeMaintainerLocked starts the maintainer's ticks if they had stopped.
func (s *Store) wakeMaintainerLocked() {
	if s.maintainerIdle {
		s.maintainerIdle = false
		s.maintainer.wake.Raise()
	}
}

func (s *Store) runMaintainer() {
	timer := time.NewTimer(tickInterval)
	defer timer.Stop()
	ticking := true
	for {
		select {
		case <-s.maintainer.wake:
			if !ticking {
				ticking = true
				timer.Reset(tickInterval)
			}
			s.maintain(false)
		case <-timer.C:
			if !ticking {
				s.Update((*Tx).logClock)
				continue // that record wakes this loop
			}
			var holding bool
			if ticking, holding = s.tick(); ticking {
				timer.Reset(tickInterval)
			} else if holding {
				timer.Reset(clockInterval)
			}
		case <-s.closing:
			return
		case <-s.failed:
			return
		}
	}
}

// tick does the periodic work. It reports whether to tick again, and whether any list holds entries.
func (s *Store) tick() (again, holding bool) {
	m := &s.maintainer
	m.indexStuck.Store(false)
	s.Update((*Tx).measureFullest)
	s.checkSpace()
	var addedBytes int64
	s.Update(func(*Tx) {
		addedBytes = s.log.Total() - m.tickTotal - m.ownBytes
		m.tickTotal, m.ownBytes = s.log.Total(), 0
		s.compactor.noteNeededLocked(s.catalog.NeededBytes())
	})
	quiet := addedBytes <= s.limits.quietBytes
	s.maintain(quiet)
	s.trimBallast()
	s.Update(func(tx *Tx) {
		if addedBytes > 0 {
			s.mirrorWanted = true
			s.committer.wake.Raise()
			s.checkLastFileLocked()
		}
		s.log.TrimCaches(quiet)
		holding = s.catalog.HasEntries()
		again = addedBytes > 0 || s.log.Total() != m.tickTotal || s.synced != s.log.End() || s.full() || s.roomWanted.Load() || m.indexStuck.Load() || s.compactor.unfreed != nil
		if !again && m.sealedTotal != s.log.Total() {
			// Without a later record, damage to the last ones would look like a torn tail.
			tx.logClock()
			s.endRecord()
			s.mirrorWanted = true
			m.sealedTotal, m.tickTotal = s.log.Total(), s.log.Total()
			s.log.TrimCaches(true)
		}
		s.neededBytes.Store(s.catalog.NeededBytes())
		s.maintainerIdle = !again
	})
	return again, holding
}

// maintain works until nothing is left to do.
func (s *Store) maintain(quiet bool) {
	if quiet || s.needsSpace() {
		s.stopRecycling()
	}
	threshold := s.limits.segmentBytes
	if quiet {
		threshold = 4 * s.limits.quietBytes
	}
	for more := true; more && s.err() == nil && !s.closeBegun.Load(); threshold = s.limits.segmentBytes {
		var due bool
		s.Update(func(*Tx) { due = s.checkpointDueLocked(threshold) || s.indexCorrupt })
		if due {
			s.checkpoint()
		}
		more = s.freeSpace(quiet) || quiet && s.mirrors.restore()
		if s.roomWanted.Load() {
			s.Update((*Tx).wakeRoomWaiters)
		}
	}
	if quiet {
		s.shrinkIndex()
	}
}

// freeSpace takes one step towards freeing a segment, and reports whether it did.
func (s *Store) freeSpace(quiet bool) bool {
	if s.replica != nil {
		if stepped, decided := s.replica.freeSpace(quiet); decided {
			return stepped
		}
	}
	return s.compactor.step(quiet) || s.compactor.measure(quiet || s.needsSpace())
}

// needsSpace reports whether the disk is full, or too full for a write that waits.
func (s *Store) needsSpace() bool { return s.full() || s.roomWanted.Load() }

// checkpointDueLocked reports whether enough has changed since the last checkpoint to write another.
func (s *Store) checkpointDueLocked(thresholdBytes int64) bool {
	return s.log.Total()-s.saved.total >= thresholdBytes || s.catalog.Changes() >= checkpointChanges
}

func (s *Store) checkpoint() {
	var asCorrupt bool
	s.Update(func(*Tx) { asCorrupt = s.indexCorrupt })
	if s.maintainer.indexStuck.Load() || asCorrupt && !s.discardIndex() {
		return
	}
	mark, snapshot := s.snapshot()
	if s.waitSynced(mark.End) != nil {
		s.Update(func(*Tx) { s.catalog.FinishSnapshot(snapshot, false) })
		return
	}
	s.save(mark, snapshot)
}

func (s *Store) snapshot() (mark checkpoint.Mark, snapshot *catalog.Snapshot) {
	s.Update(func(*Tx) {
		mark = checkpoint.Mark{Salt: s.maintainer.salt, End: s.log.End(), Floor: s.floor, Clock: s.clock.logged}
		snapshot = s.catalog.Snapshot()
		s.saved.total = s.log.Total()
	})
	return mark, snapshot
}

// save stores a snapshot of the synced log. A failure only puts that off: the log has everything.
func (s *Store) save(mark checkpoint.Mark, snapshot *catalog.Snapshot) {
	err := s.index.Save(mark, snapshot)
	s.Update(func(*Tx) {
		s.catalog.FinishSnapshot(snapshot, err == nil)
		if err == nil {
			s.saved.end = mark.End
		} else if !osdisk.IsFull(err) {
			s.indexCorrupt = true // its fsync may have failed, and must not be tried again
		}
	})
	if err != nil {
		s.maintainer.indexStuck.Store(true)
	}
	if err != nil && !osdisk.IsFull(err) {
		s.retryLater(fmt.Errorf("write a checkpoint: %w: %w", checkpoint.ErrCorrupt, err))
	}
}

func (s *Store) shrinkIndex() {
	if s.index.FileBytes() <= indexSlackBytes || s.stopped() || s.closeBegun.Load() {
		return
	}
	var changed bool
	s.Update(func(*Tx) { changed = s.catalog.Deletions() > 0 })
	if changed {
		s.checkpoint() // to learn how much is left
	}
	held := s.index.ItemBytes()
	if held > maxReplacementBytes || s.index.FileBytes() <= 8*held+indexSlackBytes || s.stopped() {
		return
	}
	if s.discardIndex() {
		s.checkpoint()
	}
}
