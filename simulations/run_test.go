package simulations

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"
)

// slow are the ready scenarios that only a soak runs.
var slow = []string{"bad-day", "reconnect-storm", "slow-drain", "week-offline"}

// short are those that -short keeps. The race detector makes a simulation ten times slower.
var short = []string{"deleted-queue", "live-change", "split-brain"}

// TestMain tunes the runtime as "ferry sim" does.
func TestMain(m *testing.M) {
	debug.SetGCPercent(400)
	debug.SetMemoryLimit(3 << 30)
	m.Run()
}

func play(t testing.TB, s *Scenario, err error, seed uint64) *Result {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	result, err := s.Run(t.Context(), Options{Seed: seed})
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func mustPass(t testing.TB, s *Scenario, err error, seed uint64) *Result {
	t.Helper()
	result := play(t, s, err, seed)
	if !result.Passed() || result.report.Confirmed == 0 {
		t.Error(result)
	}
	return result
}

func TestReadyScenarios(t *testing.T) {
	for _, name := range Ready() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, err := Load(name)
			if err == nil && slices.Contains(slow, name) && os.Getenv("FERRY_SOAK") == "" {
				t.Skip("it loads; set FERRY_SOAK=1 to run it")
			}
			if testing.Short() && !slices.Contains(short, name) {
				t.Skip("left out by -short")
			}
			mustPass(t, s, err, 1)
		})
	}
}

func TestRandomReplicatedGraphs(t *testing.T) {
	if t.Parallel(); testing.Short() {
		t.Skip("left out by -short")
	}
	for _, seed := range []uint64{
		50, // splits a follower off while a slow consumer holds work, which another site then gets
		66, // dead-letters many large messages at once, on replicas whose disks are nearly full
	} {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			s, _, err := RandomReplicated(seed)
			mustPass(t, s, err, seed)
		})
	}
}

func TestRandomGraphs(t *testing.T) {
	seeds := []uint64{2}
	if !testing.Short() {
		seeds = append(seeds, 1, 3, 4, 5, 6, 7, 8)
		seeds = append(seeds,
			29, 30, // hang the disk of a relay that is a destination too
			21,  // restores an origin to before its lane first skipped a message
			33,  // restores an origin whose disk is too small for all that it takes before it catches up
			83,  // lets a clone take the link of a paused site
			102, // replays dead letters that were parked in a cycle of two sites
			118, // brings a path back with old acknowledgements
			207, // fills the only relay's disk, so that origins hear of bindings late
			384, // brings one back to a hung disk, with a question lost on the way
			494, // kills a site while it is handed a topology
			690, // restarts every relay, and leaves an old record at a site that is none
		)
	}
	for _, seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			s, _, err := Random(seed)
			mustPass(t, s, err, seed)
		})
	}
}

// written loads a scenario over a topology file.
func written(t testing.TB, topology, text string) (*Scenario, error) {
	topology, err := filepath.Abs(topology)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(t.TempDir(), "test.toml")
	if err := os.WriteFile(path, fmt.Appendf(nil, "topology = %q\n%s", topology, text), 0o600); err != nil {
		return nil, err
	}
	return Load(path)
}

func TestMessagesBehindAStandingFaultAreHeld(t *testing.T) {
	for _, fault := range []string{`isolate = "sink"`, `power_cut = "sink"`, `stop_consumer = "sink"`} {
		s, err := written(t, "scenarios/topologies/relay.toml", `duration = "2m"
			publish = [{ at = "source", exchange = "news", count = 20, rate = "1/5s", start = "3s" }]
			consume = [{ queue = "all" }]
			fault = [{ start = "50s", `+fault+` }]
			expect = { confirmed = 20, delivered = 10, held = 10 }`)
		mustPass(t, s, err, 1)
	}
}

