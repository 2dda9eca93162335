// Package report presents a finished run: as a verdict in text, as JSON, and as one HTML page.
package report

import (
	"time"

	"github.com/ferrymq/ferry/simulations/internal/check"
)

// Result is all that is known of a run. Its JSON form is the output of "ferry sim --json".
type Result struct {
	Passed   bool   `json:"passed"`
	Scenario string `json:"scenario"`
	Seed     uint64 `json:"seed"`
	check.Totals
	DroppedBy map[string]int64 `json:"dropped_by"`
	Replayed  int64            `json:"replayed"`
	Failovers int64            `json:"failovers"`
	LinkDrops int64            `json:"link_drops"`

	SimulatedSeconds float64 `json:"simulated_seconds"`
	WallSeconds      float64 `json:"wall_seconds"`
	// DrainSeconds counts from the end of the last fault. It is null if the backlogs did not drain.
	DrainSeconds *float64 `json:"drain_seconds"`

	Failures []check.Failure `json:"failures"`
	Faults   []Fault         `json:"faults"`
	Sites    []Site          `json:"sites"`
	Limits   []Limit         `json:"limits"`
	Links    []Link          `json:"links"`
	Queues   []Queue         `json:"queues"`

	Transforms []check.Transform `json:"transforms,omitempty"`

	Graph      []byte           `json:"-"` // SVG
	Backlogs   []Sample         `json:"-"`
	Deliveries []check.Delivery `json:"-"`
	Duration   time.Duration    `json:"-"` // until the last backlog had drained
}

// Fault is one entry of the timeline.
type Fault struct {
	Kind         string   `json:"kind"`
	Subject      string   `json:"subject"`
	StartSeconds float64  `json:"start_seconds"`
	EndSeconds   *float64 `json:"end_seconds"` // null if it outlasted the run
	// DrainSeconds counts from its end. It is null if there was nothing to measure, or the backlogs did not drain.
	DrainSeconds *float64 `json:"drain_seconds"`
	// SpreadSeconds is how long an applied topology took to reach every connected site.
	SpreadSeconds *float64 `json:"spread_seconds,omitempty"`
}

// Site holds one site's peaks.
type Site struct {
	Name                string `json:"name"`
	PeakDiskBytes       int64  `json:"peak_disk_bytes"`
	PeakBacklogMessages int64  `json:"peak_backlog_messages"`
	PeakBacklogBytes    int64  `json:"peak_backlog_bytes"`
	// GrowthBytesPerSecond is how fast its disk filled while its backlog grew.
	GrowthBytesPerSecond float64 `json:"disk_growth_bytes_per_second"`
}

// Limit says how near a backlog or a disk came to its limit.
type Limit struct {
	Site       string `json:"site"`
	Name       string `json:"name"` // "disk", or the backlog's rule and destination
	LimitBytes int64  `json:"limit_bytes"`
	PeakBytes  int64  `json:"peak_bytes"`
	// FillSeconds is how long an outage would take to reach the limit, at the rate seen.
	FillSeconds float64 `json:"fill_seconds"`
}

// Link holds the bytes sent between two sites, with packet headers.
type Link struct {
	A         string `json:"a"`
	B         string `json:"b"`
	BytesAToB int64  `json:"bytes_a_to_b"`
	BytesBToA int64  `json:"bytes_b_to_a"`
	// Packets counts both directions. DroppedPackets are those of them that the network did not carry.
	Packets        int64 `json:"packets"`
	DroppedPackets int64 `json:"dropped_packets"`
	Drops          int64 `json:"drops"` // times that the link went down
}

// Queue holds the times from publish to delivery at one queue.
type Queue struct {
	Site          string  `json:"site"`
	Vhost         string  `json:"vhost"`
	Name          string  `json:"name"`
	Delivered     int     `json:"delivered"`
	MedianSeconds float64 `json:"median_seconds"`
	P99Seconds    float64 `json:"p99_seconds"`
	MaxSeconds    float64 `json:"max_seconds"`
}

// Sample gives the messages that each site, in the order of Result.Sites, held for others.
type Sample struct {
	At       time.Duration
	Messages []int64
	Oldest   time.Duration // the age of the oldest of them
}
