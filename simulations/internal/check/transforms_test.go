package check

import (
	"testing"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

func TestOnlyARunThatWasNotOnDiskMayBeRepeated(t *testing.T) {
	for _, synced := range []bool{false, true} {
		run := func(start int, synced bool) *journal.Run {
			return &journal.Run{
				Start: start, Synced: synced, UsesLast: true, Inputs: []journal.Input{{}}, Outputs: []journal.Output{{Message: 1, ID: "0"}},
			}
		}
		c := &checker{history: &history{Journal: &journal.Journal{
			Messages: []journal.Message{{Publish: new(oracle.Publish)}, {Publish: new(oracle.Publish), Checksum: 7}},
			Runs:     []*journal.Run{run(1, synced), run(2, true), run(1, false)},
		}}}
		// A true repeat reaches the program twice, and has forgotten its $last.
		if failures := c.checkRuns(); len(c.Arrivals) != 1+len(failures) || (len(failures) == 1) != synced {
			t.Errorf("synced %t: %d arrivals, and %v", synced, len(c.Arrivals), failures)
		}
	}
}
