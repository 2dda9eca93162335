// Package bridge joins a site's broker to the lanes that lead to other sites. It
// carries out the topology's federations and shovels, and parks what it cannot place.
//
// Like the broker's, its state belongs to the store's transaction lock.
package bridge

import (
	"context"
	"encoding/binary"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/parking"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// resource names an exchange or a queue.
type resource struct{ vhost, name string }

// Bridge is the broker's outlet, and the federation's host.
type Bridge struct {
	store  *store.Store
	broker *broker.Broker
	logger *slog.Logger

	lanes    federation.Lanes
	site     string
	topology *topology.Topology
	part     *topology.Part
	views    map[string]*view // by site, made when first needed
	exits    map[resource]*exit
	pools    []*pool
	demand   demand
	shares   shares
	partners *partners
	journal  *journal
	rechecks *rechecks
	restocks map[restock]struct{}
	refetch  refetcher
	leaks    leaks
	parked   *parking.Store
	guard    guard

	plan    plan     // of the message being routed
	current *journey // of the message being routed, if it came by a lane
	arrival arrival
	walk    walk
	merger  merger
	scratch []byte
	notes   []byte // scratch for a journey
	trail   []stop // scratch for its shovels

	shovelTurn int
	movedBytes int  // in this turn of the worker
	declined   bool // an arrival was made to wait, and routes have not changed since

	wake    chan struct{}
	stop    context.CancelFunc
	running sync.WaitGroup
}

// New makes a bridge, which does nothing until a member that it hosts gives it a topology.
func New(log *store.Store, core *broker.Broker, logger *slog.Logger) *Bridge {
	b := &Bridge{store: log, broker: core, logger: logger, parked: core.Parking(), wake: make(chan struct{}, 1)}
	log.Update(func(tx *store.Tx) {
		tx.OnEnd(func(*store.Tx) { b.arrival.forget() })
		b.partners, b.journal, b.rechecks = newPartners(tx, b), openJournal(tx, b), loadRechecks(tx, b)
	})
	b.merger.bridge, b.leaks.b = b, b
	var ctx context.Context
	ctx, b.stop = context.WithCancel(context.Background())
	b.running.Go(func() { b.work(ctx) })
	return b
}

// Close stops moving messages.
func (b *Bridge) Close() {
	b.stop()
	b.running.Wait()
}

// Host is the bridge as a federation member needs it.
func (b *Bridge) Host() federation.Host {
	return federation.Host{
		Adopt: b.adopt, Deliver: b.deliver, Release: b.release, IsWork: b.isWork, Probe: b.probe, Dropped: b.noteDropped,
		Linked: b.partners.linked,
		Subject: func(payload []byte) string {
			var message message.Message
			_ = message.Decode(payload) // this site wrote it
			return message.Key
		},
		Changed: func(tx *store.Tx) {
			b.broker.RoomMade(tx)
			b.shares.rerouted = true
			b.rouse()
		},
	}
}

func number(tx *store.Tx, key string) uint64 {
	value, _ := tx.Get(key)
	n, _ := binary.Uvarint(value)
	return n
}

func (b *Bridge) adopt(tx *store.Tx, lanes federation.Lanes, t *topology.Topology, part *topology.Part) {
	before, viewBefore := b.topology, b.views[b.site]
	b.lanes, b.site, b.topology, b.part = lanes, lanes.Site(), t, part
	b.views = map[string]*view{b.site: newView(part)}
	b.adoptRules()
	b.broker.SetSite(tx, b.site)
	b.broker.SetForwarder(tx, outlet{b})
	b.broker.Observe(tx, broker.Observer{BindingsChanged: outlet{b}.BindingsChanged, QueueChanged: outlet{b}.QueueChanged, QueueHasRoom: outlet{b}.QueueHasRoom})
	b.broker.SetElsewhere(tx, b.heldFor)
	b.broker.Adopt(tx, declarations(part))
	b.findExits()
	b.joinPools(tx)
	b.surveyDemand(tx)
	b.loadShares(tx)
	b.partners.adopt(tx)
	b.adoptShares(tx, before)
	b.adoptRetained(tx, viewBefore)
	b.rouse()
}

func (b *Bridge) rouse() {
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

// work moves messages out of queues, and tells other sites what this one wants.
func (b *Bridge) work(ctx context.Context) {
	timer := time.NewTimer(time.Hour)
	timer.Stop()
	defer timer.Stop()
	for {
		select {
		case <-b.wake:
		case <-timer.C:
		case <-ctx.Done():
			return
		}
		if b.store.WaitHeadroom(ctx) != nil {
			return
		}
		b.store.Update(func(tx *store.Tx) {
			if b.topology == nil {
				return
			}
			b.movedBytes = 0
			var waits []time.Duration
			if wait := b.demand.quietUntil - tx.Now(); wait <= 0 {
				b.announceDemand(tx)
			} else if b.demand.changed {
				waits = append(waits, wait)
			}
			b.leaks.announce(tx)
			b.runShovels(tx)
			b.resendDropped(tx)
			b.runRestocks(tx)
			for _, wait := range []time.Duration{b.partners.run(tx), b.journal.run(tx), b.rechecks.run(tx), b.refetch.run(tx, b), b.runShares(tx)} {
				if wait > 0 {
					waits = append(waits, wait)
				}
			}
			for _, p := range b.pools {
				b.handOver(tx, p)
				if wait := b.askForWork(tx, p); wait > 0 {
					waits = append(waits, wait)
				}
			}
			if len(waits) > 0 {
				timer.Reset(slices.Min(waits))
			}
		})
	}
}

// send writes a message and puts it on a lane.
func (b *Bridge) send(tx *store.Tx, lane string, to []string, message message.Message, born time.Duration) {
	b.noteRequest(tx, &message)
	b.scratch = message.AppendHeader(b.scratch[:0])
	b.lanes.Send(tx, federation.Consignment{Lane: lane, To: to, Subject: message.Key}, tx.Write(b.scratch, message.Body), born)
}

// rerouted wakes whatever waits for room in a place that its message may no longer go to.
func (b *Bridge) rerouted(tx *store.Tx) {
	b.broker.RoomMade(tx)
	if b.declined {
		b.declined = false
		b.lanes.Retry(tx)
	}
}

// nearest picks the cheapest site that is up, or failing that the cheapest.
func (b *Bridge) nearest(tx *store.Tx, sites []string) (best string, bestLive bool) {
	bestCost := 0
	for _, site := range sites {
		live, cost := b.lanes.Reach(tx, site)
		if best == "" || live && !bestLive || live == bestLive && cost < bestCost {
			best, bestLive, bestCost = site, live, cost
		}
	}
	return best, bestLive
}

// outlet is the bridge as the broker needs it.
type outlet struct{ *Bridge }

func (o outlet) QueueChanged(*store.Tx)    { o.rouse() }
func (o outlet) QueueHasRoom(tx *store.Tx) { o.lanes.Retry(tx) }

func (o outlet) BindingsChanged(tx *store.Tx) {
	o.rerouted(tx)
	o.leaks.bindingsChanged()
	if len(o.demand.audiences) > 0 {
		o.demand.changed = true
		o.rouse()
	}
}
