package store

import (
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/store/internal/journal"
	"github.com/ferrymq/ferry/store/wake"
)

// loader is the state of the goroutine that reads from a slow disk, so that nobody need hold the lock for that.
type loader struct {
	store   *Store
	wake    wake.Signal
	waiting []wantedBody // belongs to the store's lock
	running atomic.Pointer[runningLoad]
}

// runningLoad lets a replica see that its disk hangs.
type runningLoad struct {
	began time.Time
	bytes int
}

type wantedBody struct {
	body Body
	fn   func(*Tx)
}

// Slow reports whether Read would have to wait for a slow disk, and every other update with it.
func (tx *Tx) Slow(body Body) bool {
	s := tx.store
	return body.at != 0 && body.size > 0 && s.log.Slow(body.at, body.size)
}

// AfterLoad brings a body that is Slow into memory, with some of what follows it. fn then runs
// inside an Update, in which it must fetch the entry again. It never runs if the store stops.
func (tx *Tx) AfterLoad(body Body, fn func(tx *Tx)) {
	l := &tx.store.loader
	l.waiting = append(l.waiting, wantedBody{body, fn})
	l.wake.Raise()
}

func (l *loader) run() {
	for {
		select {
		case <-l.wake:
			l.loadNext()
		case <-l.store.closing:
			return
		case <-l.store.failed:
			return
		}
	}
}

func (l *loader) loadNext() {
	s := l.store
	var next wantedBody
	var load *journal.Load
	s.Update(func(*Tx) {
		if len(l.waiting) == 0 {
			return
		}
		next, l.waiting[0], l.waiting = l.waiting[0], wantedBody{}, l.waiting[1:]
		load = s.log.StartLoad(next.body.at, next.body.size)
		l.wake.Raise()
	})
	if next.fn == nil {
		return
	}
	if load != nil {
		l.running.Store(&runningLoad{time.Now(), next.body.Size()})
		load.Run()
		l.running.Store(nil)
	}
	s.Update(func(tx *Tx) {
		if load != nil {
			s.log.FinishLoad(load)
			s.wakeMaintainerLocked() // so that a tick releases it
		}
		next.fn(tx)
	})
}
