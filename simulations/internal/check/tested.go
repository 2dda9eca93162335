package check

import (
	"cmp"
	"fmt"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/scenario"
)

// Tested fails a run that put no promise to the test, and one in which a publisher never got a confirm, unless its site was retired and refused it.
func Tested(j *journal.Journal, publishers []scenario.Publisher, totals Totals, retired map[string]bool) []Failure {
	type record struct{ sent, confirmed, nacked int }
	records := make([]record, len(publishers))
	for i := range j.Messages {
		if m := &j.Messages[i]; m.Publisher >= 0 && m.Publisher < len(records) {
			r := &records[m.Publisher]
			if r.sent++; m.Confirmed != journal.Never {
				r.confirmed++
			} else if m.Nacked {
				r.nacked++
			}
		}
	}
	var unheard tally
	for id, r := range records {
		if r.confirmed > 0 || retired[publishers[id].Site] && j.Refusals[id] != "" {
			continue
		}
		why := "its site was down or blocked it for all of its time"
		if r.sent > 0 {
			why = fmt.Sprintf("of %d publishes, %d were refused and the rest got no answer", r.sent, r.nacked)
		}
		p := publishers[id]
		unheard.add(func() string {
			return fmt.Sprintf("at %s, to %q: %s", p.Site, cmp.Or(p.Exchange, p.Key), cmp.Or(j.Refusals[id], why))
		})
	}
	failures := unheard.failures("unconfirmed", "publishers that never got a confirm: %d")
	var why string
	switch {
	case len(publishers) == 0 && len(j.Heard) > 0: // it tested retained values
		return nil
	case len(j.Messages) == 0 && len(publishers) == 0:
		why = "it has no publisher; add a [[publish]] entry"
	case totals.Confirmed == 0:
		why = "no publish was confirmed"
	case totals.Transformed+totals.Delivered+totals.Held+totals.Dropped+totals.Wiped+totals.Lost == 0:
		why = `no confirmed message belongs in any queue; "ferry explain" shows where a key leads`
	case totals.Transformed+totals.Delivered+totals.Dropped+totals.Wiped+totals.Lost == 0 && totals.Held == totals.Parked && len(j.Deletions) == 0:
		why = `every confirmed message was parked for want of a queue; "ferry explain" shows where a key leads`
	default:
		return failures
	}
	return append(failures, Failure{Check: "untested", Message: "the run tested nothing: " + why})
}
