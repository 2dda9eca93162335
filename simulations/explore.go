package simulations

import (
	"context"
	"encoding/json"
	"fmt"
	"io"

	"github.com/ferrymq/ferry/simulations/internal/explore"
	"github.com/ferrymq/ferry/simulations/internal/report"
)

// ExploreOptions say which outages Explore tries, and how long they last.
type ExploreOptions = explore.Options

// WithLoad returns a copy in which each site that publishes sends perSecond messages a second in all, each of sizeBytes.
// A zero leaves that as it is.
func (s *Scenario) WithLoad(perSecond float64, sizeBytes int64) (*Scenario, error) {
	return wrap(s.plan.WithLoad(perSecond, sizeBytes))
}

// CheckVolume returns an error if the scenario has too many messages for Run. Explore may still take it.
func (s *Scenario) CheckVolume() error { return s.plan.CheckVolume() }

// Explore fails each site and link in turn, in place of the scenario's own faults, and ranks the results.
// It must not be called from inside a testing/synctest bubble.
func (s *Scenario) Explore(ctx context.Context, options ExploreOptions) (*Exploration, error) {
	result, err := explore.Run(ctx, s.plan, options)
	if err != nil {
		return nil, fmt.Errorf("%s, seed %d: %w", s.plan.Name, options.Seed, err)
	}
	return &Exploration{result}, nil
}

// Exploration is what each outage does to the flows, the backlogs and the disks.
type Exploration struct{ report *report.Exploration }

// Passed reports whether every promise held in every run. A single point of failure breaks none.
func (e *Exploration) Passed() bool { return e.report.Passed }

// String returns the outages, the worst first.
func (e *Exploration) String() string { return e.report.Text() }

// MarshalJSON returns what "ferry sim --explore --json" prints.
func (e *Exploration) MarshalJSON() ([]byte, error) { return json.Marshal(e.report) }

// WriteHTML writes the report as one self-contained page.
func (e *Exploration) WriteHTML(w io.Writer) error { return e.report.WriteHTML(w) }
