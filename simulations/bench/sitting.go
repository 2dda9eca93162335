package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/load"
)

// broker is a way to start an edge and a hub.
type broker struct {
	name  string
	peer  string // its word in -peers; empty for Ferry
	start func(*rig) ([]contender, error)
}

// contender is one way for messages to get from a running edge to its hub.
type contender struct {
	name    string
	peer    string
	fsync   bool // before it confirms
	library bool // the client is amqp091-go, so it is shown but not compared
	route   load.Route
}

// sitting is the measuring of one row. Its methods may be called side by side.
type sitting struct {
	settings
	ctx context.Context
	row string

	mu      sync.Mutex
	outcome outcome
}

// plan is what the rows have in common.
func (s *sitting) plan(sizeBytes, warmUpSeconds, seconds int) load.Plan {
	return load.Plan{
		SizeBytes: sizeBytes, Publishers: 1, Consumers: 1, Window: 16384,
		WarmUp: s.short(warmUpSeconds), Duration: s.short(seconds),
		Lead: time.Second, MinAhead: 8192, MaxAhead: 1 << 16, Patience: 45 * time.Second,
	}
}

// with starts brokers on one rig, calls use, and stops them. A broker that cannot start is a failure of the row,
// but the others go on. Peers that -peers leaves out are left out.
func (s *sitting) with(where placement, brokers []broker, use func(*rig, []contender) error) error {
	r, err := newRig(s, where)
	if err != nil {
		return err
	}
	defer r.close()
	var contenders []contender
	for _, b := range brokers {
		if b.peer != "" && !slices.Contains(s.peers, b.peer) {
			continue
		}
		started, err := b.start(r)
		if err != nil {
			s.fail("starting "+b.name, errors.Join(err, r.logTails()))
			continue
		}
		for _, c := range started {
			c.peer = b.peer
			contenders = append(contenders, c)
		}
	}
	if len(contenders) == 0 {
		return nil
	}
	return use(r, contenders)
}

// run carries out a plan. A failure, such as a lost message, is noted against the row.
func (s *sitting) run(r *rig, c contender, plan load.Plan) (_ load.Result, ok bool) {
	brokersBefore, clientsBefore := r.cpu()
	result, err := load.Run(s.ctx, c.route, plan)
	brokers, clients := r.cpu()
	if err = errors.Join(err, result.Fault()); err != nil {
		s.fail(c.name, errors.Join(err, r.logTails()))
		return result, false
	}
	count := time.Duration(max(result.Received, 1))
	progress(s.row, "%-36s %5d B %8.0f msg/s  p50 %.2f ms  p99 %.2f ms  CPU: brokers %v, clients %v", c.name, plan.SizeBytes,
		result.PerSecond, result.P50Milliseconds, result.P99Milliseconds, (brokers-brokersBefore)/count, (clients-clientsBefore)/count)
	return result, true
}

// sideBySide runs each job at once.
func (s *sitting) sideBySide(jobs ...func() error) {
	var running sync.WaitGroup
	for _, job := range jobs {
		running.Go(func() { s.fail("a run", job()) })
	}
	running.Wait()
}

// fail prints all of an error, if there is one, and keeps its first line for the table.
func (s *sitting) fail(what string, err error) {
	if err == nil || errors.Is(s.ctx.Err(), context.Canceled) {
		return
	}
	progress(s.row, "FAILED: %s: %v", what, err)
	first, _, _ := strings.Cut(err.Error(), "\n")
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outcome.Failures = append(s.outcome.Failures, what+": "+first)
}

// record adds a figure.
func (s *sitting) record(title string, c contender, value float64, unit string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outcome.Figures = append(s.outcome.Figures, figure{title, c.name, c.peer, c.fsync, c.library, value, unit})
}

// figures returns those of a case that may be compared and that pass the filter, the least first.
func (s *sitting) figures(title string, filter func(figure) bool) []figure {
	s.mu.Lock()
	defer s.mu.Unlock()
	return sortedByValue(slices.DeleteFunc(slices.Clone(s.outcome.Figures), func(f figure) bool { return f.Case != title || f.Library || !filter(f) }))
}

// judge adds a line to the table of targets.
func (s *sitting) judge(title, target string, met bool, format string, arguments ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outcome.Verdicts = append(s.outcome.Verdicts, verdict{title, target, fmt.Sprintf(format, arguments...), met})
}

// judgeRate compares Ferry with the fastest of the peers that pass the filter, if both were measured.
func (s *sitting) judgeRate(title string, factor float64, whom string, filter func(figure) bool) {
	ferry, peers := s.figures(title, figure.isFerry), s.figures(title, func(f figure) bool { return !f.isFerry() && filter(f) })
	if len(ferry) > 0 && len(peers) > 0 {
		best := peers[len(peers)-1]
		ratio := ferry[0].Value / best.Value
		s.judge(title, fmt.Sprintf("%g times %s", factor, whom), ratio >= factor, "%.2f times %s", ratio, best.Broker)
	}
}

func (s *sitting) sleep(d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-s.ctx.Done():
		return s.ctx.Err()
	}
}
