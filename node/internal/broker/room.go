package broker

import (
	"context"
	"errors"
	"time"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/store"
)

// ErrWouldBlock says that a message must wait for the disk or a backlog. The client has not been told.
var ErrWouldBlock = errors.New("publishing would block")

// Why the disk blocks a publisher.
const (
	DiskFull    = quota.DiskFull
	DiskFailing = "the disk is failing"
)

// diskTimeout is how often a publisher that waits for a busy disk looks whether it has become full.
const diskTimeout = time.Second

// roomWait is one publisher's wait for room. It tells the client once why it waits, and again when that is over.
type roomWait struct {
	client    *Client
	noWait    bool
	blocked   bool
	heldBytes int
}

// try calls attempt in a transaction, unless the client must read first. If that is not done, it gives the signal to wait for.
func (w *roomWait) try(attempt func(*store.Tx) (done bool, err error)) (retry <-chan struct{}, err error) {
	b, client := w.client.broker, w.client
	b.store.Update(func(tx *store.Tx) {
		if retry = client.blocksPublishing(); retry != nil {
			return
		}
		var done bool
		switch done, err = attempt(tx); {
		case done || err != nil:
		case w.noWait:
			err = ErrWouldBlock
		default:
			retry = b.Vhosts.RoomSignal() // before the flush, which may make room
			reason := client.vhost.Quota.Obstacle()
			b.Vhosts.Flush(tx)
			w.blockLocked(reason)
		}
	})
	return retry, err
}

func (w *roomWait) blockLocked(reason string) {
	if client := w.client; !w.blocked {
		w.blocked, w.heldBytes = true, client.reservedBytes
		client.blocked++
		client.vhost.Quota.AddBlockedMemory(w.heldBytes)
		client.post(Event{Kind: Blocked, Reason: reason})
	}
}

func (w *roomWait) end() {
	if client := w.client; w.blocked {
		client.broker.store.Update(func(*store.Tx) {
			client.blocked--
			client.vhost.Quota.AddBlockedMemory(-w.heldBytes)
			client.post(Event{Kind: Unblocked})
		})
	}
}

// awaitDisk waits for the disk, or with noWait only for one that is busy. It lets a publisher try
// on a full disk if draining, which is asked under the lock, says that this may help to empty it.
func (w *roomWait) awaitDisk(ctx context.Context, draining func() bool) error {
	b := w.client.broker
	if b.store.HasRoom() {
		return nil
	}
	var exempt bool
	if b.store.Update(func(*store.Tx) { exempt = draining() }); exempt && b.store.Health().Failing == nil {
		return nil
	}
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	block := w.blockLocked
	if w.noWait {
		block = func(string) { giveUp(ErrWouldBlock) }
	}
	switch err := b.awaitDisk(ctx, block); {
	case err == nil:
		return nil
	case errors.Is(context.Cause(ctx), ErrWouldBlock):
		return ErrWouldBlock
	default:
		return errs.Newf(errs.Unavailable, "cannot store messages: %v", err)
	}
}

// withRoom calls attempt in a transaction until it is done, and waits for room before each try.
func (c *Client) withRoom(ctx context.Context, draining func() bool, attempt func(*store.Tx) (done bool, err error)) error {
	wait := roomWait{client: c}
	defer wait.end()
	for {
		if err := wait.awaitDisk(ctx, draining); err != nil {
			return err
		}
		retry, err := wait.try(attempt)
		if retry == nil {
			return err
		}
		if err := c.broker.wait(ctx, retry); err != nil {
			return err
		}
	}
}

// awaitDisk is the store's WaitRoom, and calls block once the wait is for more than the next sync.
func (b *Broker) awaitDisk(ctx context.Context, block func(reason string)) error {
	if b.store.HasRoom() {
		return nil
	}
	for {
		if health := b.store.Health(); health.Full {
			reason := DiskFull
			if health.Failing != nil {
				reason = DiskFailing
			}
			b.store.Update(func(*store.Tx) { block(reason) })
			return b.store.WaitRoom(ctx)
		}
		step, cancel := context.WithTimeout(ctx, diskTimeout)
		err := b.store.WaitRoom(step)
		again := err != nil && step.Err() != nil && ctx.Err() == nil
		if cancel(); !again {
			return err
		}
	}
}
