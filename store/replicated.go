package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/store/internal/journal"
	"github.com/ferrymq/ferry/store/internal/record"
	"github.com/ferrymq/ferry/store/wake"
)

var (
	// ErrDeposed is why the store of a replica fails when that stops leading.
	ErrDeposed = errors.New("this replica no longer leads its site")
	// ErrReplica is returned by Open for a replica's folder, whose log only the site's leader may add to.
	ErrReplica = errors.New("it belongs to a replica of a replicated site")
)

// GenerationKey holds the generation of the store's last group of replicas. Keys does not list it.
const GenerationKey = "\x00generation"

// replicaWriteBytes are gathered before a replica writes its segments. No confirm waits for that write.
const replicaWriteBytes = 256 << 10

// Replica is a store as package replica drives it. It opens as a follower, which
// only applies the leader's records, and may then lead once. Its segments only ever get
// records that are committed, so there is nothing to undo: a deposed leader opens it again.
//
// Commit, Synced, Depose and the methods that report state never wait for the store's lock.
type Replica struct {
	*Store
	options ReplicaOptions

	leading    atomic.Bool
	starved    atomic.Bool // Raft's log has found no space
	flushed    atomic.Bool
	durable    atomic.Uint64 // the position up to which the segments are synced
	segments   atomic.Pointer[[]journal.Segment]
	quorumFull atomic.Bool
	raftBytes  atomic.Int64
	busyBytes  atomic.Int64
	proposer   proposer

	// These belong to the store's lock.
	replay    *replay
	committed record.Position
	floorAt   record.Position // a follower's floor holds once the log is synced this far
	freeing   bool            // a follower is removing a segment
	holding   bool            // the committer has left committed records for its timer
	deferred  []journal.Fault // tolerated damage, which only a leader can record
	readers   map[*uint32]bool
}

// ReplicaOptions are what a replica knows about its folder.
type ReplicaOptions struct {
	// Floor is the segment at which this copy of the log began.
	Floor uint32
	// RaftFileBytes is the usual size of each of Raft's two files.
	RaftFileBytes int64
	// Tolerated reports whether no replica can repair a segment. Other damage stops the store with a DamageError.
	Tolerated func(segment uint32) bool
}

// DamageError names the segments that must be repaired from another replica.
type DamageError struct{ Segments []uint32 }

func (e DamageError) Error() string {
	return fmt.Sprintf("%s is damaged, and is being repaired from another replica", journal.SegmentName(e.Segments[0]))
}

// OpenReplica opens a store as a follower.
func OpenReplica(dir string, options Options, replica ReplicaOptions) (*Replica, error) {
	r := &Replica{options: replica, proposer: proposer{wake: wake.NewSignal()}, readers: map[*uint32]bool{}}
	if _, err := open(dir, options, r); err != nil {
		return nil, fmt.Errorf("open store %s: %w", dir, err)
	}
	return r, nil
}

// Replicated reports whether AfterSync waits for a majority of a site's replicas.
func (s *Store) Replicated() bool { return s.replica != nil }

// following is false without a replica.
func (r *Replica) following() bool { return r != nil && !r.leading.Load() }

// checkDamage returns a DamageError if there are faults that another replica may repair.
func (r *Replica) checkDamage(faults []journal.Fault, floor uint32) error {
	var segments []uint32
	for _, fault := range faults {
		if r != nil && fault.Segment >= floor && !r.options.Tolerated(fault.Segment) {
			segments = append(segments, fault.Segment)
		}
	}
	if segments == nil {
		return nil
	}
	return DamageError{segments}
}

// interceptFaultLocked reports whether a fault must stay out of the log. Stopping the store
// keeps the update that met it, which may drop a message or compact it away, from the other replicas.
func (r *Replica) interceptFaultLocked(fault journal.Fault) bool {
	if err := r.checkDamage([]journal.Fault{fault}, 0); err != nil {
		r.logger.Warn("the log is damaged", "dir", r.folder.Dir, "file", journal.SegmentName(fault.Segment), "problem", fault.What)
		r.fail(err)
		return true
	}
	if r.following() {
		r.deferred, _ = journal.Note(r.deferred, fault)
	}
	return r.following()
}

// Salt returns the identity of the log.
func (r *Replica) Salt() record.Salt { return r.maintainer.salt }

// End returns the position after the last record, and the clock in that record.
func (r *Replica) End() (record.Position, record.Clock) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.End(), r.clock.logged
}

// Committed returns a value, unless memory may hold changes that a majority does not.
func (r *Replica) Committed(key string) (value []byte, found bool) {
	r.Update(func(tx *Tx) {
		if r.committed == r.log.End() && !r.stopped() {
			value, found = tx.Get(key)
		}
	})
	return value, found
}

