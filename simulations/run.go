package simulations

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/report"
	"github.com/ferrymq/ferry/simulations/internal/runner"
)

// Options say how a scenario is run.
type Options struct {
	// Seed decides the faults, the workload and the network's chance events, but not how goroutines interleave.
	Seed uint64
	// Log, if set, gets every node's log, with the site and the virtual time.
	Log io.Writer
	// Progress, if set, is called a few times a second. Elapsed passes the duration while the run winds down.
	Progress func(elapsed, duration time.Duration)
}

// Run plays the scenario. A broken promise is in the result; an error means that there is no verdict.
// Once ctx ends it returns at once, and the nodes stop in the background.
// It must not be called from inside a testing/synctest bubble.
func (s *Scenario) Run(ctx context.Context, options Options) (*Result, error) {
	inner := runner.Options{Seed: options.Seed, Log: options.Log}
	if options.Progress != nil {
		inner.Progress = func(elapsed time.Duration) { options.Progress(elapsed, s.plan.Duration) }
	}
	result, err := runner.Run(ctx, s.plan, inner)
	if err != nil {
		return nil, fmt.Errorf("%s, seed %d: %w", s.plan.Name, options.Seed, err)
	}
	return &Result{result}, nil
}

// Result is the verdict on one run.
type Result struct{ report *report.Result }

// Passed reports whether every promise and expectation held.
func (r *Result) Passed() bool { return r.report.Passed }

// String returns the verdict in a few lines, naming the messages behind any failure.
func (r *Result) String() string { return r.report.Text() }

// MarshalJSON returns what "ferry sim --json" prints.
func (r *Result) MarshalJSON() ([]byte, error) { return json.Marshal(r.report) }

// WriteHTML writes the report as one self-contained page.
func (r *Result) WriteHTML(w io.Writer) error { return r.report.WriteHTML(w) }
