package broker

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/store"
)

// minDeliveryPause lets a fast rate be served in runs, with few timers.
const minDeliveryPause = 10 * time.Millisecond

// pace spaces messages out to a rate, and lets a second's worth go at once after a lull.
// Whoever books first goes first, so those who wait need not compete.
type pace struct {
	rate    float64 // a second; 0: any
	balance float64 // messages that may go now; negative if some are booked ahead
	at      time.Time

	secondAt     time.Time
	this, latest int64 // messages in the present second, and in the one before
}

func (p *pace) setRate(rate float64) {
	if rate != p.rate {
		*p = pace{rate: rate, balance: max(rate, 1), at: time.Now()}
	}
}

// wait is how long until so many more messages may go.
func (p *pace) wait(count int) time.Duration {
	if p.rate == 0 {
		return 0
	}
	now := time.Now()
	p.balance, p.at = min(p.balance+now.Sub(p.at).Seconds()*p.rate, max(p.rate, 1)), now
	if age := now.Sub(p.secondAt); age >= 2*time.Second {
		p.secondAt, p.this, p.latest = now, 0, 0
	} else if age >= time.Second {
		p.secondAt, p.this, p.latest = p.secondAt.Add(time.Second), 0, p.this
	}
	return time.Duration(min(max(float64(count)-p.balance, 0)/p.rate, maxTTL.Seconds()) * float64(time.Second))
}

// book takes a place for some messages, or with a negative count gives it back.
func (p *pace) book(count int) {
	if p.rate > 0 {
		p.balance -= float64(count)
		p.this += int64(count)
	}
}

// sleep ends early if the signal comes.
func (b *Broker) sleep(ctx context.Context, length time.Duration, signal <-chan struct{}) error {
	timer := time.NewTimer(length)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-signal:
	case <-ctx.Done():
		return ctx.Err()
	case <-b.closed:
		return errs.Newf(errs.Unavailable, "the broker is shutting down")
	}
	return nil
}

// awaitTurn waits until the publish rates allow some of so many messages, or all if they go together, and says how many.
// The vhost's rate comes first. Then it books a small part of the node's at a time, so vhosts take turns at that.
func (s *Channel) awaitTurn(ctx context.Context, count int, together bool) (allowed int, err error) {
	v := s.client.vhost
	if !v.publishesPaced.Load() {
		return count, nil
	}
	if count, err = v.awaitPace(ctx, &v.quota, count, together); err != nil {
		return 0, err
	}
	select {
	case v.turnstile <- struct{}{}: // whoever has it lets go when the broker stops
		defer func() { <-v.turnstile }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	for allowed == 0 || together && allowed < count {
		part, err := v.awaitPace(ctx, &v.broker.quota, count-allowed, false)
		if err != nil {
			return 0, err
		}
		allowed += part
	}
	return allowed, nil
}

// awaitPace is awaitTurn for one rate.
func (v *vhost) awaitPace(ctx context.Context, q *account, count int, together bool) (allowed int, err error) {
	b := v.broker
	for again := true; again && v.publishesPaced.Load(); {
		var wait time.Duration
		var rate float64
		var changed <-chan struct{}
		b.store.Update(func(*store.Tx) {
			if rate = q.publishes.rate; rate > 0 && !together {
				count = int(min(float64(count), max(rate/20, 1)))
			}
			if wait = q.publishes.wait(count); wait > 0 {
				if v.noteHit(q, quota.PublishRate); b.limitsChanged == nil {
					b.limitsChanged = make(chan struct{})
				}
				changed = b.limitsChanged
			}
			q.publishes.book(count)
		})
		if wait == 0 {
			break
		}
		due := time.Now().Add(wait)
		err = b.sleep(ctx, wait, changed)
		if again = time.Now().Before(due); again {
			b.store.Update(func(*store.Tx) {
				if q.publishes.rate == rate {
					q.publishes.book(-count)
				}
			})
		}
		if err != nil {
			return 0, err
		}
	}
	return count, nil
}

// deliveryPause is how long all of the vhost's deliveries must wait: for a rate or for memory.
func (v *vhost) deliveryPause() (pause time.Duration) {
	if v.outOfMemory() {
		return memoryPoll
	}
	if !v.deliveriesPaced {
		return 0
	}
	over, node := &v.quota, &v.broker.quota
	if pause = over.deliveries.wait(1); pause == 0 && v.deliveryBookedAt.IsZero() {
		// A vhost that must wait for the node's rate books its next delivery, so that busier ones cannot always come first.
		if over, pause = node, node.deliveries.wait(1); pause > 0 {
			node.deliveries.book(1)
			v.deliveryBookedAt = time.Now().Add(pause)
		}
	} else if pause == 0 {
		over, pause = node, time.Until(v.deliveryBookedAt)
	}
	if pause <= 0 {
		return 0
	}
	v.noteHit(over, quota.DeliverRate)
	return max(pause, minDeliveryPause)
}

func (v *vhost) bookDelivery() {
	if v.quota.deliveries.book(1); v.deliveryBookedAt.IsZero() {
		v.broker.quota.deliveries.book(1)
	}
	v.deliveryBookedAt = time.Time{}
}

// pauses reports whether a consumer must wait for the vhost's limits, and if so puts it in line.
func (v *vhost) pauses(c *consumer) bool {
	pause := v.deliveryPause()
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
		pause := v.deliveryPause()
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
		c.broker.store.Update(func(*store.Tx) { pause = c.vhost.deliveryPause() })
		if pause == 0 {
			return nil
		}
		if err := c.broker.sleep(ctx, min(pause, time.Second), nil); err != nil {
			return err
		}
	}
}
