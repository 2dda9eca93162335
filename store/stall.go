package store

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/ferrymq/ferry/store/backoff"
	"github.com/ferrymq/ferry/store/internal/journal"
	"github.com/ferrymq/ferry/store/internal/osdisk"
)

// A store is stalled while its log cannot be written or synced. It keeps the records
// in memory, confirms none of them, reports itself full, and tries again until it can.

// maxRetryDelay is the longest pause between retries on a failing disk.
const maxRetryDelay = 8 * time.Second

// fromDisk reports whether an error came from the operating system, and so may be temporary. A bug in the
// store, or a Disk that is gone, is permanent.
func fromDisk(err error) bool {
	_, ok := errors.AsType[syscall.Errno](err)
	return ok || osdisk.IsFull(err)
}

func onlyFull(err error) bool { return osdisk.IsFull(err) && !errors.Is(err, journal.ErrSync) }

// stall handles the error of a write or an fsync.
func (s *Store) stall(err error) {
	c := &s.committer
	switch {
	case !fromDisk(err):
		s.fail(err)
		return
	case !onlyFull(err):
		if c.retryDelay = (backoff.Policy{Max: maxRetryDelay}).Next(c.retryDelay); osdisk.IsFull(err) {
			s.ballast.drop()
		}
		if s.diskFault.Swap(&err) == nil {
			s.logger.Error("the disk is failing: nothing is confirmed until it works again", "dir", s.folder.Dir, "error", err)
		}
	case !s.writeStuck.Load():
		s.logger.Warn("the disk is full: nothing is confirmed until space is freed", "dir", s.folder.Dir, "error", err)
	}
	s.writeStuck.Store(true)
}

// rewrite puts what a failed fsync may have dropped into a new file, and reports whether writing may go on.
func (s *Store) rewrite() bool {
	err := s.committer.writer.Rewrite(func(segment uint32) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.log.Release(segment)
	})
	if err != nil {
		s.stall(fmt.Errorf("%w; then %w", journal.ErrSync, err))
	}
	return err == nil
}

func (s *Store) resume() {
	s.committer.retryDelay = fullRetryDelay
	s.diskFault.Store(nil)
	s.checkSpace()
	s.writeStuck.Store(false)
	s.logger.Info("the log is being written again", "dir", s.folder.Dir)
	s.committer.wake.Raise() // for the records that queued up meanwhile
}

// AfterSyncOrStall is AfterSync for what must not wait for a disk that is full or
// failing: while the log cannot be written, fn runs without its record being safe.
// On a replicated site it is AfterSync, because nothing may go on without the quorum.
func (tx *Tx) AfterSyncOrStall(fn func(tx *Tx)) {
	s, done := tx.store, false
	once := func(tx *Tx) {
		if !done {
			done = true
			fn(tx)
		}
	}
	if tx.AfterSync(once); !s.stopped() {
		s.waiting[len(s.waiting)-1].runOnStall = true
		s.runOnStall++
	}
}

// runStallCallbacks runs the callbacks of AfterSyncOrStall.
func (tx *Tx) runStallCallbacks() {
	s := tx.store
	for i := len(s.waiting) - 1; i >= 0 && s.runOnStall > 0; i-- {
		if s.waiting[i].runOnStall {
			s.waiting[i].runOnStall = false
			s.runOnStall--
			defer s.waiting[i].fn(tx) // in the order of the calls
		}
	}
}
