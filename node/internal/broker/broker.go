package broker

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/ferrymq/ferry/node/internal/alarm"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/parking"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/session"
	"github.com/ferrymq/ferry/store"
)

// DefaultVhost always exists.
const DefaultVhost = "/"

// Broker is one site's exchanges and queues.
type Broker struct {
	Inventory Inventory
	Retention Retention

	store  *store.Store
	logger *slog.Logger
	closed chan struct{}

	vhosts    map[string]*vhost
	routable  sync.Map                    // the same vhosts, for routing with no lock
	preparer  atomic.Pointer[func(*Plan)] // see SetPreparer
	journal   func(*store.Tx, *Plan) bool // see SetJournal
	forwarder Forwarder
	observer  Observer
	sharing   Sharing
	site      string            // empty if stand-alone
	leaks     map[string][]Leak // at other sites, by user
	stopped   bool

	parking *parking.Store
	engine  *queue.Engine
	alarms  *alarm.Clock

	directory func() []byte

	durability message.Durability // where neither message nor queue chooses

	plan   Plan   // reused for each message
	header []byte // scratch for encoding

	lateWills session.LateWills
	room      chan struct{}

	quota     *quota.Node
	elsewhere func(tx *store.Tx, vhost string) int64
}

// New loads the durable definitions and messages that the store holds.
func New(log *store.Store, logger *slog.Logger) (*Broker, error) {
	if logger == nil {
		logger = slog.New(slog.DiscardHandler)
	}
	b := &Broker{store: log, logger: logger, closed: make(chan struct{}), vhosts: map[string]*vhost{}, durability: message.Sync}
	b.Inventory, b.Retention = Inventory{store: log, vhosts: b.vhosts}, Retention{vhosts: b.vhosts}
	b.quota = quota.NewNode(log, logger, quota.Hooks{
		Measure: b.measureDisk, DiskHasRoom: b.diskHasRoom, PublishersHaveRoom: b.RoomMade,
		ArrivalsHaveRoom: func(tx *store.Tx) { b.observer.QueueHasRoom(tx) },
	})
	b.alarms = alarm.NewClock(log)
	b.engine = queue.NewEngine(log, logger, b.quota, b.alarms, queue.Hooks{Find: b.findQueue, PublishDeadLetter: b.publishDeadLetter})
	var err error
	b.store.Update(func(tx *store.Tx) {
		b.parking = parking.Open(tx, logger)
		tx.OnEnd(b.flush)
		b.Observe(tx, Observer{})
		b.ensureVhost(DefaultVhost)
		err = b.load(tx)
	})
	if err != nil {
		b.Close()
		return nil, fmt.Errorf("load exchanges and queues: %w", err)
	}
	return b, nil
}

// SetDurability chooses for the messages and queues that do not.
func (b *Broker) SetDurability(durability message.Durability) {
	b.store.Update(func(*store.Tx) { b.durability = durability })
}

// Resume applies the queues' limits to what was loaded. It is for a broker with no topology, since Adopt does the same.
func (b *Broker) Resume() {
	b.store.Update(func(*store.Tx) {
		b.engine.Resume()
		for _, host := range b.vhosts {
			for _, queue := range host.queues {
				queue.Touch()
			}
		}
	})
}

// Close stops the broker's timers and releases waiting clients. The caller closes the store afterwards.
func (b *Broker) Close() {
	b.store.Update(func(tx *store.Tx) {
		if b.stopped {
			return
		}
		b.stopped = true
		close(b.closed)
		b.quota.Stop()
		b.engine.Stop()
		b.alarms.Stop()
		for _, host := range b.vhosts {
			for _, queue := range host.queues {
				queue.Stop(tx)
			}
		}
	})
}

// flush does the work that a transaction's changes have made due. The store calls it at the end of each.
// The broker calls it sooner where a client must hear of the deliveries before its own answer.
func (b *Broker) flush(tx *store.Tx) {
	b.Retention.refreshes.flush(tx)
	b.engine.Flush(tx)
	b.quota.EndTransaction()
	b.parking.Save(tx)
	b.plan.Message = message.Message{} // its body may be large
}

// inSteps repeats a transaction until it is done, so that others get the lock in between. Each has a budget of its own.
func (b *Broker) inSteps(step func(tx *store.Tx, budget *quota.Step) (done bool)) {
	for done := false; !done; {
		b.store.Update(func(tx *store.Tx) { done = step(tx, new(quota.Step)) })
	}
}

// await runs fn and, if it asks for that, waits until what it did is on disk.
func (b *Broker) await(fn func(tx *store.Tx) (sync bool, err error)) error {
	return b.awaitUnlessStalled(new(false), fn)
}

// awaitUnlessStalled is await, but does not wait for a disk that cannot be written if fn leaves lenient set.
func (b *Broker) awaitUnlessStalled(lenient *bool, fn func(tx *store.Tx) (sync bool, err error)) error {
	var synced chan struct{}
	var err error
	b.store.Update(func(tx *store.Tx) {
		var sync bool
		sync, err = fn(tx)
		b.flush(tx)
		if sync && err == nil {
			synced = make(chan struct{})
			after := tx.AfterSync
			if *lenient {
				after = tx.AfterSyncOrStall
			}
			after(func(*store.Tx) { close(synced) })
		}
	})
	if synced == nil {
		return err
	}
	return b.wait(context.Background(), synced)
}

func (b *Broker) wait(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-b.closed:
		return errs.Newf(errs.Unavailable, "the broker is shutting down")
	case <-b.store.Failed():
		return errs.Newf(errs.Unavailable, "the store has failed: %v", b.store.Health().Err)
	}
}

// SetSite names the site, for the revisions that start here. It comes before any client.
func (b *Broker) SetSite(_ *store.Tx, site string) { b.site = site }

// awaitSteps is await for work that may take several transactions. It stops at an error.
func (b *Broker) awaitSteps(step func(tx *store.Tx, budget *quota.Step) (done, sync bool, err error)) (err error) {
	for done := false; !done && err == nil; {
		err = b.await(func(tx *store.Tx) (sync bool, err error) {
			done, sync, err = step(tx, new(quota.Step))
			return done && sync, err
		})
	}
	return err
}
