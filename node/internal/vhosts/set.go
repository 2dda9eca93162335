package vhosts

import (
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/ferrymq/ferry/node/internal/alarm"
	"github.com/ferrymq/ferry/node/internal/dedupe"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/parking"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Default is the vhost that always exists.
const Default = "/"

// Set is all of one site's vhosts.
type Set struct {
	Inventory Inventory
	Retention Retention
	Quota     *quota.Node
	Alarms    *alarm.Clock

	store  *store.Store
	logger *slog.Logger
	hooks  Hooks

	vhosts    map[string]*Vhost
	routable  sync.Map                    // the same vhosts, for routing with no lock
	preparer  atomic.Pointer[func(*Plan)] // see SetPreparer
	journal   func(*store.Tx, *Plan) bool // see SetJournal
	forwarder Forwarder
	observer  Observer
	sharing   Sharing
	elsewhere func(tx *store.Tx, vhost string) int64
	site      string // empty if stand-alone
	stopped   bool

	parking *parking.Store
	engine  *queue.Engine
	room    chan struct{} // see RoomSignal

	durability message.Durability // where neither message nor queue chooses

	plan   Plan   // reused for each message
	header []byte // scratch for encoding
}

// Hooks tell the layer above of what it keeps state about. They run inside a transaction, and may be nil.
type Hooks struct {
	// DiskHasRoom says that what the store has refused may now fit.
	DiskHasRoom func(*store.Tx)
	// Disowned says that no client has a claim on a binding any more.
	Disowned func(*store.Tx, *Binding)
}

// Open loads the durable definitions and messages that the store holds.
func Open(log *store.Store, logger *slog.Logger, hooks Hooks) (*Set, error) {
	set := &Set{Alarms: alarm.NewClock(log), store: log, logger: logger, hooks: hooks, vhosts: map[string]*Vhost{}, durability: message.Sync}
	set.Inventory, set.Retention = Inventory{store: log, vhosts: set.vhosts}, Retention{vhosts: set.vhosts}
	set.Quota = quota.NewNode(log, logger, quota.Hooks{
		Measure: set.measureDisk, DiskHasRoom: set.diskHasRoom, PublishersHaveRoom: set.RoomMade,
		ArrivalsHaveRoom: func(tx *store.Tx) { set.observer.QueueHasRoom(tx) },
	})
	set.engine = queue.NewEngine(log, logger, set.Quota, set.Alarms, queue.Hooks{Find: set.innerQueue, PublishDeadLetter: set.publishDeadLetter})
	var err error
	log.Update(func(tx *store.Tx) {
		set.parking = parking.Open(tx, logger)
		tx.OnEnd(set.Flush)
		set.Observe(tx, Observer{})
		set.Ensure(Default)
		err = set.load(tx)
	})
	if err != nil {
		log.Update(set.Stop)
		return nil, fmt.Errorf("load exchanges and queues: %w", err)
	}
	return set, nil
}

// Find returns a vhost, or nil. It needs no lock.
func (set *Set) Find(name string) *Vhost {
	found, _ := set.routable.Load(name)
	host, _ := found.(*Vhost)
	return host
}

// Site is the site's name, or "" if it stands alone.
func (set *Set) Site() string { return set.site }

// Stop ends the timers, and stores what a clean shutdown knows.
func (set *Set) Stop(tx *store.Tx) {
	set.stopped = true
	set.Quota.Stop()
	set.engine.Stop()
	set.Alarms.Stop()
	for _, host := range set.vhosts {
		for _, queue := range host.Queues {
			queue.Stop(tx)
		}
	}
}

// SetDurability chooses for the messages and queues that do not.
func (set *Set) SetDurability(durability message.Durability) {
	set.store.Update(func(*store.Tx) { set.durability = durability })
}

// Resume applies the queues' limits to what was loaded. It is for a broker with no topology, since Adopt does the same.
func (set *Set) Resume() {
	set.store.Update(func(*store.Tx) {
		set.engine.Resume()
		for _, host := range set.vhosts {
			for _, queue := range host.Queues {
				queue.Touch()
			}
		}
	})
}

// Flush does the work that a transaction's changes have made due. The store calls it at the end of each.
// The broker calls it sooner where a client must hear of the deliveries before its own answer.
func (set *Set) Flush(tx *store.Tx) {
	set.Retention.refreshes.flush(tx)
	set.engine.Flush(tx)
	set.Quota.EndTransaction()
	set.parking.Save(tx)
	set.plan.Message = message.Message{} // its body may be large
}

// SetSite names the site, for the revisions that start here. It comes before any client.
func (set *Set) SetSite(_ *store.Tx, site string) { set.site = site }

// Ensure finds or makes a vhost.
func (set *Set) Ensure(name string) *Vhost {
	host := set.vhosts[name]
	if host == nil {
		host = &Vhost{Name: name, set: set, Table: routing.NewTable[*Queue](name), Queues: map[string]*Queue{}, Quota: set.Quota.AddVhost(name)}
		set.vhosts[name] = host
		idList := "resends"
		if name != Default {
			idList += "/" + name
		}
		host.IDs, host.Producers = dedupe.NewIDs(idList), dedupe.NewProducers(name)
		set.routable.Store(name, host)
	}
	return host
}

// AddVhost makes a vhost, for a broker with no topology.
func (set *Set) AddVhost(name string) {
	set.store.Update(func(*store.Tx) { set.Ensure(name) })
}
