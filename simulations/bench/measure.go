package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"
)

// stallTimeout ends a run in which nothing arrives: whatever is missing counts as lost.
const stallTimeout = time.Minute

type contender struct {
	name  string
	start func(ctx context.Context, r *run) (pipeline, error)
}

// pipeline is a publisher at the edge and a consumer at the hub. Its calls
// return once the context given to start has ended.
type pipeline interface {
	// Publish sends a body that it does not keep.
	Publish(body []byte) error
	// Flush waits until everything published is confirmed.
	Flush() error
	// Next returns the next body, valid until the next call.
	Next() ([]byte, error)
}

// run is one measurement, on fresh processes and empty folders.
type run struct {
	settings
	sizeBytes, round int
	dir              string
	processes        []*process
}

type result struct {
	perSecond     float64
	cpuPerMessage time.Duration // both brokers, user and system, start-up included
}

func measure(ctx context.Context, c contender, r run) (result, error) {
	parent, err := filepath.Abs(r.dataDir)
	if err != nil {
		return result{}, err
	}
	if r.dir, err = os.MkdirTemp(parent, "bench-"); err != nil {
		return result{}, err
	}
	defer os.RemoveAll(r.dir)

	ctx, cancel := context.WithCancel(ctx)
	var elapsed, cpu time.Duration
	pipe, err := c.start(ctx, &r)
	if err == nil {
		elapsed, err = drive(ctx, pipe, newWorkload(r.sizeBytes, poolBytes/r.sizeBytes), r.messages)
	}
	cancel()
	for _, p := range r.processes {
		cpu += p.stop()
		if err != nil {
			err = errors.Join(err, fmt.Errorf("the log of %s ends:\n%s", p.name, p.logTail()))
		}
	}
	return result{float64(r.messages) / elapsed.Seconds(), cpu / time.Duration(r.messages)}, err
}

// drive times count messages, from the first publish until all are both
// confirmed and received. An untimed message before them waits for the link,
// and one after them exposes a trailing duplicate.
func drive(ctx context.Context, pipe pipeline, bodies workload, count int) (time.Duration, error) {
	if err := transfer(ctx, pipe, bodies, 0, 1); err != nil {
		return 0, err
	}
	start := time.Now()
	if err := transfer(ctx, pipe, bodies, 1, 1+count); err != nil {
		return 0, err
	}
	elapsed := time.Since(start)
	return elapsed, transfer(ctx, pipe, bodies, 1+count, 2+count)
}

// transfer publishes the numbers in [from, to) and checks that exactly those arrive, in order.
func transfer(ctx context.Context, pipe pipeline, bodies workload, from, to int) error {
	var arrived atomic.Int64
	outcomes := make(chan error, 2)
	go func() {
		var body []byte
		for number := from; number < to; number++ {
			body = bodies.append(body[:0], number)
			if err := pipe.Publish(body); err != nil {
				outcomes <- fmt.Errorf("publish: %w", err)
				return
			}
		}
		outcomes <- pipe.Flush()
	}()
	go func() {
		for number := from; number < to; number++ {
			body, err := pipe.Next()
			if err == nil {
				err = bodies.check(body, number)
			}
			if err != nil {
				outcomes <- fmt.Errorf("consume: %w", err)
				return
			}
			arrived.Add(1)
		}
		outcomes <- nil
	}()

	watchdog := time.NewTicker(stallTimeout)
	defer watchdog.Stop()
	for finished, before := 0, int64(0); finished < cap(outcomes); {
		select {
		case err := <-outcomes:
			if err != nil {
				return err
			}
			finished++
		case <-watchdog.C:
			if arrived.Load() == before {
				return fmt.Errorf("stalled: %d of %d messages arrived", before, to-from)
			}
			before = arrived.Load()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
