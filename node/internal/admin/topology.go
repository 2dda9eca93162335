package admin

import (
	"context"
	"errors"
	"fmt"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/admin/strand"
	"github.com/ferrymq/ferry/topology"
)

// ErrStranded is the error of an Apply that would strand messages, and was not allowed to.
var ErrStranded = errors.New("this change would strand messages")

// Plan is what a new topology would change.
type Plan struct {
	Version  uint64            `json:"version"` // the number that it would have
	Changes  []topology.Change `json:"changes"`
	Stranded []strand.Messages `json:"stranded"`
	// NotAsked are the sites that may hold more.
	NotAsked []federation.Absent `json:"not_asked"`
}

// Versions gives the signed topology in force, and the one before it or nil.
func (s *Site) Versions() (current, previous []byte) {
	if s.Member == nil {
		return nil, nil
	}
	return s.Member.Versions()
}

// Plan compares a topology with the one in force, and with what each site within reach holds. It fails where signing would.
func (s *Site) Plan(ctx context.Context, after *topology.Topology) (Plan, error) {
	if s.Member == nil {
		return Plan{}, ErrStandalone
	}
	plan, err := s.compare(ctx, after, true)
	if err == nil {
		err = federation.CheckReplicas(s.Member, after)
	}
	return plan, err
}

// compare asks the other sites only if the change could strand something there, unless alwaysAsk is set.
func (s *Site) compare(ctx context.Context, after *topology.Topology, alwaysAsk bool) (Plan, error) {
	current := s.Member.Current()
	before := current.Topology
	if after.Network() != before.Network() {
		return Plan{}, fmt.Errorf("the file describes network %q, and this node belongs to %q", after.Network(), before.Network())
	}
	plan := Plan{Version: current.Number + 1, Changes: append([]topology.Change{}, topology.Diff(before, after)...), Stranded: []strand.Messages{}, NotAsked: []federation.Absent{}}
	s.countStranded(ctx, &plan, before, after, alwaysAsk || strand.Possible(plan.Changes))
	return plan, nil
}

// Apply adopts a topology version that the operator has signed, and returns once
// it is on disk here, from where it spreads. Unless mayStrand is set, it refuses a
// change that would strand messages with ErrStranded, and the Plan says which.
func (s *Site) Apply(ctx context.Context, signed []byte, mayStrand bool) (Plan, error) {
	if s.Member == nil {
		return Plan{}, ErrStandalone
	}
	version, err := s.Member.Verify(signed)
	if err != nil {
		return Plan{}, err
	}
	plan, err := s.compare(ctx, version.Topology, false)
	if err != nil {
		return Plan{}, err
	}
	plan.Version = version.Number
	if len(plan.Stranded) > 0 && !mayStrand {
		return plan, ErrStranded
	}
	return plan, s.Member.Apply(ctx, signed)
}
