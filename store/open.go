package store

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"

	"github.com/ferrymq/ferry/store/internal/checkpoint"
	"github.com/ferrymq/ferry/store/internal/journal"
	"github.com/ferrymq/ferry/store/internal/wal"
	"github.com/ferrymq/ferry/store/wake"
)

// Open opens the store in a folder, creating both if needed. Whatever it
// recovers is on disk when it returns or, if Health then has Failing set, once an
// AfterSync runs. Damage does not stop it: see Tx.Damage. See also ErrLocked and ErrNewerFormat.
func Open(dir string, options Options) (*Store, error) {
	s, err := open(dir, options, nil)
	if errors.Is(err, ErrLocked) {
		return nil, fmt.Errorf("open store %s: %w; stop that process, or use another folder", dir, err)
	} else if err != nil {
		return nil, fmt.Errorf("open store %s: %w", dir, err)
	}
	return s, nil
}

func open(dir string, options Options, replica *Replica) (_ *Store, err error) {
	if size := options.SegmentBytes; size != 0 && (size < minSegmentBytes || size > maxSegmentBytes) {
		return nil, fmt.Errorf("a segment of %d bytes is out of range; give from %d to %d", size, minSegmentBytes, maxSegmentBytes)
	}
	if options.SyncDelay < 0 || options.SyncBytes < 0 {
		return nil, errors.New("the delay and the amount before a sync cannot be negative")
	}
	if options.Disk == nil {
		options.Disk = OSDisk()
	}
	s := &Store{
		folder:     journal.Folder{Disk: journalDisk{options.Disk}, Dir: dir},
		disk:       options.Disk,
		logger:     cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
		index:      checkpoint.New(options.Disk, dir),
		committer:  committer{wake: wake.NewSignal(), syncDelay: cmp.Or(options.SyncDelay, lazySyncDelay), retryDelay: fullRetryDelay},
		maintainer: maintainer{wake: wake.NewSignal()},
		ballast:    ballast{disk: options.Disk, path: filepath.Join(dir, ballastName)},
		loader:     loader{wake: wake.NewSignal()},
		closing:    make(chan struct{}),
		clock:      ageClock{wall: options.Clock},
		closeDone:  make(chan struct{}),
		failed:     make(chan struct{}),
	}
	s.tx.store, s.mirrors.store, s.loader.store, s.recordWake = s, s, s, s.committer.wake
	s.compactor = compactor{store: s, measured: map[uint32]scanResult{}}
	if s.replica = replica; replica != nil {
		replica.Store, s.recordWake = s, replica.proposer.wake
	} else if wal.Exists(s.folder) {
		return nil, ErrReplica
	}
	if err := s.folder.CheckVersion(); err != nil {
		return nil, err
	}
	if s.lock, err = s.disk.Lock(dir); err != nil {
		return nil, err
	}
	_, diskBytes, _ := s.disk.Space(dir) // 0 if unknown
	s.limits = newLimits(options.SegmentBytes, diskBytes)
	s.committer.syncBytes = min(cmp.Or(options.SyncBytes, s.limits.unsyncedBytes), s.limits.unsyncedBytes/2)
	if err := s.restore(); err != nil {
		s.index.Close()
		return nil, errors.Join(err, s.lock.Close())
	}
	s.checkSpace()
	s.running.Go(s.runCommitter)
	s.running.Go(s.runMaintainer)
	s.running.Go(s.loader.run)
	return s, nil
}

// restore brings back the state that the folder holds and readies the log for more.
func (s *Store) restore() error {
	recovery, err := journal.Survey(s.folder)
	if err != nil {
		return err
	}
	r, err := s.recover(recovery)
	if err != nil {
		return err
	}
	if err := s.replica.checkDamage(recovery.Faults, r.mark.Floor); err != nil {
		return err
	}
	c := &s.committer
	if s.log, c.writer, err = recovery.Resume(s.limits.segmentBytes); err != nil {
		return err
	}
	if recovery.TornBytes > 0 {
		s.logger.Info("cut off what followed the last whole record of the log", "dir", s.folder.Dir, "bytes", recovery.TornBytes)
	}
	clock := resumeClock(r.mark.Clock, s.WallClock())
	clock.wall = s.clock.wall
	s.catalog, s.floor, s.clock = r.catalog, r.mark.Floor, clock
	s.maintainer.salt = recovery.Salt
	// What was replayed counts towards the next checkpoint, and no later record proves yet that it was synced.
	s.saved = savePoint{end: r.mark.End, total: -recovery.ReplayedBytes}
	s.maintainer.sealedTotal = -recovery.ReplayedBytes
	s.synced, c.synced, c.written = s.log.End(), s.log.End(), s.log.End()
	for _, segment := range s.log.Segments() {
		s.logBytes.Add(segment.Bytes)
	}
	s.neededBytes.Store(s.catalog.NeededBytes())
	s.ballast.measure()
	tailErr := c.writer.TailError()
	if tailErr != nil {
		s.stall(tailErr)
	}
	s.Update(func(tx *Tx) {
		if tailErr != nil {
			tx.logClock() // whoever waits for a sync now waits for this record, and so for all that was recovered
		}
		tx.measureFullest()
		if s.replica == nil {
			tx.noteFaults(recovery.Faults)
			return
		}
		s.replica.replay, s.replica.committed, s.replica.deferred = r, s.log.End(), recovery.Faults
		s.replica.publishLocked()
		c.wake.Raise() // to try a failed sync again
	})
	return nil
}

// noteFaults adds the damage that was found at the start to what the log has recorded.
func (tx *Tx) noteFaults(faults []journal.Fault) {
	s := tx.store
	encoded, _ := tx.Get(damageKey)
	s.findings = readDamageRecords(encoded)
	for _, fault := range faults {
		if fault.Segment >= s.floor {
			s.incomplete = s.incomplete || fault.Gap
			s.recordFaultLocked(fault)
		}
	}
}
