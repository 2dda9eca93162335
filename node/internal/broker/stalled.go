package broker

import (
	"context"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/alarm"
	"github.com/ferrymq/ferry/node/internal/quota"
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

// AwaitDelivery comes before a Get, and holds it to the limits that hold consumers.
func (c *Client) AwaitDelivery(ctx context.Context) error {
	for {
		var pause time.Duration
		c.broker.store.Update(func(*store.Tx) { pause = c.vhost.Quota.DeliveryPause() })
		if pause == 0 {
			return nil
		}
		if err := c.broker.Vhosts.Quota.Sleep(ctx, min(pause, time.Second), nil); err != nil {
			return err
		}
	}
}

// pacer holds one vhost's consumers to its rate of deliveries, and to its memory.
type pacer struct {
	limits  *quota.Vhost
	alarms  *alarm.Clock
	stalled stalled
	resumer alarm.Alarm
}

// pauses reports whether a consumer must wait, and if so puts it in line.
func (p *pacer) pauses(c *consumer) bool {
	if p.hasRoom() {
		return false
	}
	p.stalled.add(c, &c.awaitsQuota)
	return true
}

// hasRoom sees to it that the consumers resume, if it reports false.
func (p *pacer) hasRoom() bool {
	pause := p.limits.DeliveryPause()
	if pause > 0 && !p.resumer.IsSet() {
		p.alarms.Set(&p.resumer, pause, p.resume)
	}
	return pause == 0
}

func (p *pacer) resume(tx *store.Tx) {
	p.alarms.Cancel(&p.resumer)
	p.stalled.resume(tx, p.hasRoom)
}
