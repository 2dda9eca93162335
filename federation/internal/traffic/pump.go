package traffic

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/wake"
)

// Pump gives the engine its turns for the work that no link drives, until ctx ends.
func (d *Driver) Pump(ctx context.Context, errands *Errands) {
	var running sync.WaitGroup
	defer running.Wait()
	timer, synced := time.NewTimer(0), wake.NewSignal()
	defer timer.Stop()
	for {
		select {
		case <-d.Wake:
		case <-timer.C:
		case <-ctx.Done():
			return
		}
		hasRoom := d.awaitRoom(ctx)
		d.Store.Update(func(tx *store.Tx) {
			next := d.expireOverrides(tx, d.Engine.Pump(tx, hasRoom || d.Store.HasHeadroom()))
			errands.start(ctx, tx, &running)
			if due := d.Tracer.Tend(tx); due != 0 {
				next = min(cmp.Or(next, due), due)
			}
			if !hasRoom {
				again := tx.Now() + roomTimeout
				next = min(cmp.Or(next, again), again)
				tx.AfterSync(func(*store.Tx) { synced.Raise() })
			}
			if next != 0 {
				timer.Reset(next - tx.Now())
			}
		})
		// Without room, the disk sets the pace: one step for each sync.
		if !hasRoom && !wake.Wait(ctx, synced) {
			return
		}
	}
}

// awaitRoom waits for a busy disk, but not for a full one, which only the pump's own work may be able to free.
func (d *Driver) awaitRoom(ctx context.Context) bool {
	if d.Store.Health().Full {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, roomTimeout)
	defer cancel()
	return d.Store.WaitRoom(ctx) == nil
}

// roomTimeout is how long the work that no link drives waits for room on the disk.
const roomTimeout = time.Second
