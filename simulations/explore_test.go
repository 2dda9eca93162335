package simulations

import (
	"bytes"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/report"
)

// branches has three shops that can reach the head office through either of two hubs, and a kiosk with one link.
const branches = `network = "branches"
	site.hq.address = "hq.example:7400"
	site.hub-1.address = "hub-1.example:7400"
	site.hub-2.address = "hub-2.example:7400"
	site."shop-{1..3}" = {}
	site.kiosk = {}
	link = [
		{ between = ["hq", "hub-1"] }, { between = ["hq", "hub-2"], cost = 5 },
		{ between = ["shop-*", "hub-*"], bandwidth = "64kbit" }, { between = ["kiosk", "hub-2"] },
	]
	exchange = [{ name = "sales", type = "topic" }]
	queue = [{ name = "ledger", at = "hq", bind = [{ exchange = "sales", key = "#" }] }]
	federation = [{ name = "sales-in", exchange = "sales", from = ["shop-*", "kiosk"], to = "hq", backlog = { max_bytes = "8MiB" } }]`

func overBranches(t *testing.T, scenario string) *Scenario {
	t.Helper()
	path := filepath.Join(t.TempDir(), "branches.toml")
	if err := os.WriteFile(path, []byte(branches), 0o600); err != nil {
		t.Fatal(err)
	}
	s, err := written(t, path, scenario)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func mustExplore(t *testing.T, s *Scenario, length time.Duration, isolate ...string) *Exploration {
	t.Helper()
	result, err := s.Explore(t.Context(), ExploreOptions{Seed: 1, Length: length, Isolate: isolate})
	if err != nil {
		t.Fatal(err)
	}
	if !result.Passed() {
		t.Fatal(result)
	}
	return result
}

func TestExploreRanksEveryKindOfOutage(t *testing.T) {
	t.Parallel()
	result := mustExplore(t, overBranches(t, `duration = "1h"
		publish = [{ at = ["shop-*", "kiosk"], exchange = "sales", key = "sale.{site}", rate = "12/min" }]`), time.Minute)
	type effect struct {
		single              bool
		alike, stops, round int
	}
	want := map[string]effect{
		"isolate hq": {true, 0, 4, 0}, "isolate hub-2": {true, 0, 1, 0}, "cut hub-2 – kiosk": {true, 0, 1, 0}, "cut hq – hub-2": {true, 0, 1, 0},
		"isolate kiosk": {false, 0, 1, 0}, "isolate shop-1": {false, 2, 1, 0},
		"isolate hub-1": {false, 0, 0, 3}, "cut hq – hub-1": {false, 0, 0, 3}, "cut hub-1 – shop-1": {false, 2, 0, 1}, "cut hub-2 – shop-1": {false, 2, 0, 0},
	}
	outages := result.report.Outages
	for i, o := range outages {
		name := o.Kind + " " + o.Subject
		got := effect{o.SinglePoint != "", len(o.Alike), o.Count(report.Stops), o.Count(report.GoesRound)}
		if got != want[name] || got.single != (i < 4) {
			t.Errorf("%d. %s: got %+v, want %+v", i+1, name, got, want[name])
		}
	}
	if len(outages) != len(want) || outages[0].Subject != "hq" || outages[len(outages)-1].Subject != "hub-2 – shop-1" {
		t.Errorf("the outages or their order are wrong:\n%v", result)
	}
	var page bytes.Buffer
	if err := result.WriteHTML(&page); err != nil {
		t.Fatal(err)
	}
	const detour = "sales from shop-1, shop-2 and shop-3 to queue ledger at hq, by way of hub-2"
	if !strings.Contains(result.String(), detour) || !strings.Contains(page.String(), detour) {
		t.Errorf("the text or the page lacks the way round:\n%v", result)
	}
	if encoded, err := json.Marshal(result); err != nil || bytes.Contains(encoded, []byte("null")) {
		t.Errorf("%s: %v", encoded, err)
	}
}

// Both runs are in virtual time, so these bounds do not depend on the machine.
func TestEstimatesAgreeWithAFullRun(t *testing.T) {
	if t.Parallel(); testing.Short() {
		t.Skip("left out by -short")
	}
	for _, isolated := range []string{"shop-1", "hq"} {
		t.Run(isolated, func(t *testing.T) {
			t.Parallel()
			s := overBranches(t, `duration = "32m"
				publish = [{ at = "shop-*", exchange = "sales", key = "sale.{site}", rate = "2/s", size = "1KiB" }]
				consume = [{ queue = "ledger" }]
				fault = [{ start = "1m", for = "30m", isolate = "`+isolated+`" }]`)
			estimate := mustExplore(t, s, 30*time.Minute, isolated).report.Outages[0]
			for _, disk := range estimate.Disks {
				for _, name := range disk.Sites {
					if machine := s.plan.Machines[name]; disk.BacklogMessages > 0 {
						machine.DiskBytes = disk.ProvideBytes
						s.plan.Machines[name] = machine
					}
				}
			}
			full := mustPass(t, s, nil, 1).report
			if full.Blocked+full.Skipped+full.Nacked > 0 {
				t.Errorf("the disks that the estimate asks for are too small:\n%s", full.Text())
			}
			near := func(what string, estimated, measured, share float64) {
				t.Logf("%s: estimated %.0f, measured %.0f", what, estimated, measured)
				if math.Abs(estimated-measured) > share*measured {
					t.Errorf("%s is more than %v out", what, share)
				}
			}
			if !estimate.Estimated || estimate.SimulatedSeconds > 5*60 || len(estimate.Disks) == 0 {
				t.Fatalf("this is no estimate: %+v", estimate)
			}
			for _, disk := range estimate.Disks {
				for _, name := range disk.Sites {
					site := full.Sites[slices.IndexFunc(full.Sites, func(site report.Site) bool { return site.Name == name })]
					near("disk at "+name, float64(disk.UsedBytes), float64(site.PeakDiskBytes), 0.2)
					if disk.BacklogMessages > 0 {
						near("backlog at "+name, float64(disk.BacklogMessages), float64(site.PeakBacklogMessages), 0.02)
					}
				}
			}
			backlog := full.Limits[slices.IndexFunc(full.Limits, func(limit report.Limit) bool { return limit.Name != "disk" })]
			near("time until full", estimate.Limits[0].FullSeconds, backlog.FillSeconds, 0.02)
			if isolated == "shop-1" { // its slow link decides
				near("drain", *estimate.DrainSeconds, *full.DrainSeconds, 0.3)
			}
		})
	}
}

func TestEstimateSaysWhenADiskIsFull(t *testing.T) {
	if t.Parallel(); testing.Short() {
		t.Skip("left out by -short")
	}
	s := overBranches(t, `duration = "1h"
		machine = [{ at = "kiosk", disk = "8MiB" }]
		publish = [{ at = "kiosk", exchange = "sales", rate = "1/s", size = "4KiB" }]
		fault = [{ isolate = "kiosk", for = "1h" }]`)
	first := mustExplore(t, s, time.Hour, "kiosk").report.Outages[0].Limits[0]
	// At one message a second, the publishes that were confirmed are the seconds that the disk lasted.
	lasted := float64(mustPass(t, s, nil, 1).report.Confirmed)
	if first.Name != "disk" || math.Abs(first.FullSeconds-lasted) > 0.2*lasted {
		t.Errorf("the disk lasted %vs, and the estimate is %+v", lasted, first)
	}
}

func TestCopiesThatARelayNoLongerTakesAreNotCarriedForward(t *testing.T) {
	if t.Parallel(); testing.Short() {
		t.Skip("left out by -short")
	}
	s, err := written(t, "scenarios/topologies/shops.toml", `duration = "1h"
		publish = [{ at = "shop-01", exchange = "sales", key = "sale.x", rate = "1/s" }]`)
	if err != nil {
		t.Fatal(err)
	}
	// The shop tries newyork when london falls silent, until it hears that there is no way on from there either.
	if disks := mustExplore(t, s, 7*24*time.Hour, "london").report.Outages[0].Disks; len(disks) != 1 || disks[0].Sites[0] != "shop-01" {
		t.Errorf("only the shop has a backlog that grows, but got %+v", disks)
	}
}

func TestEveryExampleCanBeExplored(t *testing.T) {
	paths, err := filepath.Glob("../configs/*.toml")
	if err != nil || len(paths) == 0 {
		t.Fatal(paths, err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			if testing.Short() && !strings.Contains(path, "two-sites") {
				t.Skip("left out by -short")
			}
			s, err := FirstLook(path, nil, time.Minute)
			if err == nil {
				s, err = s.WithLoad(0.3, 0)
			}
			if err != nil {
				t.Fatal(err)
			}
			result := mustExplore(t, s, time.Minute)
			for _, o := range result.report.Outages {
				if o.Count(report.Untested) > 0 {
					t.Errorf("%s tested too little:\n%v", o.Subject, result)
				}
			}
		})
	}
}
