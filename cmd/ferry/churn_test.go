package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/node"
)

var churnLength = flag.Duration("churn", time.Hour, "how long TestChurnLeavesNothingBehind lasts")

const churnTopology = `
[[federation]]
exchange = "amq.topic"
across = "*"
demand = true
`

// gauge is a figure that must stay flat. It may differ by a tenth, and by its slack.
type gauge struct {
	name  string
	slack float64
	read  func(node.Status) float64
}

var churnGauges = []gauge{
	{"resident MiB", 4, func(s node.Status) float64 { return float64(s.Process.ResidentBytes) / (1 << 20) }},
	{"heap MiB", 1, func(s node.Status) float64 { return float64(s.Process.HeapBytes) / (1 << 20) }},
	{"goroutines", 5, func(s node.Status) float64 { return float64(s.Process.Goroutines) }},
	{"open files", 3, func(s node.Status) float64 { return float64(s.Process.OpenFiles) }},
	{"queues", 3, func(s node.Status) float64 { return float64(len(s.Queues)) }},
}

// trend returns the median of each quarter of the samples. The first is a warm-up, so the last is held to the second.
func (g gauge) trend(samples []node.Status) (medians [4]float64, climbs bool) {
	for i := range medians {
		var values []float64
		for _, sample := range samples[i*len(samples)/4 : (i+1)*len(samples)/4] {
			values = append(values, g.read(sample))
		}
		slices.Sort(values)
		medians[i] = values[len(values)/2]
	}
	return medians, medians[3] > medians[1]*1.1+g.slack
}

func TestTrendTellsALeakFromNoise(t *testing.T) {
	for leak, goroutines := range map[bool]func(i int) int{
		true:  func(i int) int { return 50 + i/10 },
		false: func(i int) int { return 50 + min(i, 60) + i%7*20 },
	} {
		samples := make([]node.Status, 360)
		for i := range samples {
			samples[i].Process.Goroutines = goroutines(i)
		}
		if medians, climbs := churnGauges[2].trend(samples); climbs != leak {
			t.Errorf("%v climbs: %t", medians, climbs)
		}
	}
}

func TestChurnLeavesNothingBehind(t *testing.T) {
	if os.Getenv("FERRY_SOAK") == "" {
		t.Skip("set FERRY_SOAK=1 to run it")
	}
	network, hubLink := newNetwork(t, "two-sites.toml", churnTopology), freeAddress(t)
	cable := new(cable).open(t, loopbackAddress.FindString(network.source), hubLink)
	sites := []*churnSite{newChurnSite(network, "hub", "--listen", hubLink), newChurnSite(network, "edge")}
	ctx, stop := context.WithTimeout(t.Context(), *churnLength)
	defer stop()

	var load sync.WaitGroup
	var visits, sent, received atomic.Int64
	every := func(interval time.Duration, act func(round int) error) {
		load.Go(func() {
			for round, tick := 0, time.Tick(interval); ctx.Err() == nil; round++ {
				if err := act(round); err != nil {
					t.Error(err)
					stop()
				}
				select {
				case <-tick:
				case <-ctx.Done():
				}
			}
		})
	}
	every(100*time.Millisecond, steadyLoad(sites[1].testSite, sites[0].testSite, &sent, &received))
	for i, visitor := range churnVisitors {
		random := rand.New(rand.NewPCG(uint64(i), 0))
		every(visitor.interval, func(round int) error {
			visits.Add(1)
			v := visit{churnSite: sites[round%2], name: fmt.Sprint(visitor.name, "-", round), kind: random.IntN(3), abrupt: random.IntN(2) == 0}
			if err := visitor.run(v); err != nil {
				return fmt.Errorf("%s (kind %d) at %s: %w", v.name, v.kind, v.site, err)
			}
			return nil
		})
	}
	every(5*time.Second, func(round int) error {
		cable.cut.Store(round%36 == 8 || round%36 >= 28) // 5 s and 40 s, in every three minutes
		return nil
	})
	every(*churnLength/360, func(round int) error {
		for _, site := range sites {
			var status node.Status
			if !site.get("/api/v1/status", &status) {
				return fmt.Errorf("%s gives no status", site.site)
			}
			if site.samples = append(site.samples, status); round%6 == 0 {
				t.Logf("%3d/360 %-4s %+v, %d queues", round, site.site, status.Process, len(status.Queues))
			}
		}
		return nil
	})
	load.Wait()
	if t.Failed() {
		return
	}

	cable.cut.Store(false)
	eventually(t, "the steady load has arrived", func() bool { return received.Load() == sent.Load() })
	t.Logf("%v, %d visits by clients, %d messages over the link", *churnLength, visits.Load(), sent.Load())
	for _, site := range sites {
		for _, g := range churnGauges {
			medians, climbs := g.trend(site.samples)
			if t.Logf("%-4s %-12s by quarter: %.1f", site.site, g.name, medians); climbs {
				t.Errorf("%s: %s climbs", site.site, strings.TrimSuffix(g.name, " MiB"))
			}
		}
		site.stop()
		t.Logf("%-4s used %v of CPU", site.site, site.running.ProcessState.UserTime()+site.running.ProcessState.SystemTime())
	}
}