// Loading returns how long the read that is under way without the lock has lasted, and the size of its body.
func (r *Replica) Loading() (time.Duration, int) {
	if read := r.loader.running.Load(); read != nil {
		return time.Since(read.began), read.bytes
	}
	return 0, 0
}

// Synced returns how far this replica's own segments are durable.
func (r *Replica) Synced() record.Position { return record.Position(r.durable.Load()) }

// Segments returns the log's segments as of the last write.
func (r *Replica) Segments() []journal.Segment { return *r.segments.Load() }

// BusyBytes returns how much the write or fsync under way may have to move.
func (r *Replica) BusyBytes() int64 { return r.busyBytes.Load() }

// SetRaftBytes says how large Raft's files are, which Health counts with the store's.
func (r *Replica) SetRaftBytes(bytes int64) { r.raftBytes.Store(bytes) }

// raftRoom is the free space that Raft's log may yet take, which the store must not count on. It is 0 without a replica.
func (r *Replica) raftRoom() int64 {
	if r == nil {
		return 0
	}
	// A file is replaced once it is twice the entries that are kept, and may take as many again before that. The new one has them once more.
	kept := 2*r.options.RaftFileBytes + 2*r.limits.unsyncedBytes
	return max(4*kept-r.raftBytes.Load(), 0)
}

// copies is how often a large write is on the disk at once: a replica has it in Raft's log too.
func (r *Replica) copies() int64 {
	if r != nil {
		return 2
	}
	return 1
}

// Short reports whether this replica's own disk is full or nearly so.
func (r *Replica) Short() bool { return r.spaceLow.Load() || r.writeStuck.Load() }

// NoSpace reports whether the segments cannot be written for lack of it.
func (r *Replica) NoSpace() bool { return r.writeStuck.Load() && r.diskFault.Load() == nil }

// Hurry asks for the segments to be synced soon. With short, it also gives up the files that it can do without.
func (r *Replica) Hurry(short bool) {
	if short {
		r.ballast.drop()
		r.starved.Store(true)
		r.maintainer.wake.Raise()
	}
	r.committer.hurry.Store(true)
	r.committer.wake.Raise()
}

// publishLocked notes what the committer has done.
func (r *Replica) publishLocked() {
	if !r.writeStuck.Load() {
		r.durable.Store(uint64(r.synced))
	}
	r.segments.Store(new(slices.Clone(r.log.Segments())))
}

// commitLocked lets the committer have the records up to a position.
func (r *Replica) commitLocked(end record.Position) {
	r.committed = end
	if !r.holding || r.syncWanted > r.synced || r.log.TotalAt(end)-r.takenTotal >= replicaWriteBytes {
		r.committer.wake.Raise()
	}
}

// takeLocked gives the committer its next batch, and reports whether to sync.
func (r *Replica) takeLocked(due bool) (sync bool) {
	c, total := &r.committer, r.log.TotalAt(r.committed)
	sync = c.hurry.Swap(false) || r.syncWanted > c.synced || total-r.syncedTotal > c.syncBytes
	if r.writeStuck.Load() {
		return sync
	}
	if due || sync || total-r.takenTotal >= replicaWriteBytes {
		r.log.TakeThrough(&c.batch, r.committed)
		r.takenTotal = total
	}
	r.busyBytes.Store(r.takenTotal - r.syncedTotal)
	r.holding = total > r.takenTotal
	c.holding = r.holding
	return sync
}

// canApplyLocked holds back the records that the leader wrote into the room of a segment which this replica has yet to free.
func (r *Replica) canApplyLocked() bool {
	owing := r.spaceLow.Load() && (r.freeing || r.emptiedLocked())
	return !owing && !r.tooMuchUnsynced.Load() && !r.writeStuck.Load()
}

// emptiedLocked reports whether the leader has copied all that was live in the oldest segment.
func (r *Replica) emptiedLocked() bool {
	return r.log.Segments()[0].Number < min(r.floor, r.log.End().Segment())
}

// Apply adds whole records that are committed. It waits while the disk is behind. See journal.Log.Extend for its errors.
func (r *Replica) Apply(ctx context.Context, chunk record.Chunk) (err error) {
	if err := r.await(ctx, r.canApplyLocked); err != nil {
		return err
	}
	r.Update(func(*Tx) {
		err = r.log.Extend(chunk, r.replay.visit)
		if r.clock.logged = r.replay.mark.Clock; r.replay.mark.Floor > r.floor {
			r.floor, r.floorAt = r.replay.mark.Floor, r.log.End()
			r.maintainer.wake.Raise()
		}
		if errors.Is(err, record.ErrMalformed) {
			r.fail(err)
		}
		if !r.stopped() {
			r.commitLocked(r.log.End())
			r.noteRecordLocked()
		}
	})
	return errors.Join(err, r.err())
}

