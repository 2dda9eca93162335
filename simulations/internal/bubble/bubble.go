// Package bubble runs a function in virtual time, watched from real time.
// It is the only place where the shipped binary touches package testing.
package bubble

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const (
	watchInterval = 250 * time.Millisecond
	maxStackBytes = 4 << 20
)

// Options tune Run.
type Options struct {
	// Pulse is how often, in virtual time, the bubble shows that it is alive.
	Pulse time.Duration
	// Patience is how long, in real time, the watchdog waits for a pulse.
	Patience time.Duration
	// Progress, if set, is called a few times a second, from outside the bubble.
	Progress func(elapsed time.Duration)
}

// StuckError says that virtual time stood still, or that goroutines outlived the run.
type StuckError struct {
	Reason string
	Stacks string
}

func (e *StuckError) Error() string { return e.Reason + "; the goroutines were:\n\n" + e.Stacks }

func stuck(reason string) error {
	stacks := make([]byte, maxStackBytes)
	return &StuckError{Reason: reason, Stacks: string(stacks[:runtime.Stack(stacks, true)])}
}

// Run calls body inside a synctest bubble and waits for all its goroutines.
// The context given to body ends, at the next pulse, once ctx has.
func Run(ctx context.Context, options Options, body func(context.Context)) error {
	var elapsed atomic.Int64
	var cancelled atomic.Bool
	done := make(chan error, 1)
	go func() {
		done <- enter(func() {
			inside, cancel := context.WithCancel(context.Background())
			defer cancel()
			finished := make(chan struct{})
			defer close(finished)
			go pulse(options.Pulse, finished, func(now time.Duration) {
				elapsed.Store(int64(now))
				if cancelled.Load() {
					cancel()
				}
			})
			body(inside)
		})
	}()

	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	// Ticks are counted rather than timed, so a laptop's sleep is not taken for a hang.
	var last, still time.Duration
	for {
		select {
		case err := <-done:
			if ctx.Err() != nil {
				return ctx.Err()
			}
			return err
		case <-ticker.C:
		}
		cancelled.Store(ctx.Err() != nil)
		if now := time.Duration(elapsed.Load()); now != last {
			last, still = now, 0
		} else if still += watchInterval; still >= options.Patience {
			return stuck(fmt.Sprintf("virtual time has stood at %v for %v of real time", last, still))
		}
		if options.Progress != nil {
			options.Progress(last)
		}
	}
}

// enter needs no test runner: synctest.Test uses its T only to report a
// failure, and nothing here reports one.
func enter(body func()) (err error) {
	defer func() {
		if deadlock := recover(); deadlock != nil {
			err = stuck(fmt.Sprint(deadlock))
		}
	}()
	synctest.Test(new(testing.T), func(*testing.T) { body() })
	return nil
}

func pulse(interval time.Duration, finished <-chan struct{}, beat func(time.Duration)) {
	start := time.Now()
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			beat(time.Since(start))
		case <-finished:
			return
		}
	}
}

// Sleep waits, and reports false if the context ended first.
func Sleep(ctx context.Context, duration time.Duration) bool {
	if duration > 0 {
		timer := time.NewTimer(duration)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
