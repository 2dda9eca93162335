// Package scenario reads what a simulation is to do: its network, workload, faults and expectations.
package scenario

import (
	"math"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/oracle"
	"github.com/ferrymq/ferry/simulations/internal/wan"
	"github.com/ferrymq/ferry/topology"
)

// Forever is the length of a window that outlasts the run.
const Forever = time.Duration(math.MaxInt64 / 2)

// Scenario is a checked scenario with its site sets resolved. Runs only read it.
type Scenario struct {
	State
	Name          string
	Topology      *topology.Topology
	Oracle        *oracle.Oracle
	Duration      time.Duration
	Seed          uint64
	WAN           []wan.Rule
	Machines      map[string]Machine
	Publishers    []Publisher
	Consumers     []Consumer
	Subscriptions []*oracle.Subscription
	Faults        []Fault
	RandomFaults  []RandomFaults
	Expect        Expect
}

// Machine describes where a site runs.
type Machine struct {
	NATTimeout  time.Duration // 0: no NAT
	DiskBytes   int64         // 0: unlimited
	SyncLatency time.Duration
}

// Window is a stretch of the run.
type Window struct{ Start, For time.Duration }

// End returns when the window closes.
func (w Window) End() time.Duration { return w.Start + w.For }

// Publisher is one client at one site.
type Publisher struct {
	Window
	Site, Vhost string
	Exchange    string // empty: Key names a queue
	Key         string // "{n}" stands for a number below Keys
	Keys        int
	Headers     []Header
	Fields      []Header      // of a JSON body
	Priorities  []int64       // each message gets one of them
	Interval    time.Duration // between bursts
	Burst       int
	Count       int // 0: until the window closes
	SizeBytes   int
	RandomBody  bool
	Awaits      []string // queues of subscriptions, which cover a site only once it has heard of them

	Transaction   int // messages in each; 0: it uses confirms
	RollbackShare float64
}

// Header gives each message one of the values, at random.
type Header struct {
	Name   string
	Values []any
}

// Consumer is one client of one queue.
type Consumer struct {
	Window
	Queue    oracle.Place
	Interval time.Duration        // spent on each message
	Joins    *oracle.Subscription // if it is a member of one
	AMQP10   bool                 // that member speaks AMQP 1.0

	// Reject and Requeue pick the messages that it does not take: those with one of the values in each header.
	Reject, Requeue []Header
}

// Expect holds what a run must meet besides Ferry's promises.
type Expect struct {
	Counts          map[string]Bounds // by the names in CountNames
	DrainedWithin   time.Duration     // 0: at all
	ConvergedWithin time.Duration
	AppliedWithin   time.Duration // 0: at all
	Problems        []string      // codes that some site must report
	Latencies       []LatencyBound
	Links           []LinkBound
}

// CountNames are the totals that [expect] can bound.
var CountNames = []string{
	"confirmed", "delivered", "held", "parked", "replayed", "dropped", "wiped", "lost", "duplicated", "reordered",
	"misdelivered", "redelivered", "nacked", "blocked", "link_drops", "failovers", "transformed",
}

// Bounds is a closed range.
type Bounds struct{ Min, Max int64 }

// LatencyBound limits the time from publish to delivery at one queue.
type LatencyBound struct {
	Queue oracle.Place
	Max   time.Duration
}

// LinkBound limits the bytes sent, both ways together, over each link that it applies to.
type LinkBound struct {
	Applies  func(a, b string) bool
	MaxBytes int64
}

const (
	defaultNATTimeout      = 2 * time.Minute
	defaultSyncLatency     = 2 * time.Millisecond
	defaultConvergedWithin = 15 * time.Minute
	defaultSizeBytes       = 256
)

// newScenario returns a scenario in which nothing happens yet.
func newScenario(name string, t *topology.Topology, judge *oracle.Oracle) *Scenario {
	s := &Scenario{Name: name, Topology: t, Oracle: judge, Seed: 1, Machines: map[string]Machine{}}
	s.Expect = Expect{Counts: map[string]Bounds{}, ConvergedWithin: defaultConvergedWithin}
	s.addMachines(t)
	return s
}

func siteNames(t *topology.Topology) []string {
	var names []string
	for _, site := range t.Sites() {
		names = append(names, site.Name)
	}
	return names
}
