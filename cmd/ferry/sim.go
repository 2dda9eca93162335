package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
	"github.com/ferrymq/ferry/simulations"
)

const maxSeeds = 1_000_000

// simulation is one use of the sim command.
type simulation struct {
	*cobra.Command
	source               string
	seed                 uint64
	seeds                int
	isolate              []string
	length, report, save string
	random, list         bool
	replicated           bool
	log, asJSON          bool
	outageFlags
}

func newSimCommand() *cobra.Command {
	s := &simulation{}
	s.Command = &cobra.Command{
		Use:   "sim SCENARIO|TOPOLOGY",
		Short: "Rehearse outages on real nodes, in virtual time",
		Long: `Run a real node for each site of a topology, in virtual time over an emulated
network and emulated disks, and check that no message is lost, duplicated or reordered.

Give a scenario file, the name of a ready scenario (see --list), or just a topology,
for which a workload is generated. A broken promise or expectation gives exit status 1.

--explore fails each site and link in turn, and ranks what breaks. --estimate says how
much disk one long outage needs, and how long its drain takes, without running all of it.`,
		Example: `  ferry sim bad-day --report bad-day.html
  ferry sim configs/retail.toml --isolate london --for 6h
  ferry sim configs/retail.toml --explore --for 1d
  ferry sim configs/retail.toml --isolate shop-01 --for 3d --rate 2/s --estimate
  ferry sim ring --seeds 50
  ferry sim --random --seeds 500`,
		Args: func(command *cobra.Command, args []string) error {
			if s.random || s.list {
				return takes()(command, args)
			}
			return takes("SCENARIO")(command, args)
		},
		RunE: func(_ *cobra.Command, args []string) error { return s.run(args) },
	}
	flags := s.Flags()
	flags.Uint64Var(&s.seed, "seed", 0, "the seed that decides the faults and the workload (default: the scenario's)")
	flags.IntVar(&s.seeds, "seeds", 1, "run this many seeds, counting up, and print the failing ones")
	flags.StringArrayVar(&s.isolate, "isolate", nil, "with a topology: cut these `sites` off (a name, a glob or a label; may be repeated)")
	flags.StringVar(&s.length, "for", "1h", "with a topology: the `time` that the outage lasts, or the whole run if there is no outage")
	flags.StringVar(&s.report, "report", "", "write an HTML report to this `file`; with --seeds, of the first failing run")
	flags.BoolVar(&s.random, "random", false, "generate the topology, workload and faults from each seed")
	flags.BoolVar(&s.replicated, "replicated", false, "with --random: give every seed replicated sites")
	flags.StringVar(&s.save, "save", "", "with --random and one seed: write the generated files to this `folder`")
	flags.BoolVar(&s.list, "list", false, "list the ready scenarios")
	flags.BoolVar(&s.log, "log", false, "print every node's log, with site and virtual time")
	jsonFlag(s.Command, &s.asJSON)
	for _, other := range []string{"seed", "seeds", "isolate", "for", "report", "random", "save", "log"} {
		s.MarkFlagsMutuallyExclusive("list", other)
	}
	s.addOutageFlags()
	s.MarkFlagsMutuallyExclusive("random", "isolate")
	s.MarkFlagsMutuallyExclusive("random", "for")
	s.MarkFlagsMutuallyExclusive("save", "seeds")
	return s.Command
}

