package broker

import (
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/store"
)

// Totals only grow while the node runs: they keep what deleted queues had counted.
type Totals struct {
	queue.Traffic
	Published int64 // taken from clients, whether or not a queue wanted them
	Unrouted  int64 // of those

	Expired, Overflowed, Discarded, Refused, Damaged int64
}

func (t *Totals) add(q *Queue) {
	t.Traffic.Add(q.traffic)
	t.Expired += q.counts.expired
	t.Overflowed += q.counts.overflowed
	t.Discarded += q.counts.discarded
	t.Refused += q.counts.refused
	t.Damaged += q.counts.damaged
}

// exclude takes out the counts that a queue was loaded with, so that all start from zero.
func (t *Totals) exclude(loaded counts) {
	t.Expired -= loaded.expired
	t.Overflowed -= loaded.overflowed
	t.Discarded -= loaded.discarded
	t.Refused -= loaded.refused
	t.Damaged -= loaded.damaged
}

func (t *Totals) countPublish(outcome Outcome) {
	if outcome == Placed || outcome == Unrouted {
		t.Published++
	}
	if outcome == Unrouted {
		t.Unrouted++
	}
}

// Totals adds up the broker's counts.
func (b *Broker) Totals() (totals Totals) {
	b.store.Update(func(*store.Tx) {
		totals = b.totals
		for _, host := range b.vhosts {
			for _, queue := range host.queues {
				totals.add(queue)
			}
		}
	})
	return totals
}
