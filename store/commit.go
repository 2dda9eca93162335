package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/store/internal/journal"
	"github.com/ferrymq/ferry/store/internal/osdisk"
	"github.com/ferrymq/ferry/store/internal/record"
	"github.com/ferrymq/ferry/store/wake"
)

const (
	// lazySyncDelay is how long a record that nobody waits for stays unsynced.
	lazySyncDelay = 200 * time.Millisecond
	// fullRetryDelay is the pause before a write that found no space is tried again.
	fullRetryDelay = 500 * time.Millisecond
	// callbackRecordBytes is where the record shared by a series of callbacks is ended.
	callbackRecordBytes = 1 << 20
)

// waiter is an AfterSync callback. Its position is 0 until the committer takes its record.
type waiter struct {
	fn         func(*Tx)
	at         record.Position
	runOnStall bool
}

// committer is the state of the goroutine that writes and syncs. Whatever
// arrives during one fsync shares the next, so group commit needs no timer.
type committer struct {
	wake         wake.Signal
	syncDelay    time.Duration
	syncBytes    int64
	retryDelay   time.Duration
	mirrorDue    bool
	writer       *journal.Writer
	batch        journal.Batch
	written      record.Position
	writtenTotal int64
	synced       record.Position
	trimWanted   atomic.Bool // set by the maintainer
	hurry        atomic.Bool // a replica wants a sync
	holding      bool        // a replica has left records for the timer
	checkedTotal int64       // writtenTotal when free space was last looked at
}

func (s *Store) runCommitter() {
	c := &s.committer
	timer := time.NewTimer(lazySyncDelay)
	timer.Stop()
	defer timer.Stop()
	armed := false
	for {
		due := false
		select {
		case <-c.wake:
		case <-timer.C:
			armed, due = false, true
		case <-s.closing:
			return
		case <-s.failed:
			return
		}
		wasStuck := s.writeStuck.Load()
		s.commit(due)
		switch stuck := s.writeStuck.Load(); {
		case stuck && (!armed || !wasStuck):
			armed = true
			timer.Reset(c.retryDelay)
		case stuck:
		case c.synced == c.written && !c.holding:
			armed = false
			timer.Stop()
		case !armed:
			armed = true
			timer.Reset(c.syncDelay)
		}
	}
}

// commit writes the finished records, syncs if that is due or wanted, and runs the callbacks that are safe.
func (s *Store) commit(due bool) {
	c := &s.committer
	s.mu.Lock()
	if s.stopped() {
		s.mu.Unlock()
		return
	}
	stuck := s.writeStuck.Load()
	if !stuck {
		c.mirrorDue, s.mirrorWanted = c.mirrorDue || s.mirrorWanted, false
	}
	wanted := s.takeLocked(due)
	s.mu.Unlock()

	s.writingSince.Store(new(time.Now()))
	defer s.writingSince.Store(nil)
	if !stuck || due && (s.diskFault.Load() == nil || s.rewrite()) {
		if err := s.writeAndSync(due || wanted); err != nil {
			s.stall(err)
		} else if stuck {
			s.resume()
		}
	}
	s.Update((*Tx).publishProgress)
	syncMirror := c.mirrorDue && c.synced == c.written
	c.writer.Mirror(syncMirror)
	c.mirrorDue = c.mirrorDue && !syncMirror
}

// takeLocked fills the committer's batch unless the last is stuck, and reports whether anybody wants a sync.
func (s *Store) takeLocked(due bool) (sync bool) {
	if s.replica != nil {
		return s.replica.takeLocked(due)
	}
	c := &s.committer
	if !s.writeStuck.Load() {
		s.log.Take(&c.batch)
		s.takenTotal = c.batch.Total
	}
	s.placeWaitersLocked()
	return len(s.waiting) > 0 || s.syncWanted > c.synced || s.log.Total()-s.syncedTotal > c.syncBytes
}

// placeWaitersLocked makes the new callbacks wait for the log's present end.
func (s *Store) placeWaitersLocked() {
	for i := len(s.waiting) - 1; i >= 0 && s.waiting[i].at == 0; i-- {
		s.waiting[i].at = s.log.End()
	}
}