func (s *simulation) run(args []string) error {
	switch {
	case s.list && s.asJSON:
		return output.JSON(s.OutOrStdout(), simulations.Ready())
	case s.list:
		fmt.Fprintln(s.OutOrStdout(), strings.Join(simulations.Ready(), "\n"))
		return nil
	case s.seeds < 1 || s.seeds > maxSeeds:
		return usage.Errorf("--seeds must be from 1 to %d", maxSeeds)
	case s.seed > math.MaxInt64-maxSeeds:
		return usage.Errorf("--seed must be at most %d", int64(math.MaxInt64-maxSeeds))
	case s.save != "" && !s.random:
		return usage.Errorf("--save needs --random")
	case s.replicated && !s.random:
		return usage.Errorf("--replicated needs --random")
	case s.estimate && len(s.isolate) == 0:
		return usage.Errorf("--estimate needs --isolate; to try every outage, use --explore")
	}
	if folder := filepath.Dir(s.report); s.report != "" {
		if info, err := os.Stat(folder); err != nil || !info.IsDir() {
			return fmt.Errorf("cannot write the report, as there is no folder %s; make it first", folder)
		}
	}
	var fixed *simulations.Scenario
	firstSeed := uint64(1)
	if !s.random {
		var err error
		s.source = args[0]
		if fixed, err = s.load(); err != nil {
			return err
		}
		firstSeed = fixed.Seed()
	}
	if !s.Flags().Changed("seed") {
		s.seed = firstSeed
	}
	tuneForSimulation()
	ctx, stop := untilSignal(s.Command)
	defer stop()
	if s.explore || s.estimate {
		return s.runOutages(ctx, fixed)
	}
	if s.Flags().Changed("seeds") {
		return s.runMany(ctx, fixed)
	}
	return s.runOne(ctx, fixed)
}

func (s *simulation) load() (*simulations.Scenario, error) {
	scenario, err := simulations.Load(s.source)
	if !errors.Is(err, simulations.ErrIsTopology) {
		if err == nil && (s.Flags().Changed("rate") || s.Flags().Changed("size")) {
			return nil, usage.Errorf("--rate and --size go with a topology; in a scenario, write them in a [[publish]]")
		}
		if err == nil && !s.explore && !s.estimate && (s.Flags().Changed("isolate") || s.Flags().Changed("for")) {
			return nil, usage.Errorf("--isolate and --for go with a topology; in a scenario, write a [[fault]]")
		}
		return scenario, s.explain(err)
	}
	length, err := s.outageLength()
	if err != nil {
		return nil, err
	}
	if scenario, err = simulations.FirstLook(s.source, s.isolate, length); err != nil {
		return nil, s.explain(err)
	}
	return s.withLoad(scenario)
}

// explain prints mistakes as they are, so that each line starts with its file and line.
func (s *simulation) explain(err error) error {
	if err == nil {
		return nil
	}
	fmt.Fprintln(s.ErrOrStderr(), output.EscapeLines(err.Error()))
	return errReported
}

// tuneForSimulation tunes the runtime for a synctest bubble, whose goroutines mostly run one at a time. It leaves
// alone what the user has set.
func tuneForSimulation() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetGCPercent(200) // more gains little speed, since most of the heap is disk blocks, which are not scanned
		debug.SetMemoryLimit(3 << 30)
	}
}

// play runs one seed of the fixed scenario, or without one, of a random scenario.
func (s *simulation) play(ctx context.Context, scenario *simulations.Scenario, seed uint64) (*simulations.Result, error) {
	if scenario == nil {
		var files map[string][]byte
		var err error
		generate := simulations.Random
		if s.replicated {
			generate = simulations.RandomReplicated
		}
		if scenario, files, err = generate(seed); err != nil {
			return nil, err
		}
		if err := saveFiles(s.save, files); err != nil {
			return nil, err
		}
	}
	progress := newSimProgress(s.ErrOrStderr(), seed, s.log)
	defer progress.clear()
	options := simulations.Options{Seed: seed, Progress: progress.show}
	if s.log {
		options.Log = s.ErrOrStderr()
	}
	return scenario.Run(ctx, options)
}

func saveFiles(folder string, files map[string][]byte) error {
	if folder == "" {
		return nil
	}
	err := os.MkdirAll(folder, 0o755)
	for name, data := range files {
		if err == nil {
			err = os.WriteFile(filepath.Join(folder, name), data, 0o644)
		}
	}
	return err
}

