package broker

import (
	"context"
	"slices"
	"time"

	"github.com/ferrymq/ferry/store"
)

// stalled is the consumers that a limit which they share has stopped, in the order
// in which it did. Room goes to them in turn, at no cost for a client's other queues.
type stalled struct {
	line      []stall
	cancelled int // at most this many in the line
}

// stall points to the consumer's own note that it is in this line.
type stall struct {
	consumer *consumer
	waits    *bool
}

func (s *stalled) add(c *consumer, waits *bool) {
	if !*waits {
		*waits, s.line = true, append(s.line, stall{c, waits})
	}
}

// resume serves their queues for as long as there is room.
func (s *stalled) resume(tx *store.Tx, hasRoom func() bool) {
	for len(s.line) > 0 && hasRoom() {
		next := s.line[0]
		s.line[0], s.line, *next.waits = stall{}, s.line[1:], false
		if c := next.consumer; !c.Cancelled() {
			c.queue.Advance(tx, tx.Now())
		}
	}
}

// noteCancel keeps cancelled consumers from piling up in a line that does not move.
func (s *stalled) noteCancel() {
	if s.cancelled++; 2*s.cancelled > len(s.line) {
		s.line, s.cancelled = slices.DeleteFunc(s.line, func(p stall) bool { return p.consumer.Cancelled() }), 0
	}
}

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
	if !v.resumer.IsSet() {
		v.broker.alarms.Set(&v.resumer, pause, v.resumeDeliveries)
	}
}

func (v *vhost) resumeDeliveries(tx *store.Tx) {
	v.broker.alarms.Cancel(&v.resumer)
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
