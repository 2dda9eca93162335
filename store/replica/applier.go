package replica

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/internal/journal"
	"github.com/ferrymq/ferry/store/internal/record"
	"github.com/ferrymq/ferry/store/wake"
)

const copying = "it is copying the site's data from another replica"

// applier is the goroutine that owns the store. It opens it, applies what is committed, lends
// it to the owner while this replica leads, and copies or repairs it when it must.
type applier struct {
	m       *member
	feed    feed
	session atomic.Pointer[session]
	sources atomic.Pointer[[]source]
	replace atomic.Pointer[store.Replica] // the store that is to give way to a fresh copy
	led     atomic.Bool                   // the group has a leader, and so a majority
	heard   atomic.Pointer[time.Time]     // when this machine last got a record

	// born is when the site's age clock read zero, by this machine's own, as the last leader has told it.
	born atomic.Pointer[time.Time]

	// What the others may read.
	store       atomic.Pointer[store.Replica]
	complete    atomic.Bool
	local       atomic.Pointer[local]
	problem     atomic.Pointer[string]
	lockedSince atomic.Pointer[time.Time] // while watch waits for the store's lock
	reaches     atomic.Uint64             // about how far the log went when the store was last closed

	assembler record.Assembler
	// need is how far the store must be copied because a chunk did not fit, and afresh is set if it must be copied whole.
	need    record.Position
	afresh  bool
	repairs repairs
}

func newApplier(m *member) *applier {
	a := &applier{m: m, feed: feed{wake: wake.NewSignal(), loop: m.calls.wake}}
	a.local.Store(new(m.folder.local))
	a.setProblem("it is starting")
	if a.origin() != noData {
		reaches, _ := m.folder.Reaches() // opening the store reports any error
		a.reaches.Store(uint64(reaches))
	}
	return a
}

func (a *applier) origin() origin { return a.local.Load().origin }

// age returns the site's age clock, or 0 if no leader has told it.
func (a *applier) age() time.Duration {
	if born := a.born.Load(); born != nil {
		return time.Since(*born)
	}
	return 0
}

func (a *applier) setAge(age time.Duration) { a.born.Store(new(time.Now().Add(-age))) }

func (a *applier) setProblem(text string) {
	if old := a.problem.Swap(&text); old != nil && *old != text {
		a.m.calls.put(a.m.publish)
	}
}

// whole returns the store if it is open, and is more than part of a copy.
func (a *applier) whole() *store.Replica {
	if st := a.store.Load(); a.complete.Load() && st == a.store.Load() {
		return st
	}
	return nil
}

// durable returns how far a whole store is synced.
func (a *applier) durable() record.Position {
	if st := a.whole(); st != nil && st.Synced() >= a.local.Load().wholeAt {
		return st.Synced()
	}
	return 0
}

func (a *applier) position() record.Position {
	if st := a.store.Load(); st != nil {
		return st.Synced()
	}
	return record.Position(a.reaches.Load())
}

func (a *applier) offer(s *session) {
	a.session.Store(s)
	a.feed.wake.Raise()
}

func (a *applier) run(ctx context.Context) {
	for ctx.Err() == nil {
		err := a.open()
		opened := err == nil
		if opened {
			err = a.follow(ctx)
		}
		a.close(ctx)
		damage, damaged := errors.AsType[store.DamageError](err)
		switch {
		case ctx.Err() != nil, err == nil, errors.Is(err, store.ErrDeposed):
		case damaged:
			a.setProblem(damage.Error())
			a.repair(ctx, damage.Segments)
		case !opened && !fromDisk(err):
			a.m.fail(err)
		default:
			a.m.logger.Error("the store has stopped, and will be opened again", "error", err)
			a.setProblem("its store has stopped: " + err.Error())
			wake.Sleep(ctx, a.m.ticks(pauseTicks))
		}
	}
}

func (a *applier) open() error {
	l, f := a.local.Load(), a.m.folder
	if l.origin != groupData || a.afresh {
		return nil
	}
	if reaches, err := f.Reaches(); err != nil {
		return err
	} else if a.afresh = reaches == 0; a.afresh {
		return nil // or else it would become a new, empty store
	}
	st, err := store.OpenReplica(f.Dir, f.options, store.ReplicaOptions{Floor: l.floor, RaftFileBytes: f.fileBytes, Tolerated: a.repairs.tolerated()})
	if err != nil {
		return err
	}
	if uint64(st.Salt()) != l.salt {
		a.m.logger.Warn("the folder holds another store than this replica's, which is set aside")
		a.local.Store(&local{group: l.group, generation: l.generation, origin: foreignData})
		return st.Close()
	}
	a.feed.seek(0)
	a.assembler, a.need = record.Assembler{}, 0
	a.store.Store(st)
	return nil
}

func (a *applier) close(ctx context.Context) {
	a.complete.Store(false)
	if s := a.session.Swap(nil); s != nil {
		a.m.calls.put(func() { a.m.leader.ended(s) })
	}
	if st := a.store.Load(); st != nil {
		if err := st.Close(); err != nil && ctx.Err() != nil && !errors.Is(err, store.ErrDeposed) {
			a.m.logger.Warn("the store did not close cleanly; Raft's log has what it lacks", "error", err)
		}
		a.reaches.Store(uint64(st.Synced()))
		a.store.Store(nil)
	}
}

