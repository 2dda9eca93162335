package explore

import (
	"maps"
	"slices"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
	"github.com/ferrymq/ferry/simulations/internal/runner"
	"github.com/ferrymq/ferry/simulations/internal/scenario"
	"github.com/ferrymq/ferry/simulations/internal/wan"
)

const (
	shortestOutage, longestOutage = time.Minute, 366 * 24 * time.Hour

	// The simulated part of an outage should hold enough messages of the slowest publisher to measure
	// its rate by, but not so many of all publishers that the run is slow.
	shortestWindow, longestWindow = 3 * time.Minute, time.Hour
	enoughMessages, mostMessages  = 200, 6000

	warmUp, coolDown = 30 * time.Second, 10 * time.Second
)

// trial is the run of one outage, and what was seen in it.
type trial struct {
	*network
	outage
	length time.Duration // of the outage that was asked about; the fault's own window may be shorter
	plan   *scenario.Scenario
	// standsFor lists the sites that each site represents, itself first. Those that another represents are absent, and publish nothing.
	standsFor map[string][]string

	journal *journal.Journal
	gauges  map[string]*siteGauge
	traffic []trafficReading // from the start of the fault
}

type trafficReading struct {
	at    time.Duration
	bytes map[wan.Direction]int64
}

func (n *network) newTrial(o outage, length time.Duration) *trial {
	t := &trial{network: n, outage: o, length: length, plan: new(*n.Scenario), gauges: map[string]*siteGauge{}}
	t.chooseRepresentatives()
	always := scenario.Window{For: scenario.Forever}

	t.plan.Publishers = nil
	total, wanted := 0.0, 0.0
	for _, p := range n.Publishers {
		if t.standsFor[p.Site] != nil {
			rate := p.PerSecond(n.Duration)
			p.Window, p.Count, p.Burst, p.Interval = always, 0, 1, time.Duration(float64(time.Second)/rate)
			t.plan.Publishers = append(t.plan.Publishers, p)
			total, wanted = total+rate, max(wanted, enoughMessages/rate)
		}
	}
	window := time.Duration(min(wanted, mostMessages/total, longestWindow.Seconds())) * time.Second
	t.fault.Window = scenario.Window{Start: warmUp, For: min(length, max(shortestWindow, window))}

	// Every queue has a consumer that keeps up, so whatever waits does so because of the outage.
	t.plan.Consumers = nil
	consumed := map[oracle.Place]bool{}
	consumers := slices.Clone(n.Consumers)
	for _, queue := range n.Oracle.Queues() {
		if !n.Oracle.IsShovelled(queue) {
			consumers = append(consumers, scenario.Consumer{Queue: queue})
		}
	}
	for _, c := range consumers {
		if !consumed[c.Queue] {
			c.Window, c.Interval, consumed[c.Queue] = always, 0, true
			t.plan.Consumers = append(t.plan.Consumers, c)
		}
	}

	// Clients' bindings stay, since they decide what is sent on demand.
	t.plan.State = scenario.State{}
	for _, binding := range n.Bindings {
		binding.Window = always
		t.plan.Bindings = append(t.plan.Bindings, binding)
	}

	// A disk that filled during the run would hide the rate at which it fills.
	t.plan.Machines = maps.Clone(n.Machines)
	for name, machine := range t.plan.Machines {
		machine.DiskBytes = 0
		t.plan.Machines[name] = machine
	}
	t.plan.Duration, t.plan.Faults, t.plan.RandomFaults = t.fault.End()+coolDown, []scenario.Fault{t.fault}, nil
	t.plan.Expect = scenario.Expect{ConvergedWithin: n.Expect.ConvergedWithin}
	return t
}

// chooseRepresentatives picks one site of each group among those that are isolated, and one among those that the fault leaves alone.
func (t *trial) chooseRepresentatives() {
	t.standsFor = map[string][]string{}
	for _, p := range t.Publishers {
		if _, isSite := t.Topology.Site(p.Site); !isSite {
			t.standsFor[p.Site] = []string{p.Site} // an outside broker
		}
	}
	for _, group := range t.groups {
		chosen := map[bool]string{}
		for _, site := range group {
			isolated := t.isolates(site)
			// What an indirect site adds to another's backlog cannot be told from the rest, and so cannot be multiplied.
			if t.indirect[site] || !isolated && slices.Contains(t.struck, site) {
				t.standsFor[site] = []string{site}
				continue
			}
			if chosen[isolated] == "" {
				chosen[isolated] = site
			}
			t.standsFor[chosen[isolated]] = append(t.standsFor[chosen[isolated]], site)
		}
	}
}

// weight returns how many sites each of this one's messages counts for.
func (t *trial) weight(site string) float64 { return float64(max(1, len(t.standsFor[site]))) }

// estimates reports whether the run is less than the whole outage.
func (t *trial) estimates() bool {
	return t.fault.For < t.length || len(t.plan.Publishers) < len(t.Publishers)
}

func (t *trial) observe(o runner.Observation) {
	t.journal = o.Journal
	if o.At < t.fault.Start {
		return
	}
	t.traffic = append(t.traffic, trafficReading{o.At, o.Traffic()})
	if o.At > t.fault.End() {
		return
	}
	for site := range t.standsFor {
		status := o.Statuses[site]
		if status == nil {
			continue
		}
		used, logged := o.Disk(site)
		if t.gauges[site] == nil {
			t.gauges[site] = &siteGauge{site: site, baseBytes: used, loggedBytes: logged, backlogs: map[backlogName]*backlog{}}
		}
		t.gauges[site].read(t.network, o.At-t.fault.Start, status, logged)
	}
}
