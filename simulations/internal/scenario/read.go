package scenario

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/oracle"
	"github.com/ferrymq/ferry/topology"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

const (
	maxDuration = 366 * 24 * time.Hour
	maxEntries  = 10_000 // publishers, consumers or faults
)

// ReadFile returns the contents of a scenario or of a file that it names.
type ReadFile func(path string) ([]byte, error)

// Problems are the mistakes in a scenario and its topologies, one to a line.
type Problems []topology.Problem

func (p Problems) Error() string {
	lines := make([]string, len(p))
	for i, problem := range p {
		lines[i] = problem.String()
	}
	return strings.Join(lines, "\n")
}

// ErrIsTopology says that the file given as a scenario is a topology.
var ErrIsTopology = errors.New("the file is a topology, not a scenario")

type reader struct {
	*Scenario
	path     string
	readFile ReadFile
	oracles  []*oracle.Oracle // of every topology that the scenario names
	problems Problems         // of those topologies
	messages float64
}

// Read returns the scenario in a file. Mistakes in it come back as Problems.
func Read(path string, readFile ReadFile) (*Scenario, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	document := tomlfile.Decode(data)
	root := document.Root()
	if !root.Get("topology").Exists() && !root.Get("duration").Exists() && (root.Get("network").Exists() || root.Get("site").Exists()) {
		return nil, ErrIsTopology
	}
	r := &reader{path: path, readFile: readFile}
	if root.Table("topology", "duration", "seed", "wan", "machine", "publish", "consume", "subscription", "binding", "retain", "device", "fault", "random_faults", "expect") {
		r.read(root)
	}
	var problems Problems
	for _, found := range document.Problems() {
		problem := topology.Problem{File: path, Line: found.Line, Message: found.Message, Fix: found.Fix}
		if !slices.Contains(problems, problem) {
			problems = append(problems, problem)
		}
	}
	if problems = append(problems, r.problems...); len(problems) > 0 {
		return nil, problems
	}
	return r.Scenario, nil
}

func (r *reader) read(root tomlfile.Value) {
	duration := root.Require("duration", `"1h"`)
	length := positiveDuration(duration)
	first, judge := r.topology(root.Require("topology", `"network.toml"`))
	if first == nil {
		return
	}
	r.Scenario = newScenario(nameOf(r.path), first, judge)
	r.Duration = cmp.Or(length, maxDuration)
	if seed, ok := root.Get("seed").Int(0, math.MaxInt64); ok {
		r.Seed = uint64(seed)
	}
	// Faults come first, because the topologies that they apply may declare what clients use.
	for _, section := range []struct {
		key  string
		read func(tomlfile.Value)
	}{
		{"fault", r.readFault}, {"random_faults", r.readRandomFaults}, {"wan", r.readWAN}, {"machine", r.readMachine},
		{"subscription", r.readSubscription}, {"publish", r.readPublisher}, {"consume", r.readConsumer}, {"expect", r.readExpect},
		{"binding", r.readBinding}, {"retain", r.readRetainer}, {"device", r.readDevice},
	} {
		for _, entry := range root.Get(section.key).List() {
			section.read(entry)
			if max(len(r.Publishers), len(r.Consumers), len(r.Faults), len(r.Bindings), len(r.Retainers)) > maxEntries {
				entry.Report(fmt.Sprintf("this makes more than %d publishers, consumers or faults", maxEntries), "use fewer")
				return
			}
		}
	}
}

func nameOf(path string) string { return strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)) }

// topology loads the file that a value names, relative to the scenario.
func (r *reader) topology(value tomlfile.Value) (*topology.Topology, *oracle.Oracle) {
	path, ok := value.Text()
	if !ok {
		return nil, nil
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(r.path), path)
	}
	t, judge, err := loadTopology(path, r.readFile)
	var problems Problems
	if errors.As(err, &problems) {
		r.problems = append(r.problems, problems...)
	} else if err != nil {
		value.Report("cannot use the topology: "+err.Error(), "name a topology file, relative to this one")
	} else {
		r.oracles = append(r.oracles, judge)
	}
	return t, judge
}

func loadTopology(path string, readFile ReadFile) (*topology.Topology, *oracle.Oracle, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, nil, err
	}
	t, problems := topology.Parse(path, data)
	if t == nil {
		return nil, nil, Problems(problems)
	}
	copied := newRehearsal(t)
	copied.admitGuest()
	copied.dropSecrets()
	return copied.finish(path)
}

// declared reports whether any of the scenario's topologies passes the test.
func (r *reader) declared(has func(*oracle.Oracle, oracle.Place) bool, place oracle.Place) bool {
	return slices.ContainsFunc(r.oracles, func(o *oracle.Oracle) bool { return has(o, place) })
}
