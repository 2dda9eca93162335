package replica

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/ferrymq/ferry/store/internal/osdisk"
	"github.com/ferrymq/ferry/store/internal/wal"
	"github.com/ferrymq/ferry/store/wake"
)

// logWrite is Raft's request to store something, or else the applier's.
type logWrite struct {
	message *raftpb.Message
	local   local
	done    chan struct{}
}

// logWriter is the goroutine that owns Raft's log on disk. Whatever arrives during one fsync shares the next.
type logWriter struct {
	m        *member
	log      *wal.Log
	requests *queue[logWrite]
	trim     atomic.Pointer[state]

	writes atomic.Uint64 // 0 until this start has synced the replica's id
	long   atomic.Bool   // the file waits for trimming
	since  atomic.Pointer[time.Time]
	fault  atomic.Pointer[error]
}

func fromDisk(err error) bool {
	_, ok := errors.AsType[syscall.Errno](err)
	return ok || osdisk.IsFull(err)
}

// run stores requests in their order. While the disk has no room for entries, votes and the applier's requests overtake them.
func (w *logWriter) run(ctx context.Context) {
	var requests []logWrite
	for needed := true; ; {
		for _, request := range w.requests.take() {
			needed, requests = w.add(request) || needed, append(requests, request)
		}
		var err error
		if needed {
			err = w.sync()
		}
		next, retry := w.requests.wake, (<-chan time.Time)(nil)
		switch {
		case err == nil:
			w.finish(requests)
			needed, requests = false, nil
		case !fromDisk(err):
			w.m.fail(err)
			return
		case osdisk.IsFull(err) && w.timed(w.log.SyncVote) == nil:
			requests, retry = w.finishVotes(requests), time.After(w.m.ticks(retryTicks))
		default:
			next, retry = nil, time.After(w.m.ticks(2*retryTicks))
		}
		select {
		case <-next:
		case <-retry:
		case <-ctx.Done():
			return
		}
	}
}

// add reports whether the request needs an fsync. A new commit index alone does not.
func (w *logWriter) add(request logWrite) (sync bool) {
	l, message := w.log, request.message
	if message == nil {
		w.m.folder.local = request.local
		l.SetLocal(request.local.encode())
		return true
	}
	if message.Term != nil {
		sync = message.GetTerm() != l.Term || message.GetVote() != l.Vote
		l.Term, l.Vote, l.Commit = message.GetTerm(), message.GetVote(), message.GetCommit()
	}
	heard := !raft.IsEmptySnap(message.Snapshot)
	if heard {
		l.Install(walSnapshot(message.Snapshot))
	}
	l.Append(message.Entries)
	for _, entry := range message.Entries {
		heard = heard || entry.GetType() == raftpb.EntryNormal && len(entry.Data) > 0
	}
	if heard {
		w.m.applier.heard.Store(new(time.Now()))
		l.HeardMillis = w.m.folder.wallClock().UnixMilli()
	}
	return sync || heard || len(message.Entries) > 0
}

func (w *logWriter) sync() error {
	if base := w.trim.Swap(nil); base != nil {
		w.log.Trim(base.snapshot())
	}
	err := w.timed(w.log.Sync)
	if st := w.m.applier.store.Load(); st != nil && (err != nil || w.log.Long()) {
		st.Hurry(osdisk.IsFull(err))
	}
	if err == nil {
		w.fault.Store(nil)
	} else if fromDisk(err) && w.fault.Swap(&err) == nil {
		w.m.logger.Error("the disk is full or failing: this replica stores nothing until it works again", "error", err)
	}
	return err
}

// timed lets the others see how long a write takes, and what it has changed.
func (w *logWriter) timed(write func() error) error {
	w.since.Store(new(time.Now()))
	err := write()
	w.since.Store(nil)
	w.long.Store(w.log.Long())
	if st := w.m.applier.store.Load(); st != nil {
		st.SetRaftBytes(w.log.Bytes())
	}
	if err == nil && w.writes.Swap(w.log.Writes) == 0 {
		w.m.calls.put(w.m.publish)
	}
	return err
}

// finishVotes answers what depends on no entry, and returns the requests that must go on waiting.
// Raft has judged each candidate by the entries in memory, so a vote holds whether or not they are ever stored.
func (w *logWriter) finishVotes(requests []logWrite) []logWrite {
	var votes []*raftpb.Message
	requests = slices.DeleteFunc(requests, func(request logWrite) bool {
		message := request.message
		if message == nil {
			close(request.done)
			return true
		}
		message.Responses = slices.DeleteFunc(message.Responses, func(response *raftpb.Message) bool {
			kind := response.GetType()
			vote := kind == raftpb.MsgVoteResp || kind == raftpb.MsgPreVoteResp
			if vote {
				votes = append(votes, response)
			}
			return vote
		})
		return len(message.Responses) == 0 && len(message.Entries) == 0 && raft.IsEmptySnap(message.Snapshot)
	})
	if len(votes) > 0 {
		w.m.calls.put(func() { w.m.route(votes) })
	}
	return requests
}

// finish gives Raft what is now durable, and the answers that were waiting for it.
func (w *logWriter) finish(requests []logWrite) {
	var responses []*raftpb.Message
	bytes := 0
	for _, request := range requests {
		message := request.message
		if message == nil {
			close(request.done)
			continue
		}
		var err error
		if !raft.IsEmptySnap(message.Snapshot) {
			err = w.m.storage.ApplySnapshot(message.Snapshot)
		}
		if err = errors.Join(err, w.m.storage.Append(message.Entries)); err != nil {
			w.m.fail(err)
			return
		}
		responses, bytes = append(responses, message.Responses...), bytes+weight(message.Entries)
	}
	if len(responses) > 0 || bytes > 0 {
		w.m.calls.put(func() {
			w.m.unstoredBytes -= bytes
			w.m.route(responses)
		})
	}
}

// saveLocal waits until the change is durable.
func (w *logWriter) saveLocal(ctx context.Context, l local) error {
	done := make(chan struct{})
	w.requests.put(logWrite{local: l, done: done})
	if !wake.Wait(ctx, done) {
		return ctx.Err()
	}
	return nil
}
