package broker

import (
	"cmp"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// timeoutCheckPause bounds how often a channel's deliveries are searched for the next one that is due.
const timeoutCheckPause = time.Second

// ackWatch enforces the consumer timeout of one channel's deliveries.
type ackWatch struct {
	timer   *time.Timer   // nil while no delivery has a timeout
	checkAt time.Duration // on the age clock
	expired atomic.Bool
}

// timeoutFor is how long the client may hold a delivery, or 0 for ever. The node's own clients, such as shovels, have no limit.
func (c *Client) timeoutFor(q *vhosts.Queue, asked *time.Duration) time.Duration {
	if c.rights().Permit.User == "" {
		return 0
	}
	return routing.ValueOf(cmp.Or(asked, q.Spec.ConsumerTimeout))
}

// watch has the channel checked no later than a time.
func (w *ackWatch) watch(tx *store.Tx, ch *Channel, at time.Duration) {
	switch {
	case w.timer == nil:
		w.timer = time.AfterFunc(at-tx.Now(), func() { w.check(ch) })
	case at+timeoutCheckPause < w.checkAt:
		w.timer.Reset(at - tx.Now())
	default:
		return
	}
	w.checkAt = at
}

func (w *ackWatch) stop() {
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}

// check takes back all that the channel holds if any of it is overdue. It does not wait for the
// front end to close the channel, because a client that has hung would never answer.
func (w *ackWatch) check(ch *Channel) {
	b := ch.client.broker
	b.inSteps(func(tx *store.Tx, budget *quota.Step) (done bool) {
		if w.stop(); ch.closed || b.stopped {
			return true
		}
		if !w.expired.Load() {
			first := ch.unacked.firstDue()
			if first.due == 0 && ch.holding() == ch.unacked.live {
				return true
			}
			if first.due == 0 || first.due > tx.Now() { // a rollback may bring back what a transaction has settled
				w.watch(tx, ch, max(first.due, tx.Now()+timeoutCheckPause))
				return true
			}
			w.expire(ch, first.QueueName())
		}
		return ch.requeueSome(tx, budget) && ch.cancelSome(tx, budget)
	})
}

func (w *ackWatch) expire(ch *Channel, queue string) {
	c := ch.client
	w.expired.Store(true)
	c.broker.logger.Warn("a consumer has timed out, and its messages are requeued", "vhost", c.vhost.Name, "queue", queue, "user", c.User())
	ch.rollback()
	// It starts with RabbitMQ's words, which programs look for.
	reason := fmt.Sprintf("delivery acknowledgement on channel %d timed out: a message of queue '%s' was held for longer than its x-consumer-timeout", ch.ID, queue)
	c.post(Event{Kind: TimedOut, Channel: ch, Reason: reason})
}

// TimedOut reports whether the channel has been sent a TimedOut event. It takes no lock.
func (ch *Channel) TimedOut() bool { return ch.acks.expired.Load() }
