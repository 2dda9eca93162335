// Package simulations runs real Ferry nodes in virtual time, over an emulated
// network and emulated disks, and checks that they keep their promises.
// docs/reference/simulator.md describes the scenario files.
package simulations

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/generate"
	"github.com/ferrymq/ferry/simulations/internal/scenario"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

//go:embed scenarios
var embedded embed.FS

// ErrIsTopology is returned by Load for a topology file, which FirstLook takes.
var ErrIsTopology = scenario.ErrIsTopology

// Scenario is a network, a workload, faults and expectations. It can be run any number of times, one at a time.
type Scenario struct{ plan *scenario.Scenario }

func wrap(plan *scenario.Scenario, err error) (*Scenario, error) {
	if err != nil {
		return nil, err
	}
	return &Scenario{plan}, nil
}

// Load reads a scenario file, or if there is no such file, the ready scenario of that name.
// The error lists every mistake, each with its file and line.
func Load(nameOrPath string) (*Scenario, error) {
	info, err := os.Stat(nameOrPath)
	if (err != nil || info.IsDir()) && slices.Contains(Ready(), nameOrPath) {
		return wrap(scenario.Read(nameOrPath+".toml", readEmbedded))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is neither a file nor a ready scenario; %s", tomlfile.Quote(nameOrPath), tomlfile.Suggest(nameOrPath, Ready()))
	}
	return wrap(scenario.Read(nameOrPath, tomlfile.ReadFile))
}

func readEmbedded(name string) ([]byte, error) {
	return embedded.ReadFile(path.Join("scenarios", filepath.ToSlash(name)))
}

// Ready returns the names of the scenarios that are built in, sorted.
func Ready() []string {
	entries, _ := embedded.ReadDir("scenarios") // it is compiled in
	var names []string
	for _, entry := range entries {
		data, _ := readEmbedded(entry.Name())
		if tomlfile.Decode(data).Root().Get("topology").Exists() {
			names = append(names, strings.TrimSuffix(entry.Name(), ".toml"))
		}
	}
	return names
}

// FirstLook makes up a workload for a topology file. The site sets in isolate are
// cut off for the given time, with a margin before and after; without any, the run lasts that long.
func FirstLook(topologyPath string, isolate []string, length time.Duration) (*Scenario, error) {
	return wrap(scenario.FirstLook(topologyPath, tomlfile.ReadFile, isolate, length))
}

// Random makes up a topology, a workload and faults from the seed. It also returns them as files, by name.
// One seed in six has replicated sites.
func Random(seed uint64) (*Scenario, map[string][]byte, error) {
	return generated(generate.Files(seed, false))
}

// RandomReplicated is Random with replicated sites whatever the seed.
func RandomReplicated(seed uint64) (*Scenario, map[string][]byte, error) {
	return generated(generate.Files(seed, true))
}

func generated(files map[string][]byte) (*Scenario, map[string][]byte, error) {
	s, err := wrap(scenario.Read(generate.ScenarioFile, func(name string) ([]byte, error) { return files[name], nil }))
	return s, files, err
}

// Seed returns the seed that the scenario gives, or 1.
func (s *Scenario) Seed() uint64 { return s.plan.Seed }