func (s *Store) writeAndSync(sync bool) error {
	c := &s.committer
	var noSpace error // does not keep what is already written from being synced
	if c.batch.Pending() {
		if noSpace = s.write(); noSpace != nil && !onlyFull(noSpace) {
			return noSpace
		}
	}
	if c.trimWanted.Swap(false) {
		if err := c.writer.TrimReused(); err != nil && !osdisk.IsFull(err) {
			return err
		}
	}
	if sync && c.synced != c.written && s.err() == nil {
		if err := c.writer.Sync(); err != nil {
			return err
		}
		c.synced = c.written
	}
	return noSpace
}

func (s *Store) write() error {
	c := &s.committer
	err := c.writer.Write(&c.batch)
	for spare := int64(ballastStepBytes); onlyFull(err) && s.ballast.shrink(c.batch.PendingBytes()+spare); spare *= 2 {
		s.checkSpace()
		err = c.writer.Write(&c.batch)
	}
	if err != nil {
		return err
	}
	// Records are contiguous but for the header of each new segment.
	headers := int64(c.batch.End.Segment()-c.written.Segment()) * journal.HeaderBytes
	s.logBytes.Add(c.batch.Total - c.writtenTotal + headers)
	c.written, c.writtenTotal = c.batch.End, c.batch.Total
	s.writtenTotal.Store(c.writtenTotal)
	if c.writtenTotal-c.checkedTotal >= s.limits.unsyncedBytes/8 {
		c.checkedTotal = c.writtenTotal
		s.checkSpace()
	}
	return nil
}

// publishProgress tells everyone else what the committer has done.
func (tx *Tx) publishProgress() {
	s := tx.store
	c := &s.committer
	s.log.Written(c.synced)
	if s.synced = c.synced; c.synced == c.written {
		s.syncedTotal = c.writtenTotal
	}
	s.tooMuchUnsynced.Store(s.log.Total()-s.syncedTotal > s.limits.unsyncedBytes)
	s.notifyProgressLocked()
	// The maintainer wakes the committer on a full disk, so a checkpoint that stays due would have the two spin.
	if s.checkpointDueLocked(s.limits.segmentBytes) && !s.maintainer.indexStuck.Load() {
		s.maintainer.wake.Raise()
	}
	if s.replica != nil {
		s.replica.publishLocked()
		return
	}
	tx.runCallbacks(s.synced)
	if s.writeStuck.Load() && s.err() == nil {
		tx.runStallCallbacks()
	}
}

// runCallbacks runs those that wait for no more than a position.
func (tx *Tx) runCallbacks(safe record.Position) {
	s, done := tx.store, 0
	for ; done < len(s.waiting) && s.err() == nil; done++ {
		w := s.waiting[done]
		if w.at == 0 || w.at > safe {
			break
		}
		if w.runOnStall {
			s.runOnStall--
		}
		w.fn(tx)
		tx.runEndHooks()
		if s.log.OpenBytes() > callbackRecordBytes {
			s.endRecord()
		}
	}
	s.waiting = slices.Delete(s.waiting, 0, done)
}

// waitSynced asks for an fsync and blocks until the log is durable up to end.
// A replica's maintainer must not wait for a full disk, since it may be the one to make room.
func (s *Store) waitSynced(end record.Position) error {
	var synced bool
	err := s.await(context.Background(), func() bool {
		synced = s.requestSyncLocked(end)
		return synced || s.replica != nil && s.writeStuck.Load()
	})
	if err == nil && !synced {
		return errors.New("the disk is full or failing")
	}
	return err
}

// requestSyncLocked reports whether the log is durable up to end, and otherwise asks for that.
func (s *Store) requestSyncLocked(end record.Position) bool {
	if s.synced < end && s.syncWanted < end {
		s.syncWanted = end
		s.committer.wake.Raise()
	}
	return s.synced >= end
}

// flush writes and syncs every finished record, in place of a committer that has ended.
func (s *Store) flush() error {
	if s.writeStuck.Load() {
		s.commit(true)
	}
	s.commit(true)
	if s.err() == nil && s.writeStuck.Load() {
		return fmt.Errorf("close store %s: the disk is full or failing, so the last unconfirmed changes were not saved", s.folder.Dir)
	}
	return s.err()
}
