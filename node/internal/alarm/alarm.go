// Package alarm runs timed work under the store's lock, one alarm to a transaction.
//
// With a timer each, thousands of queues or sessions that fall due together would all wait in line for the lock,
// and a publisher behind them. A Clock has one timer, so at most one of its alarms waits at any time.
// All of this state belongs to the store's lock.
package alarm

import (
	"cmp"
	"container/heap"
	"time"

	"github.com/ferrymq/ferry/store"
)

// Clock holds the alarms that are set.
type Clock struct {
	store   *store.Store
	pending pending
	timer   *time.Timer
	ringing bool // a goroutine is working through those that are due
	stopped bool
	turns   uint64
}

// Alarm is one piece of timed work. The zero value is not set, and a set one must not be copied.
type Alarm struct {
	ring  func(*store.Tx)
	due   time.Time
	turn  uint64 // orders those that are due at the same moment
	place int    // one more than its index among the pending, or 0
}

// IsSet reports whether the alarm has yet to ring.
func (a *Alarm) IsSet() bool { return a.place > 0 }

// NewClock makes a clock with no alarms.
func NewClock(log *store.Store) *Clock { return &Clock{store: log} }

// Set makes an alarm ring after a delay, in place of whatever it was set for.
func (c *Clock) Set(a *Alarm, delay time.Duration, ring func(*store.Tx)) {
	if c.Cancel(a); c.stopped {
		return
	}
	c.turns++
	a.ring, a.due, a.turn = ring, time.Now().Add(max(delay, 0)), c.turns
	if heap.Push(&c.pending, a); a.place == 1 && !c.ringing {
		c.arm()
	}
}

// Cancel keeps an alarm from ringing.
func (c *Clock) Cancel(a *Alarm) {
	if a.IsSet() {
		heap.Remove(&c.pending, a.place-1)
	}
}

// Stop cancels every alarm, and all that are set later.
func (c *Clock) Stop() {
	for _, a := range c.pending {
		a.place = 0
	}
	if c.stopped, c.pending = true, nil; c.timer != nil {
		c.timer.Stop()
	}
}

func (c *Clock) arm() {
	if delay := time.Until(c.pending[0].due); c.timer == nil {
		c.timer = time.AfterFunc(delay, c.ringAll)
	} else {
		c.timer.Reset(delay)
	}
}

func (c *Clock) ringAll() {
	for first, more := true, true; more; first = false {
		c.store.Update(func(tx *store.Tx) { more = (!first || !c.ringing) && c.ringNext(tx) })
	}
}

// ringNext rings one alarm, or else arms the timer and reports false.
func (c *Clock) ringNext(tx *store.Tx) bool {
	if c.ringing = len(c.pending) > 0 && time.Until(c.pending[0].due) <= 0; c.ringing {
		heap.Pop(&c.pending).(*Alarm).ring(tx)
	} else if len(c.pending) > 0 {
		c.arm()
	}
	return c.ringing
}

// pending is a heap, with the earliest first.
type pending []*Alarm

func (p pending) Len() int { return len(p) }

func (p pending) Less(i, j int) bool {
	return cmp.Or(p[i].due.Compare(p[j].due), cmp.Compare(p[i].turn, p[j].turn)) < 0
}

func (p pending) Swap(i, j int) {
	p[i], p[j] = p[j], p[i]
	p[i].place, p[j].place = i+1, j+1
}

func (p *pending) Push(x any) {
	a := x.(*Alarm)
	*p = append(*p, a)
	a.place = len(*p)
}

func (p *pending) Pop() any {
	last := len(*p) - 1
	a := (*p)[last]
	(*p)[last], *p, a.place = nil, (*p)[:last], 0
	return a
}
