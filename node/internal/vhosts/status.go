package vhosts

import (
	"cmp"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/store"
)

// QueueStatus is a queue at one moment.
type QueueStatus struct {
	Vhost, Name string
	Missing     bool // the topology declares it, and a client has deleted it
	TypePending bool // the topology makes it a stream, or no longer one, and it is still in use
	Ready       int
	Waiting     int // arrivals behind a full queue
	Delayed     int
	Unacked     int
	Consumers   int
	Bytes       int64

	Expired, Overflowed, Discarded, Refused, Damaged int64
}

// QueueStatuses lists every queue by vhost and name, with those that the topology declares and that are missing.
func (inv *Inventory) QueueStatuses() (all []QueueStatus) {
	queues := inv.queuesIn(Scope{}, func() {
		for _, host := range inv.vhosts {
			for name, spec := range host.declaredQueues {
				if host.Queues[name] == nil && spec.Expires == nil && !spec.AutoDelete {
					all = append(all, QueueStatus{Vhost: host.Name, Name: name, Missing: true})
				}
			}
		}
	})
	all = slices.Grow(all, len(queues))
	inv.visit(queues, func(q *Queue) {
		if s := q.Status(); !q.Deleted() {
			all = append(all, QueueStatus{
				Vhost: q.Host.Name, Name: q.Name(), TypePending: q.typePending, Ready: s.Ready, Waiting: s.Waiting,
				Delayed: s.Delayed, Unacked: s.Unacked, Consumers: s.Consumers, Bytes: s.Bytes,
				Expired: s.Counts.Expired, Overflowed: s.Counts.Overflowed, Discarded: s.Counts.Discarded, Refused: s.Counts.Refused, Damaged: s.Counts.Damaged,
			})
		}
	})
	slices.SortFunc(all, func(a, b QueueStatus) int {
		return cmp.Or(cmp.Compare(a.Vhost, b.Vhost), cmp.Compare(a.Name, b.Name))
	})
	return all
}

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

// Totals adds up the broker's counts. A queue that is deleted meanwhile is counted once, since it keeps its own.
func (inv *Inventory) Totals() (totals Totals) {
	inv.visit(inv.queuesIn(Scope{}, func() { totals = inv.totals }), totals.add)
	return totals
}

// ratePeriod is how often rates are taken, and the time that they cover.
const ratePeriod = 5 * time.Second

// KeepRates takes the rates until stop is closed. Without it they stay zero.
func (inv *Inventory) KeepRates(stop <-chan struct{}) {
	ticker := time.NewTicker(ratePeriod)
	defer ticker.Stop()
	for last, elapsed := time.Now(), time.Duration(0); ; {
		inv.takeRates(elapsed)
		select {
		case <-ticker.C:
			now := time.Now()
			last, elapsed = now, now.Sub(last)
		case <-stop:
			return
		}
	}
}

func (inv *Inventory) takeRates(elapsed time.Duration) {
	var total Totals
	inv.visit(inv.queuesIn(Scope{}, func() { total = inv.totals }), func(q *Queue) { total.Traffic.Add(q.TakeRates(elapsed)) })
	total.Entered = total.Published
	inv.store.Update(func(*store.Tx) { inv.meter.Read(total.Traffic, 0, 0, elapsed) })
}

// Rates are those of the Totals, with what clients publish as Entered. Depths are left to each queue.
func (inv *Inventory) Rates() (rates queue.Rates) {
	inv.store.Update(func(*store.Tx) { rates = inv.meter.Rates })
	return rates
}
