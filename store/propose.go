package store

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/store/internal/journal"
	"github.com/ferrymq/ferry/store/internal/record"
	"github.com/ferrymq/ferry/store/wake"
)

const (
	// maxRounds is how many batches may wait for the quorum at once. Whatever arrives meanwhile shares the next.
	maxRounds = 2
	// Each batch costs every replica an fsync and some packets. So one that follows a batch of busyBatchBytes
	// waits for that, or until it has fullBatchBytes itself. Small batches show that latency is what matters.
	busyBatchBytes = 16 << 10
	fullBatchBytes = 256 << 10
	// maxProposedBytes paces a large batch, so that no single write to Raft's log takes long.
	maxProposedBytes = 8 << 20
	// flushTimeout is how long a leader that is closing waits for the quorum.
	flushTimeout = time.Second
)

// proposer is the state of the leader's goroutine that hands records to Raft, and runs the AfterSync callbacks of those that are committed.
type proposer struct {
	wake      wake.Signal
	committed atomic.Uint64
	inFlight  atomic.Int64 // bytes
	sent      record.Position
	busy      bool              // the last batch was large
	rounds    []record.Position // the ends of the batches that are not committed
	queue     []journal.Outgoing
}

// Commit tells a leader that a majority has synced the next of its chunks.
func (r *Replica) Commit(chunk record.Chunk) {
	p := &r.proposer
	if chunk.Last() {
		p.committed.Store(uint64(chunk.End()))
	}
	p.inFlight.Add(-int64(record.ChunkHeaderBytes + len(chunk.Data)))
	p.wake.Raise()
}

// SetQuorumFull makes the store count as full while too few replicas have room.
func (r *Replica) SetQuorumFull(full bool) {
	if r.quorumFull.Swap(full) != full {
		r.proposer.wake.Raise()
	}
}

func (r *Replica) runProposer(propose func([]byte)) {
	p := &r.proposer
	for {
		select {
		case <-p.wake:
		case <-r.closing:
			return
		case <-r.failed:
			return
		}
		// Proposing comes first, so that the disks work while the callbacks run.
		r.Update(r.gather)
		for len(p.queue) > 0 && p.inFlight.Load() < maxProposedBytes {
			chunk := p.queue[0].Encode()
			p.queue[0], p.queue = journal.Outgoing{}, p.queue[1:]
			p.inFlight.Add(int64(len(chunk)))
			propose(chunk)
		}
		r.Update(r.confirm)
	}
}

// gather takes the next batch, unless enough are under way.
func (r *Replica) gather(tx *Tx) {
	p := &r.proposer
	committed := record.Position(p.committed.Load())
	p.rounds = slices.DeleteFunc(p.rounds, func(end record.Position) bool { return end <= committed })
	awaited := len(r.waiting) > 0 && r.waiting[len(r.waiting)-1].at == 0
	bytes := r.log.Total() - r.log.TotalAt(p.sent)
	if r.stopped() || len(p.rounds) >= maxRounds || len(p.rounds) > 0 && (!awaited || p.busy && bytes < fullBatchBytes) {
		return
	}
	if awaited && r.log.End() == p.sent {
		// A callback with no record of its own must still not run on a leader that is cut off.
		tx.logClock()
		r.endRecord()
	}
	if r.log.End() != p.sent {
		r.placeWaitersLocked()
		p.queue = append(p.queue, r.log.After(p.sent)...)
		p.sent, p.busy = r.log.End(), bytes >= busyBatchBytes
		p.rounds = append(p.rounds, p.sent)
	}
}

func (r *Replica) confirm(tx *Tx) {
	if committed := record.Position(r.proposer.committed.Load()); committed > r.committed {
		r.commitLocked(committed)
		tx.runCallbacks(committed)
	}
	r.notifyProgressLocked()
}

// Flush gives a leader's last records a moment to be committed, once.
func (r *Replica) Flush() {
	if !r.leading.Load() || r.flushed.Swap(true) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	end, _ := r.End()
	if err := r.await(ctx, func() bool { return r.committed >= end }); err != nil && ctx.Err() != nil {
		r.Depose()
	}
}
