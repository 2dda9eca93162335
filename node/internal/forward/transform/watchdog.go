package transform

import (
	"bytes"
	"errors"
	"runtime/metrics"
	"time"

	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/wake"
)

// The budget of steps does not bound what one step does, so a program can still exhaust the node's memory. A mark on disk
// tells the next start that it has. Marking every job would cost a sync, and would blame the program for any power cut. So:
//
//   - A run that has gone on for long or taken much memory is marked with maxStrikes, and later interrupted.
//   - The first job after a start adds one strike while it runs, for a program that kills the node before it can be noticed.
const maxStrikes = 2

// The watchdog counts ticks and not time, so that a frozen machine does not blame the program. In virtual time it never ticks.
const (
	tick                     = 20 * time.Millisecond
	markTicks, markBytes     = 50, 64 << 20
	cancelTicks, cancelBytes = 1500, 512 << 20
	stuckTicks               = 250 // after it was interrupted
)

var (
	errTooSlow   = errors.New("it ran for more than 30 s")
	errTooLarge  = errors.New("it took more than 512 MiB of memory")
	errTakenOver = errors.New("its shovel was stopped")
)

// strikes reads the mark, which counts only for the program that left it.
func (s *stage) strikes(tx *store.Tx) byte {
	stored, _ := tx.Get(markPrefix + s.lane)
	if rest, same := bytes.CutPrefix(stored, s.program[:]); same && len(rest) == 1 {
		return rest[0]
	}
	return 0
}

func (s *stage) mark(tx *store.Tx, strikes byte) {
	if strikes > 0 {
		tx.Put(markPrefix+s.lane, append(s.program[:], strikes))
	} else if _, marked := tx.Get(markPrefix + s.lane); marked {
		tx.Delete(markPrefix + s.lane)
	} else {
		return
	}
	tx.AfterSync(func(*store.Tx) {})
}

// whileCurrent is update for a stage that may be stopping: it runs unless another has taken over.
func (s *stage) whileCurrent(fn func(tx *store.Tx)) {
	s.here.Store.Update(func(tx *store.Tx) {
		if s.all.byLane[s.lane] == s {
			fn(tx)
		}
	})
}

// supervise executes a job in another goroutine, which can be left behind if it is stuck. It reports false if the stage was stopped.
func (s *stage) supervise(j *job, first bool) bool {
	marked := first
	defer func() {
		if marked {
			s.whileCurrent(func(tx *store.Tx) {
				s.stuck = false
				s.mark(tx, 0)
			})
		}
	}()
	if first {
		synced := make(chan struct{})
		s.whileCurrent(func(tx *store.Tx) {
			s.mark(tx, s.strikes(tx)+1)
			tx.AfterSync(func(*store.Tx) { close(synced) })
		})
		if !wake.Wait(s.ctx, synced) {
			return false
		}
	}
	done, ticker := make(chan struct{}), time.NewTicker(tick)
	defer ticker.Stop()
	go func() {
		defer close(done)
		j.execute(s.ctx)
	}()
	for w := (watch{}); ; {
		select {
		case <-done:
			return true
		case <-s.ctx.Done():
			s.runner.Interrupt(errTakenOver)
			return false
		case <-ticker.C:
		}
		was := w
		if w.observe(j.started.Load(), heapBytes()); w.suspect != was.suspect || w.stuck() != was.stuck() {
			marked = true
			s.whileCurrent(func(tx *store.Tx) {
				if s.stuck = w.stuck(); w.suspect {
					s.mark(tx, maxStrikes)
				} else {
					s.mark(tx, 0)
				}
			})
		}
		if w.verdict != nil && j.started.Load() == w.run {
			s.runner.Interrupt(w.verdict)
		}
	}
}

// watch follows the run that is under way.
type watch struct {
	run         int64
	heap        int64 // when it was first seen
	ticks, over int   // since then, and since the verdict
	suspect     bool
	verdict     error
}

func (w *watch) observe(run, heap int64) {
	if run != w.run || run == 0 {
		*w = watch{run: run, heap: heap}
		return
	}
	w.ticks++
	w.suspect = w.suspect || w.ticks >= markTicks || heap-w.heap >= markBytes
	switch {
	case w.verdict != nil:
		w.over++
	case heap-w.heap >= cancelBytes:
		w.verdict = errTooLarge
	case w.ticks >= cancelTicks:
		w.verdict = errTooSlow
	}
}

func (w *watch) stuck() bool { return w.over >= stuckTicks }

// heapBytes is the whole process's, as Go keeps no account for a goroutine.
func heapBytes() int64 {
	samples := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() + samples[1].Value.Uint64())
}