func TestUnmetExpectationFails(t *testing.T) {
	s, err := written(t, "scenarios/topologies/relay.toml", `duration = "1m"
		publish = [{ at = "source", exchange = "news", count = 5 }]
		expect = { held = 0 }`)
	result := play(t, s, err, 7)
	if text := result.String(); result.Passed() || !strings.Contains(text, "seed 7") || !strings.Contains(text, "held is 5, not 0") {
		t.Error(text)
	}
}

func TestFirstLookAndItsReports(t *testing.T) {
	s, err := FirstLook("scenarios/topologies/hub-and-spoke.toml", []string{"hub"}, 2*time.Minute)
	result := mustPass(t, s, err, 1)
	encoded, err := json.Marshal(result)
	var fields map[string]any
	if err != nil || json.Unmarshal(encoded, &fields) != nil {
		t.Fatal(string(encoded), err)
	}
	for _, key := range strings.Fields("passed seed confirmed delivered held dropped lost duplicated reordered simulated_seconds wall_seconds drain_seconds") {
		if fields[key] == nil {
			t.Errorf("the JSON lacks %s", key)
		}
	}
	var page bytes.Buffer
	if err := result.WriteHTML(&page); err != nil || !bytes.Contains(page.Bytes(), []byte("readings-in for hub")) {
		t.Errorf("the page does not say when the backlog limit would be reached: %v", err)
	}
}

func BenchmarkFiveSitesPartitionedForADay(b *testing.B) {
	benchmark(b, "scenarios/topologies/hub-and-spoke.toml", `duration = "25h"
		publish = [{ at = "spoke-*", exchange = "readings", rate = "1/min" }, { at = "hub", exchange = "notices", rate = "1/min" }]
		consume = [{ queue = "readings" }, { queue = "notices" }]
		fault = [{ start = "30m", for = "24h", partition = ["spoke-1", "spoke-2"] }]`)
}

func BenchmarkTwoHundredSitesForTenMinutes(b *testing.B) {
	benchmark(b, writeHubs(b, 197, ""), `duration = "10m"
		publish = [{ at = "edge-*", exchange = "readings", rate = "6/min" }]
		consume = [{ queue = "readings" }]
		fault = [{ start = "3m", for = "3m", isolate = "hub-1" }]`)
}

func BenchmarkNewTopologyAtThreeHundredSites(b *testing.B) {
	result := benchmark(b, writeHubs(b, 297, ""), fmt.Sprintf(`duration = "5m"
		publish = [{ at = "edge-*", exchange = "readings", rate = "1/min" }]
		consume = [{ queue = "readings" }]
		fault = [{ start = "3m", apply = %q, at = "edge-001" }]
		expect = { applied_within = "5s", link_drops = 0 }`, writeHubs(b, 297, "[[queue]]\nname = \"new\"")))
	if spread := result.report.Faults[0].SpreadSeconds; spread != nil {
		b.ReportMetric(*spread, "spread-s")
	}
}

// writeHubs writes a topology in which each edge is linked to three hubs, and sends to all of them.
func writeHubs(b *testing.B, edges int, more string) string {
	path := filepath.Join(b.TempDir(), "hubs.toml")
	text := fmt.Sprintf(`network = "hubs"
		site.hub-1.address = "hub-1.example:7400"
		site.hub-2.address = "hub-2.example:7400"
		site.hub-3.address = "hub-3.example:7400"
		site."edge-{001..%d}" = {}
		exchange = [{ name = "readings", type = "fanout" }]
		federation = [{ exchange = "readings", from = "edge-*", to = "hub-*" }]
		[[queue]]
		name = "readings"
		at = "hub-*"
		bind = [{ exchange = "readings" }]
		%s`, edges, more)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		b.Fatal(err)
	}
	return path
}

func benchmark(b *testing.B, topology, text string) (result *Result) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	s, err := written(b, topology, text)
	for b.Loop() {
		result = mustPass(b, s, err, 1)
	}
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	b.ReportMetric(float64(memory.Sys)/(1<<20), "peak-MiB")
	return result
}
