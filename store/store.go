// Package store is a node's durable state: values, and ordered lists of
// entries that point at shared bodies.
//
// The changes of one Update become one record of a checksummed, segmented log,
// so they survive a crash whole or not at all. Checkpoints in an index file
// shorten recovery and keep long lists out of memory; the log alone is enough
// to rebuild them.
//
// The broker and the federation keep all their state here, and share the one lock
// that Update takes. Three goroutines work behind that lock. The committer writes
// and syncs records in groups, and then runs the AfterSync callbacks. The maintainer
// writes checkpoints, and compacts the oldest segment to free it. The loader reads
// bodies from a slow disk without holding the lock.
//
// On a replicated site, package replica drives the store through Replica, and "on disk" means on a majority of disks.
//
// These must stay true: an AfterSync callback runs only once its record and all
// earlier ones are on disk; a failed fsync is never retried on the same file;
// segments are freed oldest first; and folders of every earlier release still open.
package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/store/internal/catalog"
	"github.com/ferrymq/ferry/store/internal/checkpoint"
	"github.com/ferrymq/ferry/store/internal/journal"
	"github.com/ferrymq/ferry/store/internal/osdisk"
	"github.com/ferrymq/ferry/store/internal/record"
	"github.com/ferrymq/ferry/store/wake"
)

var (
	// ErrLocked is returned by Open when another process has the folder open.
	ErrLocked = osdisk.ErrLocked
	// ErrNewerFormat is returned by Open, which has changed nothing, when a later release wrote the folder.
	ErrNewerFormat = journal.ErrNewerFormat
	// ErrDamaged is returned by Read for a body that had reached the disk, and is missing or changed.
	ErrDamaged = journal.ErrDamaged
	// ErrClosed is returned by WaitRoom and Read after Close.
	ErrClosed = journal.ErrClosed
)

// Options are the settings of Open. The zero value is right for a node.
type Options struct {
	// Disk is the file system. Nil means the operating system's.
	Disk Disk
	// Logger is told of recovery, a full disk and failure. Nil means silence.
	Logger *slog.Logger
	// SegmentBytes is the size at which the log starts a new file. Smaller files
	// return space sooner and cost more fsyncs. Zero means 32 MiB, or less on a small disk.
	SegmentBytes int64
	// SyncDelay is the longest that a record which nobody waits for stays unsynced. Zero means 200 ms.
	SyncDelay time.Duration
	// SyncBytes is how many unsynced bytes bring that sync forward. The store's
	// own limit holds if this is zero or larger.
	SyncBytes int64
	// Clock reads the wall clock, by which the store judges how long it was shut. Nil means the operating system's.
	Clock func() time.Time
}

// Health is the state of a store's disk.
type Health struct {
	// DiskBytes is the size of the store's files.
	DiskBytes int64
	// LiveBytes is an upper estimate of how much of the log is still needed.
	LiveBytes int64
	// Full is set while the disk is full or nearly so, or is Failing. It clears by itself.
	Full bool
	// RoomWanted is set while a write waits that is too large for the room left. The disk need not be Full for that.
	RoomWanted bool
	// Failing is the latest error while writes or fsyncs fail, other than plainly for space.
	Failing error
	// FreeBytes is how much more the disk took before its reserve when it was last asked, or -1 if it cannot say.
	FreeBytes int64
	// Waiting is how long the write or fsync under way has lasted.
	Waiting time.Duration
	// Err is why the store has failed, or nil.
	Err error
}