// follow returns when the store must be closed.
func (a *applier) follow(ctx context.Context) error {
	for attempt := 0; ; {
		st := a.store.Load()
		var end record.Position
		var failed <-chan struct{}
		chunks, base, target := a.feed.next()
		if st != nil && a.replace.Swap(nil) == st {
			a.afresh, a.need = true, st.Synced()
			return nil
		} else if st != nil {
			if err := a.apply(ctx, st, chunks, base); err != nil {
				return err
			}
			end, _ = st.End()
			failed = st.Failed()
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		need := max(base, a.need, a.local.Load().wholeAt)
		a.setComplete(st != nil && end >= need)
		if end < max(need, target) {
			a.setProblem(copying)
			if err := a.copy(ctx, attempt); err != nil {
				a.m.logger.Debug("copying from another replica has failed, and will be tried again", "error", err)
				attempt++
				wake.Sleep(ctx, a.m.ticks(retryTicks))
			}
			continue
		}
		if attempt = 0; st == nil {
			a.setProblem("it has none of the site's data yet")
		} else {
			a.setProblem("")
			if st.Synced() < max(target, a.local.Load().wholeAt) {
				st.Hurry(false)
			}
		}
		if s := a.session.Load(); s != nil && s.ctx.Err() != nil {
			a.session.CompareAndSwap(s, nil)
			a.m.calls.put(func() { a.m.leader.ended(s) })
		} else if s != nil && st != nil && end == s.end {
			return a.lead(s, st)
		}
		if a.feed.backlog() > 0 && st != nil {
			continue
		}
		select {
		case <-a.feed.wake:
		case <-failed:
		case <-ctx.Done():
		}
	}
}

func (a *applier) setComplete(complete bool) {
	if a.complete.Swap(complete) != complete {
		a.m.calls.put(a.m.publish)
	}
}

// apply gives the store committed chunks. If they do not fit, it leaves word of what to copy.
func (a *applier) apply(ctx context.Context, st *store.Replica, chunks []fedChunk, base record.Position) error {
	if end, _ := st.End(); end < max(base, a.need) {
		chunks = nil
	}
	for i, c := range chunks {
		err := a.applyWithin(ctx, st, &a.assembler, c.Chunk)
		if err == nil {
			if i == len(chunks)-1 {
				a.feed.seek(c.index)
			}
			continue
		}
		a.feed.seek(0)
		switch {
		case errors.Is(err, journal.ErrBehind):
			a.need = c.End()
		case errors.Is(err, journal.ErrDiverged):
			a.afresh = true
			return store.ErrDeposed
		case !errors.Is(err, context.DeadlineExceeded):
			return err
		}
		break
	}
	return st.Health().Err
}

// applyWithin gives up on a disk that takes nothing, since a fresh copy may be the only way to free it.
func (a *applier) applyWithin(ctx context.Context, st *store.Replica, assembler *record.Assembler, chunk record.Chunk) error {
	if !st.HasRoom() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, a.m.ticks(hungTicks))
		defer cancel()
	}
	return applyChunk(ctx, st, assembler, chunk)
}

func applyChunk(ctx context.Context, st *store.Replica, assembler *record.Assembler, chunk record.Chunk) error {
	if int(chunk.Bytes) != len(chunk.Data) {
		// The store has this record, or others in place of one that was abandoned.
		if end, _ := st.End(); chunk.At < end {
			return nil
		}
	}
	if whole, ok := assembler.Add(chunk); ok {
		return st.Apply(ctx, whole)
	}
	return nil
}

// watch times the leader's lock. A read from a hung disk holds it, and then no write is ever begun that could be seen to hang.
func (a *applier) watch(ctx context.Context) {
	for wake.Sleep(ctx, a.m.ticks(pauseTicks)) {
		if st := a.store.Load(); st != nil && a.session.Load() != nil {
			a.lockedSince.Store(new(time.Now()))
			st.Update(func(*store.Tx) {})
			a.lockedSince.Store(nil)
		}
	}
}

// lead lends the store to the owner for one session. The store is then of no more use.
func (a *applier) lead(s *session, st *store.Replica) error {
	m := a.m
	a.feed.lead()
	m.calls.put(func() { m.leader.started(s, st) })
	a.setAge(st.Lead(time.Since(*a.heard.Load()), a.age(), func(chunk []byte) {
		m.calls.put(func() { m.leader.propose(s, chunk) })
	}))
	noteGeneration(st, m.generation)
	ctx, cancel := context.WithCancel(context.Background())
	done, watched := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(watched)
		select {
		case <-s.ctx.Done():
		case <-st.Failed():
		case <-done:
		}
		if s.deposed.Err() != nil {
			st.Depose()
		}
		cancel()
		select {
		case <-s.deposed.Done():
			st.Depose()
		case <-done:
		}
	}()
	m.config.Lead(ctx, s.term, st.Store)
	st.Flush()
	close(done)
	<-watched
	return st.Health().Err
}
