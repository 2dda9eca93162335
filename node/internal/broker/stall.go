package broker

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/store"
)

// Why the disk blocks a publisher.
const (
	DiskFull    = quota.DiskFull
	DiskFailing = "the disk is failing"
)

// diskPatience is how often a publisher that waits for a busy disk looks whether it has become full.
const diskPatience = time.Second

// SyncOrStall is Sync for consumers, who must be able to drain a disk that cannot be written.
func (c *Client) SyncOrStall(ctx context.Context) error {
	var synced chan struct{}
	c.broker.store.Update(func(tx *store.Tx) { synced = syncOrStallSignal(tx) })
	return c.broker.wait(ctx, synced)
}

func syncOrStallSignal(tx *store.Tx) chan struct{} {
	synced := make(chan struct{})
	tx.AfterSyncOrStall(func(*store.Tx) { close(synced) })
	return synced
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
		step, cancel := context.WithTimeout(ctx, diskPatience)
		err := b.store.WaitRoom(step)
		again := err != nil && step.Err() != nil && ctx.Err() == nil
		if cancel(); !again {
			return err
		}
	}
}