// Store is an open folder. It is safe for concurrent use.
type Store struct {
	folder journal.Folder
	disk   Disk
	logger *slog.Logger
	limits limits
	lock   io.Closer
	index  *checkpoint.Index

	replica    *Replica    // nil on a site of one machine
	recordWake wake.Signal // of whoever takes new records: the committer, or a replica's proposer

	committer  committer
	maintainer maintainer
	compactor  compactor
	mirrors    mirrorKeeper
	loader     loader
	ballast    ballast
	running    sync.WaitGroup
	closing    chan struct{}
	failed     chan struct{}
	closeBegun atomic.Bool
	closeDone  chan struct{}
	closeErr   error

	// What Health and WaitRoom read without the lock.
	failure         atomic.Pointer[error]
	logBytes        atomic.Int64
	neededBytes     atomic.Int64
	freeBytes       atomic.Int64
	writtenTotal    atomic.Int64 // of the log's total, what the disk has been given
	fullAtTotal     atomic.Int64 // the log's total at which the disk would have no byte free
	fullestBytes    atomic.Int64 // the most that is live in one segment
	loggedTotal     atomic.Int64 // the log's total when neededBytes last changed
	roomWanted      atomic.Bool  // there are roomWaiters
	writingSince    atomic.Pointer[time.Time]
	spaceLow        atomic.Bool           // the reserve is being used
	spaceCritical   atomic.Bool           // half of it is gone
	writeStuck      atomic.Bool           // the last write or fsync failed
	diskFault       atomic.Pointer[error] // why, if the segment must be written again
	tooMuchUnsynced atomic.Bool
	closed          atomic.Bool

	mu             sync.Mutex
	tx             Tx
	log            *journal.Log
	catalog        *catalog.Catalog
	changes        record.Encoder
	drafts         []*journal.Draft // of the current update
	appended       int              // entries, in the current update
	clock          ageClock
	floor          uint32 // the oldest segment that must exist
	endHooks       []func(*Tx)
	waiting        []waiter
	roomWaiters    []*RoomWaiter
	syncWanted     record.Position
	synced         record.Position
	syncedTotal    int64
	takenTotal     int64         // the log's total when the committer last took a batch
	progress       chan struct{} // closed at the next sync or change of room; nil while nobody waits
	maintainerIdle bool          // the maintainer has no tick pending
	saved          savePoint
	runOnStall     int  // how many of the waiting callbacks came from AfterSyncOrStall
	mirrorWanted   bool // sync the mirror after the next sync
	exports        int  // no segment is freed during one

	findings     []damageRecord
	unnoted      []journal.Fault
	incomplete   bool
	indexCorrupt bool
}

// Update runs fn alone. All that fn does becomes one record, and is visible to
// later updates at once; there is no rollback. An update that changes nothing
// writes nothing. After failure or Close, fn still runs but changes only memory.
// If fn panics, the store fails, so that half an update is never stored.
func (s *Store) Update(fn func(tx *Tx)) {
	s.mu.Lock()
	finished := false
	defer func() {
		if !finished {
			s.fail(errors.New("an update panicked"))
		}
		s.endRecord()
		s.mu.Unlock()
	}()
	fn(&s.tx)
	s.tx.runEndHooks()
	finished = true
}

// endRecord turns what was done under the lock into a record, if anything was.
func (s *Store) endRecord() {
	if !s.changes.Empty() || s.log.OpenBytes() > 0 {
		s.finishRecord()
	}
	s.drafts, s.appended = nil, 0
	s.clock.release()
	if s.writeStuck.Load() {
		s.limitHeldLocked()
	}
	if needed := s.catalog.NeededBytes(); needed != s.neededBytes.Load() {
		s.neededBytes.Store(needed)
		s.loggedTotal.Store(s.log.Total())
		s.wakeMaintainerLocked()
	}
}

func (s *Store) finishRecord() {
	if reading, changed := s.clock.stamp(); changed {
		s.changes.Clock(reading)
	}
	if err := s.log.Finish(s.changes.Finish()); err != nil {
		s.fail(err)
	}
	if s.stopped() {
		s.log.Abandon()
		return
	}
	s.recordWake.Raise()
	s.noteRecordLocked()
}

func (s *Store) noteRecordLocked() {
	if s.log.Total()-s.syncedTotal > s.limits.unsyncedBytes {
		s.tooMuchUnsynced.Store(true)
	}
	s.wakeMaintainerLocked()
}

// WaitRoom blocks while too many bytes are unsynced or the disk is nearly full.
// Call it outside Update before adding bodies. It returns an error once the
// store has failed or is closed.
func (s *Store) WaitRoom(ctx context.Context) error {
	if s.HasRoom() {
		return nil
	}
	return s.await(ctx, s.HasRoom)
}

// HasRoom reports whether WaitRoom would return nil at once.
func (s *Store) HasRoom() bool { return !s.tooMuchUnsynced.Load() && !s.full() && !s.stopped() }

// WaitHeadroom is WaitRoom for moving messages that are already stored. That may use
// half the reserve, because it can be the only way in which a full disk drains.
func (s *Store) WaitHeadroom(ctx context.Context) error { return s.await(ctx, s.HasHeadroom) }

// HasHeadroom reports whether WaitHeadroom would return nil at once.
func (s *Store) HasHeadroom() bool {
	return !s.tooMuchUnsynced.Load() && !s.writeStuck.Load() && !s.spaceCritical.Load() && !s.stopped()
}

