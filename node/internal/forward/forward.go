// Package forward joins a site's vhosts to the lanes that lead to other sites. It carries out the topology's federations
// and shovels, and parks what it cannot place. The node makes one Forwarder, and gives it to its federation member.
//
// On the way out, the broker asks the planner where else each message goes, and the planner puts it on lanes.
// On the way in, Prepare decodes a message, has the guard check it and routes it with no lock, and Deliver commits it.
// The rest is done in turns by one worker goroutine.
//
// Each package below owns one kind of state, and imports only those on later lines:
//
//	planner, guard                  where a message goes; what may come in
//	subscription, retainsync, leak  shared subscriptions; retained values; revoked permissions
//	catchup                         comparing with other sites after a restore
//	demand, shovel, fedqueue        other sites' bindings; shovels; federated queues
//	transform                       shovels' jq programs, each run by a goroutine of its own
//	local                           this site's vhosts, lanes and topology
//	header, signal                  what sites say to each other
//	graph                           the topology, indexed for routing
//
// All of that state belongs to the store's transaction lock, so a message and the record of its move are written together.
package forward

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/acl"
	"github.com/ferrymq/ferry/node/internal/forward/catchup"
	"github.com/ferrymq/ferry/node/internal/forward/demand"
	"github.com/ferrymq/ferry/node/internal/forward/fedqueue"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/guard"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/forward/leak"
	"github.com/ferrymq/ferry/node/internal/forward/local"
	"github.com/ferrymq/ferry/node/internal/forward/planner"
	"github.com/ferrymq/ferry/node/internal/forward/retainsync"
	"github.com/ferrymq/ferry/node/internal/forward/shovel"
	"github.com/ferrymq/ferry/node/internal/forward/subscription"
	"github.com/ferrymq/ferry/node/internal/forward/transform"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// Forwarder connects the parts to each other, to the broker and to the lanes. It is the federation.Receiver of its site.
type Forwarder struct {
	here          *local.Site
	demand        *demand.Table
	shovels       *shovel.Shovels
	queues        *fedqueue.Queues
	partners      *catchup.Partners
	journal       *catchup.Journal
	subscriptions *subscription.Registry
	retained      *retainsync.Syncer
	leaks         *leak.Tracker
	guard         *guard.Guard
	planner       *planner.Planner

	arrival header.Arrival // reused, so that receiving allocates nothing

	// These need no lock.
	rules   atomic.Pointer[graph.Graph] // the one in force
	batches sync.Pool                   // of *batch

	stop    context.CancelFunc
	running sync.WaitGroup
}

// New makes a forwarder, which does nothing until it adopts a topology.
func New(log *store.Store, core *vhosts.Set, binders *acl.Binders, logger *slog.Logger) *Forwarder {
	here := local.New(log, core, binders, logger)
	f := &Forwarder{here: here, demand: demand.New(here), shovels: shovel.New(here), queues: fedqueue.New(here)}
	log.Update(func(tx *store.Tx) {
		tx.OnEnd(func(*store.Tx) { f.arrival.Forget() })
		f.partners = catchup.NewPartners(tx, here, sharedState{f})
		f.journal = catchup.OpenJournal(tx, here, f.partners, f.demand, func() []topology.Leg { return f.planner.Legs() })
		f.subscriptions = subscription.New(here, f.partners, f.journal)
		f.retained = retainsync.New(tx, here, f.partners)
		f.leaks = leak.New(here, f.partners)
		f.guard = guard.New(here, f.subscriptions)
		f.planner = planner.New(here, f.demand, f.shovels, f.queues, f.subscriptions)
	})
	var ctx context.Context
	ctx, f.stop = context.WithCancel(context.Background())
	f.running.Go(func() { f.work(ctx) })
	return f
}

// Close stops moving messages.
func (f *Forwarder) Close() {
	f.stop()
	f.running.Wait()
	f.shovels.Transforms.Close()
}

