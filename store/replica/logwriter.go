package replica

import (
	"context"
	"errors"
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

func (w *logWriter) run(ctx context.Context) {
	for ok := w.sync(ctx); ok && wake.Wait(ctx, w.requests.wake); {
		requests, needed := w.requests.take(), false
		for _, request := range requests {
			needed = w.add(request) || needed
		}
		if ok = !needed || w.sync(ctx); ok {
			w.finish(requests)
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

// sync tries until the disk works, and reports false if the member ends first.
func (w *logWriter) sync(ctx context.Context) bool {
	for {
		if base := w.trim.Swap(nil); base != nil {
			w.log.Trim(base.snapshot())
		}
		w.since.Store(new(time.Now()))
		err := w.log.Sync()
		w.since.Store(nil)
		w.long.Store(w.log.Long())
		if st := w.m.applier.store.Load(); st != nil {
			if st.SetRaftBytes(w.log.Bytes()); err != nil || w.log.Long() {
				st.Hurry(osdisk.IsFull(err))
			}
		}
		switch {
		case err == nil:
			w.fault.Store(nil)
			if w.writes.Swap(w.log.Writes) == 0 {
				w.m.calls.put(w.m.publish)
			}
			return true
		case !fromDisk(err):
			w.m.fail(err)
			return false
		case w.fault.Swap(&err) == nil:
			w.m.logger.Error("the disk is full or failing: this replica stores nothing until it works again", "error", err)
		}
		if !wake.Sleep(ctx, w.m.ticks(2*retryTicks)) {
			return false
		}
	}
}

// finish gives Raft what is now durable, and the answers that were waiting for it.
func (w *logWriter) finish(requests []logWrite) {
	var responses []*raftpb.Message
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
		responses = append(responses, message.Responses...)
	}
	if len(responses) > 0 {
		w.m.calls.put(func() { w.m.route(responses) })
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
