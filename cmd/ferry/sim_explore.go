package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
	"github.com/ferrymq/ferry/simulations"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// verdict is the result of one run or of an exploration.
type verdict interface {
	fmt.Stringer
	Passed() bool
	WriteHTML(io.Writer) error
}

// outageFlags are those of the sim command that ask what outages would do.
type outageFlags struct {
	explore, estimate bool
	rate, size        string
}

func (s *simulation) addOutageFlags() {
	flags := s.Flags()
	flags.BoolVar(&s.explore, "explore", false, "fail each site and link in turn, and rank what breaks")
	flags.BoolVar(&s.estimate, "estimate", false, "with --isolate: work out the disk needed and the drain time from a short run")
	flags.StringVar(&s.rate, "rate", "", "with a topology: the `rate` at which each site publishes, such as 2/s")
	flags.StringVar(&s.size, "size", "", "with a topology: the `size` of each message (default 256B)")
	for _, mode := range []string{"explore", "estimate"} {
		for _, other := range []string{"list", "random", "seeds"} {
			s.MarkFlagsMutuallyExclusive(mode, other)
		}
	}
	for _, load := range []string{"rate", "size"} {
		s.MarkFlagsMutuallyExclusive(load, "list")
		s.MarkFlagsMutuallyExclusive(load, "random")
	}
	s.MarkFlagsMutuallyExclusive("explore", "isolate")
	s.MarkFlagsMutuallyExclusive("explore", "estimate")
}

// flagValue lets a flag take the same units as a file does, days included.
func flagValue(text string) tomlfile.Value {
	return tomlfile.Decode(fmt.Appendf(nil, "value = %q", text)).Root().Get("value")
}

func (s *simulation) outageLength() (time.Duration, error) {
	length, ok := flagValue(s.length).Duration()
	if !ok {
		return 0, usage.Errorf("--for cannot be %q; give a time such as 90s, 6h or 7d", s.length)
	}
	return length, nil
}

// withLoad applies --rate and --size to a workload that was made up.
func (s *simulation) withLoad(scenario *simulations.Scenario) (*simulations.Scenario, error) {
	exploring := s.explore || s.estimate
	rate, _ := flagValue(s.rate).Rate()
	size, _ := flagValue(s.size).Size()
	switch {
	case s.Flags().Changed("rate") && rate <= 0:
		return nil, usage.Errorf("--rate cannot be %q; give a rate such as 2/s or 6/min", s.rate)
	case s.Flags().Changed("size") && size <= 0:
		return nil, usage.Errorf("--size cannot be %q; give a size such as 512B or 4KiB", s.size)
	case rate == 0 && exploring:
		rate = 1
	}
	scenario, err := scenario.WithLoad(rate, size)
	if err != nil {
		return nil, usage.Errorf("%v", err)
	}
	if err := scenario.CheckVolume(); err != nil && !exploring {
		return nil, usage.Errorf("%v; lower --rate or --for, or use --estimate with --isolate", err)
	}
	return scenario, nil
}

func (s *simulation) runOutages(ctx context.Context, scenario *simulations.Scenario) error {
	length, err := s.outageLength()
	if err != nil {
		return err
	}
	options := simulations.ExploreOptions{Seed: s.seed, Length: length, Isolate: s.isolate, Progress: func(done, total int, outage string) {
		fmt.Fprintf(s.ErrOrStderr(), "[%d/%d] %s\n", done+1, total, output.Escape(outage))
	}}
	if s.log {
		options.Log = s.ErrOrStderr()
	}
	result, err := scenario.Explore(ctx, options)
	if err != nil {
		return err
	}
	return s.show(result)
}