// Adopt puts a topology in force, in the broker and in every part.
func (f *Forwarder) Adopt(tx *store.Tx, lanes federation.Lanes, t *topology.Topology, config *topology.SiteConfig) {
	before, core := f.here.Graph, f.here.Vhosts
	f.here.Adopt(lanes, t, config)
	f.guard.Adopt()
	f.planner.Adopt(tx)
	f.rules.Store(f.here.Graph)
	core.SetSite(tx, f.here.Name)
	core.Observe(tx, vhosts.Observer{BindingsChanged: f.bindingsChanged, QueueChanged: func(*store.Tx) { f.here.Wake() }, QueueHasRoom: lanes.Retry})
	core.SetElsewhere(tx, f.heldFor)
	core.Adopt(tx, graph.Declarations(config))
	f.shovels.Transforms.Adopt(tx)
	f.queues.Adopt(tx)
	f.demand.Adopt(tx)
	f.subscriptions.Load(tx)
	f.partners.Adopt(tx, f.partnerSites())
	f.subscriptions.Adopt(tx, before)
	f.retained.Adopt(tx, before)
	f.here.Wake()
}

// work gives each part a turn whenever one asks for it. A turn is one transaction, and moves a bounded amount.
func (f *Forwarder) work(ctx context.Context) {
	timer := time.NewTimer(time.Hour)
	timer.Stop()
	defer timer.Stop()
	for {
		select {
		case <-f.here.Worker:
		case <-timer.C:
		case <-ctx.Done():
			return
		}
		if f.here.Store.WaitHeadroom(ctx) != nil {
			return
		}
		f.here.Store.Update(func(tx *store.Tx) {
			if wait := f.turn(tx); wait > 0 {
				timer.Reset(wait)
			}
		})
	}
}

// turn returns how soon some part wants another, or zero.
func (f *Forwarder) turn(tx *store.Tx) (wait time.Duration) {
	if f.here.Graph == nil {
		return 0
	}
	f.here.MovedBytes = 0
	wait = f.demand.Run(tx)
	f.leaks.Announce(tx)
	f.shovels.Run(tx)
	return local.Soonest(wait, f.retained.Run(tx), f.partners.Run(tx), f.journal.Run(tx), f.subscriptions.Run(tx, f.replayIfAllowed), f.queues.Run(tx))
}

func (f *Forwarder) bindingsChanged(tx *store.Tx) {
	f.here.Rerouted(tx)
	f.leaks.BindingsChanged()
	f.demand.BindingsChanged()
}

// LanesChanged says that a full lane has room, or that other sites are now in reach.
func (f *Forwarder) LanesChanged(tx *store.Tx) {
	f.here.Vhosts.RoomMade(tx)
	f.subscriptions.Rerouted()
	f.here.Wake()
}

// SetRetired says whether the newest topology leaves this site out. Publishers that wait for room hear of it too.
func (f *Forwarder) SetRetired(tx *store.Tx, retired bool) {
	f.here.Retired = retired
	f.here.Vhosts.RoomMade(tx)
}

// Linked says that a link to a neighbour has come up.
func (f *Forwarder) Linked(tx *store.Tx, neighbour string) { f.partners.Linked(tx, neighbour) }

// UsersChanged follows each topology, once its users are in force.
func (f *Forwarder) UsersChanged(tx *store.Tx, users leak.Users) { f.leaks.UsersChanged(tx, users) }

// LanesOf lists the lanes on which this site sends a vhost's messages.
func (f *Forwarder) LanesOf(_ *store.Tx, vhost string) []string {
	return header.LanesOf(f.here.Graph.Config, vhost)
}

// Refused lists the sites that have lately sent what no rule allows.
func (f *Forwarder) Refused(tx *store.Tx) []guard.Refusals { return f.guard.Refused(tx) }

// Missed counts the messages that forgotten bindings and subscriptions may lately have missed.
func (f *Forwarder) Missed(tx *store.Tx) uint64 { return f.journal.Missed(tx) }

// Subscriptions gives the shared subscriptions, for their status.
func (f *Forwarder) Subscriptions() *subscription.Registry { return f.subscriptions }

// Transforms gives the shovels' programs, for their status.
func (f *Forwarder) Transforms() *transform.Stages { return f.shovels.Transforms }

// heldFor is the bytes of a vhost that wait for other sites, or are parked.
func (f *Forwarder) heldFor(tx *store.Tx, vhost string) int64 {
	total := f.here.Parked.VhostBytes(tx, vhost) + f.shovels.Transforms.HeldBytes(vhost)
	for _, lane := range f.LanesOf(tx, vhost) {
		total += f.here.Lanes.HeldBytes(tx, lane)
	}
	return total
}
