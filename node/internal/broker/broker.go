package broker

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/ferrymq/ferry/node/internal/acl"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/session"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// DefaultVhost always exists.
const DefaultVhost = vhosts.Default

// Outcome is what became of a message.
type Outcome = vhosts.Outcome

// The outcomes.
const (
	Unrouted = vhosts.Unrouted
	Placed   = vhosts.Placed
	Rejected = vhosts.Rejected
	MustWait = vhosts.MustWait
)

// Broker admits clients to one site's vhosts.
type Broker struct {
	Vhosts    *vhosts.Set
	Binders   *acl.Binders
	Inventory Inventory

	store   *store.Store
	logger  *slog.Logger
	closed  chan struct{}
	stopped bool

	pacers    map[*vhosts.Vhost]*pacer
	lateWills session.LateWills
	directory func() []byte
}

// New loads the durable definitions and messages that the store holds.
func New(log *store.Store, logger *slog.Logger) (*Broker, error) {
	if logger == nil {
		logger = slog.New(slog.DiscardHandler)
	}
	b := &Broker{Binders: new(acl.Binders), store: log, logger: logger, closed: make(chan struct{}), pacers: map[*vhosts.Vhost]*pacer{}}
	set, err := vhosts.Open(log, logger, vhosts.Hooks{DiskHasRoom: b.lateWills.Retry, Disowned: b.Binders.Forget})
	if err != nil {
		return nil, err
	}
	b.Vhosts, b.Inventory = set, Inventory{&set.Inventory}
	if log.Update(func(tx *store.Tx) { err = b.Binders.Load(tx, set) }); err != nil {
		b.Close()
		return nil, fmt.Errorf("load the makers of bindings: %w", err)
	}
	return b, nil
}

// Close stops the broker's timers and releases waiting clients. The caller closes the store afterwards.
func (b *Broker) Close() {
	b.store.Update(func(tx *store.Tx) {
		if !b.stopped {
			b.stopped = true
			close(b.closed)
			b.Vhosts.Stop(tx)
		}
	})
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
		b.Vhosts.Flush(tx)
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
