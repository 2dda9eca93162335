package broker

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/store"
)

// pauses reports whether a consumer must wait for the vhost's limits, and if so puts it in line.
func (v *vhost) pauses(c *consumer) bool {
	pause := v.quota.DeliveryPause()
	if pause == 0 {
		return false
	}
	v.stalled.add(c, &c.awaitsQuota)
	v.resumeIn(pause)
	return true
}

func (v *vhost) resumeIn(pause time.Duration) {
	if b := v.broker; v.resumer == nil && !b.stopped {
		var timer *time.Timer
		timer = time.AfterFunc(pause, func() {
			b.store.Update(func(tx *store.Tx) {
				if v.resumer == timer {
					v.resumeDeliveries(tx)
				}
			})
		})
		v.resumer = timer
	}
}

func (v *vhost) stopResumer() {
	if v.resumer != nil {
		v.resumer.Stop()
		v.resumer = nil
	}
}

func (v *vhost) resumeDeliveries(tx *store.Tx) {
	v.stopResumer()
	v.stalled.resume(tx, func() bool {
		pause := v.quota.DeliveryPause()
		if pause > 0 {
			v.resumeIn(pause)
		}
		return pause == 0
	})
}

// AwaitDelivery comes before a Get, and holds it to the limits that hold consumers.
func (c *Client) AwaitDelivery(ctx context.Context) error {
	for {
		var pause time.Duration
		c.broker.store.Update(func(*store.Tx) { pause = c.vhost.quota.DeliveryPause() })
		if pause == 0 {
			return nil
		}
		if err := c.broker.quota.Sleep(ctx, min(pause, time.Second), nil); err != nil {
			return err
		}
	}
}
