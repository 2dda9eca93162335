package check

import (
	"github.com/ferrymq/ferry/simulations/internal/journal"
)

// checkTransactions requires that nothing arrives of a transaction that was rolled back, refused or never committed.
// One whose commit got no answer has taken effect if any of it arrives. All its messages then count as confirmed,
// so that the other checks demand the rest of it. It returns how many those are.
func (c *checker) checkTransactions() (inferred int64, failures []Failure) {
	if len(c.Transactions) == 0 {
		return 0, nil
	}
	first := map[int]*journal.Arrival{}
	note := func(a *journal.Arrival) {
		if known := first[a.Message]; known == nil || a.At < known.At {
			first[a.Message] = a
		}
	}
	for i := range c.Arrivals {
		note(&c.Arrivals[i])
	}
	for i := range c.Nacks {
		note(&c.Nacks[i].Arrival)
	}
	var leaked tally
	for _, t := range c.Transactions {
		seen := journal.Never
		for _, id := range t.Messages {
			c.messages[id].inTransaction = true
			if a := first[id]; a != nil && !t.MayCommit {
				leaked.add(func() string { return c.describeArrival(a) })
			} else if a != nil {
				seen = min(seen, a.At)
			}
		}
		if seen == journal.Never || c.Messages[t.Messages[0]].Confirmed != journal.Never {
			continue
		}
		last := &c.Messages[t.Messages[len(t.Messages)-1]]
		for _, crash := range c.Crashes {
			if crash.Site == last.Publish.Site && crash.From >= last.Sent {
				seen = min(seen, crash.From)
			}
		}
		for _, id := range t.Messages {
			c.Messages[id].Confirmed = seen
			inferred++
		}
	}
	return inferred, leaked.failures("transaction", "messages that arrived although their transaction was not committed: %d")
}
