package quota

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/store"
)

// minDeliveryPause lets a fast rate be served in runs, with few timers.
const minDeliveryPause = 10 * time.Millisecond

// longestWait keeps a tiny rate from overflowing the clock.
const longestWait = 100 * 365 * 24 * time.Hour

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
	return time.Duration(min(max(float64(count)-p.balance, 0)/p.rate, longestWait.Seconds()) * float64(time.Second))
}

// book takes a place for some messages, or with a negative count gives it back.
func (p *pace) book(count int) {
	if p.rate > 0 {
		p.balance -= float64(count)
		p.this += int64(count)
	}
}

// Sleep waits for a limit, outside the lock. It ends early if the signal comes.
func (n *Node) Sleep(ctx context.Context, length time.Duration, signal <-chan struct{}) error {
	timer := time.NewTimer(length)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-signal:
	case <-ctx.Done():
		return ctx.Err()
	case <-n.closed:
		return errs.Newf(errs.Unavailable, "the broker is shutting down")
	}
	return nil
}

// AwaitTurn waits until the publish rates allow some of so many messages, or all if they go together, and says how many.
// The vhost's rate comes first. Then it books a small part of the node's at a time, so vhosts take turns at that.
// It is called outside the lock.
func (v *Vhost) AwaitTurn(ctx context.Context, count int, together bool) (allowed int, err error) {
	if !v.publishesPaced.Load() {
		return count, nil
	}
	if count, err = v.awaitPace(ctx, &v.account, count, together); err != nil {
		return 0, err
	}
	select {
	case v.turnstile <- struct{}{}: // whoever has it lets go when the broker stops
		defer func() { <-v.turnstile }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	for allowed == 0 || together && allowed < count {
		part, err := v.awaitPace(ctx, &v.node.account, count-allowed, false)
		if err != nil {
			return 0, err
		}
		allowed += part
	}
	return allowed, nil
}

// awaitPace is awaitTurn for one rate.
func (v *Vhost) awaitPace(ctx context.Context, q *account, count int, together bool) (allowed int, err error) {
	n := v.node
	for again := true; again && v.publishesPaced.Load(); {
		var wait time.Duration
		var rate float64
		var changed <-chan struct{}
		n.store.Update(func(*store.Tx) {
			if rate = q.publishes.rate; rate > 0 && !together {
				count = int(min(float64(count), max(rate/20, 1)))
			}
			if wait = q.publishes.wait(count); wait > 0 {
				if v.noteHit(q, PublishRate); n.changed == nil {
					n.changed = make(chan struct{})
				}
				changed = n.changed
			}
			q.publishes.book(count)
		})
		if wait == 0 {
			break
		}
		due := time.Now().Add(wait)
		err = n.Sleep(ctx, wait, changed)
		if again = time.Now().Before(due); again {
			n.store.Update(func(*store.Tx) {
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

// DeliveryPause is how long all of the vhost's deliveries must wait: for a rate or for memory.
func (v *Vhost) DeliveryPause() (pause time.Duration) {
	if v.outOfMemory() {
		return MemoryPoll
	}
	if !v.deliveriesPaced {
		return 0
	}
	over, node := &v.account, &v.node.account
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
	v.noteHit(over, DeliverRate)
	return max(pause, minDeliveryPause)
}

// BookDelivery counts a delivery against the rates.
func (v *Vhost) BookDelivery() {
	if !v.deliveriesPaced {
		return
	}
	if v.deliveries.book(1); v.deliveryBookedAt.IsZero() {
		v.node.deliveries.book(1)
	}
	v.deliveryBookedAt = time.Time{}
}

// PublishesPaced reports whether AwaitTurn may wait. It needs no lock.
func (v *Vhost) PublishesPaced() bool { return v.publishesPaced.Load() }
