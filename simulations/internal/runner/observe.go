package runner

import (
	"time"

	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/wan"
)

// Observation is the state of a run at one of the monitor's samples.
type Observation struct {
	At       time.Duration
	Statuses map[string]*node.Status // without the sites that could not answer
	// Journal may be read once the run is over.
	Journal *journal.Journal
	run     *run
}

// Disk returns the size of all of a site's files, and of the records in its log.
func (o Observation) Disk(site string) (usedBytes, loggedBytes int64) {
	d := o.run.sites[site].disk()
	return d.UsedBytes(), d.LoggedBytes()
}

// Traffic returns the bytes sent so far in each direction.
func (o Observation) Traffic() map[wan.Direction]int64 { return o.run.network.Traffic() }

func (m *monitor) observe(now time.Duration) {
	if m.options.Observe != nil {
		m.options.Observe(Observation{At: now, Statuses: m.statuses, Journal: m.journal, run: m.run})
	}
}
