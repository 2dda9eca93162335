// Package bubble runs a function in virtual time, watched from real time.
// It is the only place where the shipped binary touches package testing.
package bubble

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const (
	watchInterval = 250 * time.Millisecond
	// longestPulse keeps a long run of many sites, which is slow but moving, from being taken for a stuck one.
	longestPulse = 10 * time.Second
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

// Run calls body inside a synctest bubble and waits for all its goroutines.
//
// Once ctx ends Run returns at once, because a bubble may be stuck, or slow to wind down. The context
// given to body then ends at the next pulse, and the caller must leave alone whatever body uses.
func Run(ctx context.Context, options Options, body func(context.Context)) error {
	var elapsed atomic.Int64
	var abandoned atomic.Bool
	defer abandoned.Store(true)
	done := make(chan error, 1)
	go func() {
		done <- enter(func() {
			inside, cancel := context.WithCancel(context.Background())
			defer cancel()
			finished := make(chan struct{})
			defer close(finished)
			go pulse(min(options.Pulse, longestPulse), finished, func(now time.Duration) {
				elapsed.Store(int64(now))
				if abandoned.Load() {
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
			return err
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-ticker.C:
		}
		if now := time.Duration(elapsed.Load()); now != last {
			last, still = now, 0
		} else if still += watchInterval; still >= options.Patience {
			return stuck(fmt.Sprintf("the run is stuck: virtual time has stood at %v for %v of real time", last, still))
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
			err = stuck(fmt.Sprintf("the run is stuck (%v)", deadlock))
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
