// Package fedqueue carries out queue federation: it moves the messages of a shared queue to the sites whose consumers are idle.
// It owns the grants of credit between those sites. Shared subscriptions use its pools too.
//
// The worker runs it. A message leaves the queue here in the transaction that puts it on a lane, so it is at one site at a time.
package fedqueue

import (
	"time"

	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/local"
	"github.com/ferrymq/ferry/store"
)

// Queues is the pools of the topology's shared queues that this site takes part in.
type Queues struct {
	here  *local.Site
	Pools []*Pool
}

// New makes a set that is empty until it adopts a topology.
func New(here *local.Site) *Queues { return &Queues{here: here} }

// Adopt makes the pools anew for the topology in force, with their stored grants.
func (qs *Queues) Adopt(tx *store.Tx) {
	qs.Pools = nil
	for _, shared := range qs.here.Graph.Config.SharedQueues {
		if graph.TakesPart(&shared, qs.here.Name) {
			qs.Pools = append(qs.Pools, newPool(tx, qs.here, shared, graph.Resource{Vhost: shared.Vhost, Name: shared.Name}))
		}
	}
}

// Find gives a queue's pool, or nil if the queue is not shared here.
func (qs *Queues) Find(queue graph.Resource) *Pool {
	for _, p := range qs.Pools {
		if p.subject == queue {
			return p
		}
	}
	return nil
}

// Run hands over work and asks for it. It returns how soon it wants another turn, or zero.
func (qs *Queues) Run(tx *store.Tx) (wait time.Duration) {
	for _, p := range qs.Pools {
		q := qs.here.Vhosts.Watch(tx, p.Vhost, p.Name)
		p.HandOver(tx, q, nil)
		wait = local.Soonest(wait, p.AskForWork(tx, q))
	}
	return wait
}