// await blocks until ready, which is called under the lock after each sync or change of room.
func (s *Store) await(ctx context.Context, ready func() bool) error {
	for {
		if err := s.err(); err != nil {
			return err
		}
		if s.closeBegun.Load() {
			return ErrClosed
		}
		s.mu.Lock()
		if ready() {
			s.mu.Unlock()
			return nil
		}
		if s.progress == nil {
			s.progress = make(chan struct{})
		}
		progress := s.progress
		s.mu.Unlock()
		select {
		case <-progress:
		case <-s.failed:
		case <-s.closing:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// notifyProgressLocked wakes await.
func (s *Store) notifyProgressLocked() {
	if s.progress != nil {
		close(s.progress)
		s.progress = nil
	}
}

// Failed is closed once the store cannot go on, as when its disk is gone. That is terminal: nothing more is confirmed.
func (s *Store) Failed() <-chan struct{} { return s.failed }

// Health may be called anywhere, inside Update too.
func (s *Store) Health() Health {
	logBytes, w := s.logBytes.Load(), s.committer.writer
	health := Health{
		DiskBytes:  logBytes + w.PaddingBytes() + w.SpareBytes() + w.MirrorBytes() + s.index.FileBytes() + s.ballast.bytes.Load(),
		LiveBytes:  min(s.neededBytes.Load(), logBytes),
		Full:       s.full(),
		RoomWanted: s.roomWanted.Load(),
		FreeBytes:  s.freeBytes.Load(),
		Err:        s.err(),
	}
	if s.replica != nil {
		health.DiskBytes += s.replica.raftBytes.Load()
	}
	if since := s.writingSince.Load(); since != nil {
		health.Waiting = time.Since(*since)
	}
	if fault := s.diskFault.Load(); fault != nil {
		health.Failing = *fault
	}
	return health
}

// HeldBytes is Health's LiveBytes with what is yet to be written, which a slow fsync can make far more than a small limit.
func (s *Store) HeldBytes() int64 {
	unwritten := max(s.loggedTotal.Load()-s.writtenTotal.Load(), 0)
	return min(s.neededBytes.Load(), s.logBytes.Load()+unwritten)
}

func (s *Store) full() bool {
	return s.spaceLow.Load() || s.writeStuck.Load() || s.replica != nil && s.replica.quorumFull.Load()
}

func (s *Store) stopped() bool { return s.failure.Load() != nil || s.closed.Load() }

func (s *Store) err() error {
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// fail stops the store permanently. It may be called with or without the lock.
func (s *Store) fail(cause error) {
	err := fmt.Errorf("store %s has stopped: %w", s.folder.Dir, cause)
	if !s.closed.Load() && s.failure.CompareAndSwap(nil, &err) {
		if s.replica == nil { // a replica opens its store again, and says why
			s.logger.Error("the store has stopped and confirms nothing more; check the disk, then restart", "error", cause)
		}
		close(s.failed)
	}
}

// Close syncs, writes a checkpoint and releases the folder. It does not wait
// for space on a full disk. It must not be called inside Update.
func (s *Store) Close() error {
	if s.replica != nil {
		s.replica.Flush()
	}
	if s.closeBegun.Swap(true) {
		<-s.closeDone
		return s.closeErr
	}
	defer close(s.closeDone)
	close(s.closing)
	s.running.Wait()
	err := s.saveLast()

	s.mu.Lock()
	s.closed.Store(true)
	s.waiting = nil
	s.log.Close()
	s.mu.Unlock()
	s.committer.writer.Close()
	s.index.Close()
	if s.indexCorrupt {
		if failure := s.index.Remove(); !fromDisk(failure) { // the next start verifies one that will not go
			err = errors.Join(err, failure)
		}
	}
	s.closeErr = errors.Join(err, s.lock.Close())
	return s.closeErr
}

// saveLast does the committer's and the maintainer's last work, once they have ended.
func (s *Store) saveLast() error {
	if err := s.flush(); err != nil {
		return err
	}
	s.stopRecycling()
	// One more record proves to the next start that all earlier ones were synced.
	if s.replica == nil {
		s.Update((*Tx).logClock)
	}
	mark, snapshot := s.snapshot()
	if err := s.flush(); err != nil {
		return err
	}
	s.committer.writer.Mirror(true)
	if !s.indexCorrupt && mark.End <= s.committer.synced { // a replica writes only what is committed
		s.save(mark, snapshot)
	}
	return s.err()
}
