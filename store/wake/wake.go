// Package wake has the two ways in which Ferry's goroutines rest: until another wakes them, or for a time.
// Both work in the simulator's virtual time.
package wake

import (
	"context"
	"time"
)

// Signal wakes the one goroutine that receives from it. Several raises before it wakes count as one.
type Signal chan struct{}

// NewSignal returns a signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks, so it may be called under any lock.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Sleep waits for a time, and reports false if ctx ended first.
func Sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-ctx.Done():
		return false
	}
}

// Wait waits until it can receive from event, and reports false if ctx ended first.
func Wait(ctx context.Context, event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	case <-ctx.Done():
		return false
	}
}