// Sync waits until the committed records are in this replica's own segments, or its disk refuses them.
func (r *Replica) Sync(ctx context.Context) error {
	var end record.Position
	r.Update(func(*Tx) { end = r.committed })
	return r.await(ctx, func() bool { return r.requestSyncLocked(end) || r.writeStuck.Load() })
}

// Copy passes on the synced log after a position, for a replica that lacks it. It first tells begin
// where the log starts and ends. If the position is before that start, all of the log follows.
func (r *Replica) Copy(ctx context.Context, after record.Position, begin func(first uint32, end record.Position) error, emit func(record.Chunk) error) error {
	if err := r.Sync(ctx); err != nil {
		return err
	}
	var extent journal.Extent
	reading := after.Segment()
	r.Update(func(*Tx) { extent, r.readers[&reading] = r.log.Extent(), true })
	defer r.Update(func(*Tx) {
		delete(r.readers, &reading)
		r.wakeMaintainerLocked()
	})
	first, end := extent.Bounds()
	if err := begin(first, end); err != nil {
		return err
	}
	err := extent.Stream(max(after, record.At(first, journal.HeaderBytes)), func(c record.Chunk) error {
		if c.At.Segment() != reading {
			r.Update(func(*Tx) { reading = c.At.Segment() })
		}
		return emit(c)
	})
	if fault, ok := errors.AsType[journal.Fault](err); ok {
		r.noteFault(fault, true)
	}
	return err
}

// Scrub verifies the first segment after a given one, and returns its number, or 0 if there
// is none. A follower reads no bodies, so its damage would otherwise show only once its copy is needed.
func (r *Replica) Scrub(after uint32) (verified uint32) {
	var extent journal.Extent
	r.Update(func(*Tx) { extent = r.log.Extent() })
	verified, err := extent.Verify(after)
	if fault, ok := errors.AsType[journal.Fault](err); ok {
		r.noteFault(fault, false)
	}
	return verified
}

// noteFault handles damage that was found by reading without the lock, unless the segment was merely freed
// meanwhile. With evict, damage that is beyond repair is compacted away, because it cannot be copied.
func (r *Replica) noteFault(fault journal.Fault, evict bool) {
	r.Update(func(*Tx) {
		if fault.Segment >= r.log.Segments()[0].Number && !r.stopped() {
			if r.recordFaultLocked(fault); evict {
				r.compactor.evict = max(r.compactor.evict, fault.Segment)
				r.maintainer.wake.Raise()
			}
		}
	})
}

// freeSpace leaves it to the store to compact only on the leader, and not while the oldest segment is being copied.
// A follower frees what the leader has emptied.
func (r *Replica) freeSpace(quiet bool) (stepped, decided bool) {
	// A replica cannot refuse what is committed, and that may be the very compaction that frees its disk.
	if r.starved.Swap(false) || r.NoSpace() {
		r.mirrors.makeRoom(r.ballast.bytes.Load() + r.limits.stepBytes)
	}
	var emptied, held, leading bool
	var end record.Position
	r.Update(func(*Tx) {
		oldest := r.log.Segments()[0].Number
		emptied, end, leading = r.emptiedLocked(), r.floorAt, r.leading.Load()
		r.freeing = emptied
		r.notifyProgressLocked()
		for reading := range r.readers {
			held = held || *reading <= oldest && !r.needsSpace()
		}
	})
	switch {
	case r.compactor.unfreed != nil:
		return r.compactor.removeFiles(quiet), true
	case held || leading:
		return false, held || r.writeStuck.Load()
	}
	return emptied && r.waitSynced(end) == nil && r.compactor.freeOldest(quiet), true
}

// Lead turns a follower that has applied every committed record into the leader. idle is how
// long ago this machine heard of the last record: ages go on from there, so that no two
// machines' clocks are ever compared. A record may have come late, so they go on from leastAge if that is more.
// Lead returns the age. propose is given each encoded chunk, and must not wait.
func (r *Replica) Lead(idle, leastAge time.Duration, propose func(chunk []byte)) (age time.Duration) {
	r.Update(func(tx *Tx) {
		r.leading.Store(true)
		r.replay = nil
		r.catalog.DropEmpty()
		age = max(time.Duration(r.clock.logged.AgeMillis)*time.Millisecond+idle, leastAge)
		r.clock = ageClock{started: time.Now(), base: age, wall: r.clock.wall}
		r.proposer.sent = r.log.End()
		r.proposer.committed.Store(uint64(r.log.End()))
		tx.logClock()
		tx.noteFaults(r.deferred)
	})
	r.running.Go(func() { r.runProposer(propose) })
	return age
}

// Depose fails the store, so that nothing more is confirmed.
func (r *Replica) Depose() { r.fail(ErrDeposed) }
