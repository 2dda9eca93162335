package report

import (
	"fmt"
	"strings"

	"github.com/ferrymq/ferry/simulations/internal/check"
)

// Exploration is what each of a network's outages would do. Its JSON form is the output of "ferry sim --explore --json".
type Exploration struct {
	Passed        bool     `json:"passed"` // every promise held in every run
	Scenario      string   `json:"scenario"`
	Seed          uint64   `json:"seed"`
	OutageSeconds float64  `json:"outage_seconds"`
	WallSeconds   float64  `json:"wall_seconds"`
	Load          []Load   `json:"load"`
	Outages       []Outage `json:"outages"` // the worst first

	Graph []byte `json:"-"` // SVG
}

// Load is what each of some sites publishes to one exchange or queue.
type Load struct {
	Sites     []string `json:"sites"`
	Target    string   `json:"target"`
	PerSecond float64  `json:"per_second"`
	SizeBytes int      `json:"size_bytes"`
}

// Outage is the effect of isolating a site or cutting a link.
type Outage struct {
	Kind    string   `json:"kind"`
	Subject string   `json:"subject"`
	Alike   []string `json:"alike"` // the other sites or links whose outage is the same
	// SinglePoint says why this is a single point of failure. It is empty if it is none.
	SinglePoint string `json:"single_point_of_failure"`
	Flows       []Flow `json:"flows"`

	// Estimated says that the disks and the drain are worked out from a shorter run, or one in which a few sites stood for many.
	Estimated        bool     `json:"estimated"`
	SimulatedSeconds float64  `json:"simulated_outage_seconds"`
	Disks            []Disk   `json:"disks"`
	Limits           []Full   `json:"limits"`
	DrainSeconds     *float64 `json:"drain_seconds"` // null if the backlogs did not drain

	Failures []check.Failure `json:"failures"`
}

// Effect is what an outage does to a flow.
type Effect string

// The effects. A flow is untested if none of its messages was published during the simulated outage.
const (
	Stops      Effect = "stops"
	GoesRound  Effect = "goes-round"
	Untested   Effect = "untested"
	Unaffected Effect = "unaffected"
)

// Flow is the messages that some sites publish to one exchange or queue, on their way to one queue.
type Flow struct {
	Effect Effect   `json:"effect"`
	From   []string `json:"from"`
	Target string   `json:"target"`
	Queue  string   `json:"queue"`
	To     []string `json:"to"`
	Choice bool     `json:"choice"` // each message is for one of the sites, and not for all
	Via    []string `json:"via"`    // the sites that carry or take it on its way round
}

// Disk is what each of some sites holds at the end of the outage.
type Disk struct {
	Sites           []string `json:"sites"`
	BacklogMessages int64    `json:"backlog_messages"` // once for each destination
	BacklogBytes    int64    `json:"backlog_bytes"`
	RelayedBytes    int64    `json:"relayed_bytes"` // copies for other sites, which a relay takes only while it has room
	UsedBytes       int64    `json:"used_bytes"`
	ProvideBytes    int64    `json:"provide_bytes"` // with a margin and the store's reserve
}

// Full says when a limit is reached at each of some sites. The time is always an estimate.
type Full struct {
	Sites       []string `json:"sites"`
	Name        string   `json:"name"`
	FullSeconds float64  `json:"estimated_full_seconds"`
	Then        string   `json:"then"`
}

// Count returns how many flows, each from one site to one queue, meet with the effect.
func (o Outage) Count(effect Effect) (count int) {
	for _, flow := range o.Flows {
		if flow.Effect == effect {
			count += flow.Count()
		}
	}
	return count
}

// Count returns how many flows from one site to one queue this stands for.
func (f Flow) Count() int {
	if f.Choice {
		return len(f.From)
	}
	return len(f.From) * len(f.To)
}

func (f Flow) String() string {
	to := spellSites(f.To, "and")
	if f.Choice {
		to = spellSites(f.To, "or")
	}
	text := fmt.Sprintf("%s from %s to queue %s at %s", f.Target, spellSites(f.From, "and"), f.Queue, to)
	if len(f.Via) > 0 {
		text += ", by way of " + spellSites(f.Via, "and")
	} else if f.Effect == GoesRound {
		text += ", over a direct link"
	}
	return text
}

// spellSites names up to three sites, and counts the rest of a longer list.
func spellSites(sites []string, joint string) string {
	switch last := len(sites) - 1; {
	case last < 1:
		return strings.Join(sites, "")
	case last < 3:
		return strings.Join(sites[:last], ", ") + " " + joint + " " + sites[last]
	default:
		return fmt.Sprintf("%s, %s %s %d more", sites[0], sites[1], joint, last-1)
	}
}
