package load

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

const (
	tick          = 20 * time.Millisecond
	probeInterval = 250 * time.Millisecond
)

// ErrNoPath means that the broker confirmed messages, and none reached a consumer.
var ErrNoPath = errors.New("nothing that was published reached the consumer")

// run is the state of one Run.
type run struct {
	Plan
	ledger
	ctx     context.Context
	fail    context.CancelCauseFunc
	workers sync.WaitGroup

	publishers []Publisher
	busy       atomic.Int64 // publishers that have not finished the present step
	stop       atomic.Bool
	allowed    atomic.Int64 // how far publishers may be ahead
	ahead      []int64      // how many had arrived at each tick of the last Lead
}

// Run carries out a plan. An error means that there is no verdict; Result.Fault gives the verdict.
func Run(ctx context.Context, route Route, plan Plan) (Result, error) {
	if err := plan.Check(); err != nil {
		return Result{}, err
	}
	return runWith(ctx, route, plan, NewBodies(plan.SizeBytes, plan.Random))
}

func runWith(ctx context.Context, route Route, plan Plan, bodies *Bodies) (Result, error) {
	r := &run{Plan: plan, ledger: ledger{
		run: rand.Uint32(), bodies: bodies, projected: plan.Projected, epoch: time.Now(), from: never,
		sent: make([]atomic.Int64, plan.Publishers), seen: make([][]uint64, plan.Publishers),
	}}
	r.ctx, r.fail = context.WithCancelCause(ctx)
	defer func() {
		r.fail(nil)
		r.workers.Wait()
		for _, publisher := range r.publishers {
			r.workers.Go(publisher.Close)
		}
		r.workers.Wait()
	}()
	for _, step := range []func() error{func() error { return r.connect(route) }, r.open, r.transfer} {
		if err := step(); err != nil {
			return Result{}, err
		}
	}
	return r.close(plan.SizeBytes), nil
}

func (r *run) connect(route Route) error {
	for range r.Consumers {
		consumer, err := route.Consumer(r.ctx, r.Window)
		if err != nil {
			return fmt.Errorf("start consuming: %w", err)
		}
		r.workers.Go(func() {
			defer consumer.Close()
			r.fail(failedTo("consume", r.consume(consumer)))
		})
	}
	for range r.Publishers {
		publisher, err := route.Publisher(r.ctx, r.Window)
		if cause := context.Cause(r.ctx); err != nil && cause != nil {
			return cause
		} else if err != nil {
			return fmt.Errorf("start publishing: %w", err)
		}
		r.publishers = append(r.publishers, publisher)
	}
	return nil
}

// open waits until the path works, so that no link's start is measured.
func (r *run) open() error {
	r.start(r.publishers[:1], func(_ int, publisher Publisher) error {
		for due := r.now(); r.openings.Load() == 0 && !r.stopped(); r.sleep(tick) {
			if r.now() >= due {
				due = r.now() + probeInterval
				if err := r.signal(publisher, opening); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if err := r.finish(); err != nil {
		return err
	}
	if r.openings.Load() == 0 {
		return fmt.Errorf("%w in %v", ErrNoPath, r.Patience)
	}
	return nil
}

func (r *run) transfer() error {
	began := r.now()
	from, to := began+r.WarmUp, never
	if r.Count == 0 && r.Duration > 0 {
		to = from + r.Duration
	}
	r.measure(from, to)
	r.allowed.Store(r.MinAhead)
	r.start(r.publishers, func(index int, publisher Publisher) error { return r.publish(index, publisher, began, from, to) })
	if r.Count == 0 && r.Duration == 0 {
		r.workers.Go(func() {
			r.sleep(r.WarmUp)
			if err := r.During(r.ctx, r.received.Load); err != nil {
				r.fail(err)
			}
			r.measure(from, r.now())
			r.stop.Store(true)
		})
	}
	if err := r.finish(); err != nil {
		return err
	}
	if complete, err := r.await(func() bool { return r.received.Load() == r.totalSent() }); !complete {
		return err
	}
	r.start(r.publishers, func(_ int, publisher Publisher) error { return r.signal(publisher, closing) })
	if err := r.finish(); err != nil {
		return err
	}
	complete, err := r.await(func() bool { return r.closings.Load() >= int64(r.Publishers) })
	if err == nil && !complete {
		err = fmt.Errorf("the message that closes the run did not arrive in %v", r.Patience)
	}
	return err
}

func (r *run) signal(publisher Publisher, kind uint16) error {
	if err := publisher.Publish(r.bodies.Append(nil, Mark{Run: r.run, Publisher: kind})); err != nil {
		return err
	}
	return publisher.Flush()
}

// start sets publishers to work on one step.
func (r *run) start(publishers []Publisher, work func(int, Publisher) error) {
	r.stop.Store(false)
	r.busy.Store(int64(len(publishers)))
	for index, publisher := range publishers {
		r.workers.Go(func() {
			if err := work(index, publisher); err != nil {
				r.fail(failedTo("publish", err))
				return
			}
			r.busy.Add(-1)
		})
	}
}

// finish waits for the end of a step. If nothing arrives, it tells the publishers to stop.
func (r *run) finish() error {
	for range 2 {
		if done, err := r.await(func() bool { return r.busy.Load() == 0 }); done || err != nil {
			return err
		}
		r.stop.Store(true)
	}
	return fmt.Errorf("the broker has confirmed nothing for %v; is it blocking publishers?", r.Patience)
}

// await reports whether done came true before patience ran out. Every arrival renews the patience.
func (r *run) await(done func() bool) (bool, error) {
	patience := r.Patience
	if r.PerSecond > 0 {
		patience += time.Duration(float64(time.Second) / r.PerSecond)
	}
	for before, since := int64(0), r.now(); !done(); r.sleep(tick) {
		received := r.received.Load()
		if arrived := received + r.others.Load(); arrived != before {
			before, since = arrived, r.now()
		}
		if r.ctx.Err() != nil || r.now()-since > patience {
			return false, context.Cause(r.ctx)
		}
		r.ahead = append(r.ahead[max(0, len(r.ahead)-int(r.Lead/tick)):], received)
		r.allowed.Store(min(r.MaxAhead, r.MinAhead+received-r.ahead[0]))
	}
	return true, nil
}

func failedTo(verb string, err error) error {
	if errors.Is(err, io.EOF) {
		err = errors.New("the connection to the broker was lost")
	}
	return fmt.Errorf("%s: %w", verb, err)
}

func (r *run) stopped() bool { return r.stop.Load() || r.ctx.Err() != nil }

func (r *run) sleep(d time.Duration) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-r.ctx.Done():
	}
}
