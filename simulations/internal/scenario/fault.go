package scenario

import (
	"strings"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/oracle"
	"github.com/ferrymq/ferry/simulations/internal/wan"
	"github.com/ferrymq/ferry/topology"
)

// Kind is a fault's key in a scenario file.
type Kind string

// The kinds of fault.
const (
	Isolate      Kind = "isolate"
	Partition    Kind = "partition"
	Split        Kind = "split"
	Cut          Kind = "cut"
	CutOneWay    Kind = "cut_one_way"
	BlockUDP     Kind = "block_udp"
	Flap         Kind = "flap"
	Degrade      Kind = "degrade"
	Crash        Kind = "crash"
	PowerCut     Kind = "power_cut"
	Pause        Kind = "pause"
	Wipe         Kind = "wipe"
	Restore      Kind = "restore"
	Clone        Kind = "clone"
	Clock        Kind = "clock"
	FillDisk     Kind = "fill_disk"
	HangDisk     Kind = "hang_disk"
	Damage       Kind = "damage"
	FailFsync    Kind = "fail_fsync"
	StopConsumer Kind = "stop_consumer"
	Apply        Kind = "apply"
	DeleteQueue  Kind = "delete_queue"
	ReplayParked Kind = "replay_parked"
)

// Fault is one thing done to the network during its window.
type Fault struct {
	Window
	Kind    Kind
	Subject string   // what it strikes, in words
	Sites   []string // those that it strikes
	// Replicas narrows it to some machines of each site: by name, Leader or Follower. Without any it strikes them all.
	Replicas []string

	Rule  wan.Rule      // for faults of the network
	Every time.Duration // Flap: one whole cycle of down and up

	Vhost, Queue string // DeleteQueue; for StopConsumer, empty means every queue

	How string // FailOutside

	CopyAge    time.Duration // Restore
	EmptyClone bool
	ClockError time.Duration
	ClockReset bool // to 1970

	Topology *topology.Topology // Apply
	Oracle   *oracle.Oracle
	Strand   bool
}

func (f Fault) String() string { return strings.ReplaceAll(string(f.Kind), "_", " ") + " " + f.Subject }

func setOf(sites []string) map[string]bool {
	set := map[string]bool{}
	for _, site := range sites {
		set[site] = true
	}
	return set
}

func oneWay(senders, receivers []string) func(from, to string) bool {
	sends, receives := setOf(senders), setOf(receivers)
	return func(from, to string) bool { return sends[from] && receives[to] }
}

func bothWays(a, b []string) func(from, to string) bool {
	forward := oneWay(a, b)
	return func(from, to string) bool { return forward(from, to) || forward(to, from) }
}

// Isolation returns the rule that cuts each of the sites off from every other site.
func Isolation(sites ...string) wan.Rule {
	isolated := setOf(sites)
	return wan.Cut(func(from, to string) bool { return isolated[from] || isolated[to] })
}

// partition treats the sites in no group as one more group.
func partition(groups ...[]string) wan.Rule {
	groupOf := map[string]int{}
	for i, group := range groups {
		for _, site := range group {
			groupOf[site] = i + 1
		}
	}
	return wan.Cut(func(from, to string) bool { return groupOf[from] != groupOf[to] })
}
