package broker

import (
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/store"
)

// Totals only grow while the node runs: they keep what deleted queues had counted.
type Totals struct {
	queue.Traffic
	queue.Counts
	Published int64 // taken from clients, whether or not a queue wanted them
	Unrouted  int64 // of those
}

func (t *Totals) add(q *Queue) {
	status := q.Status()
	t.Traffic.Add(status.Traffic)
	t.Counts.Add(status.Counts, 1)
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