func (s *simulation) runOne(ctx context.Context, fixed *simulations.Scenario) error {
	result, err := s.play(ctx, fixed, s.seed)
	if err != nil {
		return err
	}
	return s.show(result)
}

func (s *simulation) show(result verdict) (err error) {
	if s.asJSON {
		err = output.JSON(s.OutOrStdout(), result)
	} else {
		fmt.Fprintln(s.OutOrStdout(), output.EscapeLines(result.String()))
	}
	return s.conclude(result, err)
}

// runMany stops at a run that gives no verdict, since a hung bubble cannot be cleaned up.
func (s *simulation) runMany(ctx context.Context, fixed *simulations.Scenario) error {
	var shown *simulations.Result
	failedSeeds, failures := []uint64{}, []*simulations.Result{}
	for done := range s.seeds {
		seed := s.seed + uint64(done)
		result, err := s.play(ctx, fixed, seed)
		if err != nil {
			return err
		}
		if shown == nil || shown.Passed() {
			shown = result
		}
		headline, _, _ := strings.Cut(result.String(), "\n")
		fmt.Fprintf(s.ErrOrStderr(), "[%d/%d] %s\n", done+1, s.seeds, output.Escape(headline))
		if result.Passed() {
			continue
		}
		if failedSeeds = append(failedSeeds, seed); !s.asJSON {
			fmt.Fprintln(s.OutOrStdout(), output.EscapeLines(result.String()))
		} else if len(failures) < 100 {
			failures = append(failures, result)
		}
	}
	if s.asJSON {
		summary := map[string]any{"passed": shown.Passed(), "seed": s.seed, "seeds": s.seeds, "failed_seeds": failedSeeds, "failures": failures}
		return s.conclude(shown, output.JSON(s.OutOrStdout(), summary))
	}
	fmt.Fprintf(s.OutOrStdout(), "%d of %s passed\n", s.seeds-len(failedSeeds), output.Count(s.seeds, "seed"))
	if len(failedSeeds) > 0 {
		fmt.Fprintf(s.OutOrStdout(), "failing seeds: %s; run one again with --seed\n", strings.Trim(fmt.Sprint(failedSeeds), "[]"))
	}
	return s.conclude(shown, nil)
}

// conclude writes the report, and turns the verdict into an exit status.
func (s *simulation) conclude(result verdict, err error) error {
	if err == nil && s.report != "" {
		var page bytes.Buffer
		if err = result.WriteHTML(&page); err == nil {
			err = os.WriteFile(s.report, page.Bytes(), 0o644)
		}
	}
	if err == nil && !result.Passed() {
		return errReported
	}
	return err
}

// simProgress rewrites one line on a terminal, and elsewhere adds a line every few seconds.
type simProgress struct {
	out     io.Writer
	seed    uint64
	rewrite bool
	next    time.Time
}

func newSimProgress(out io.Writer, seed uint64, logging bool) *simProgress {
	p := &simProgress{out: out, seed: seed, next: time.Now().Add(time.Second)}
	if file, ok := out.(*os.File); ok && !logging {
		info, err := file.Stat()
		p.rewrite = err == nil && info.Mode()&os.ModeCharDevice != 0
	}
	return p
}

func (p *simProgress) show(elapsed, duration time.Duration) {
	line := fmt.Sprintf("seed %d: %v of %v simulated (%d%%)", p.seed, elapsed.Round(time.Second), duration, elapsed/(duration/100))
	if elapsed >= duration {
		line = fmt.Sprintf("seed %d: draining and checking", p.seed)
	}
	if p.rewrite {
		fmt.Fprintf(p.out, "\r%-70s", line)
	} else if time.Now().After(p.next) {
		fmt.Fprintln(p.out, line)
		p.next = time.Now().Add(5 * time.Second)
	}
}

func (p *simProgress) clear() {
	if p.rewrite {
		fmt.Fprintf(p.out, "\r%70s\r", "")
	}
}
