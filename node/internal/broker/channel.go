package broker

import (
	"cmp"
	"math"
	"slices"
	"sync/atomic"

	"github.com/ferrymq/ferry/node/internal/dedupe"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// Channel is an ordered conversation within a client, such as an AMQP channel.
// It numbers its deliveries from 1, and its publishes from 1 once confirms are on.
type Channel struct {
	// ID is the front end's name for the channel. The broker never reads it.
	ID int

	client *Client

	consumers        map[string]*consumer
	unacked          unackedList
	acks             ackWatch
	lastTag          uint64
	consumerPrefetch int // for consumers yet to start
	sharedPrefetch   int
	stalled          stalled // by that, or by queue.MaxUnacked
	withheldBytes    int     // taken by the front end, and not sent
	settling         bool    // between the steps of one call, when nothing may pass what is yet to be requeued
	closed           bool
	counted          bool // it counts against that limit

	confirming   bool
	published    uint64
	confirmed    uint64
	syncsAwaited int
	transaction  *transaction           // nil unless the channel is transactional
	conn         *Connection            // nil unless it serves an MQTT session
	replyQueue   *vhosts.Queue          // of its direct reply-to consumer
	replyTo      atomic.Pointer[string] // that queue's name, for routing with no lock
	refusals     dedupe.Refusals
}

// holding counts the channel's deliveries that are unsettled, or settled in an open transaction.
func (ch *Channel) holding() int {
	if ch.transaction != nil {
		return ch.unacked.live + len(ch.transaction.held)
	}
	return ch.unacked.live
}

// freeSlots is how many more deliveries the channel's consumers may hold between them.
func (ch *Channel) freeSlots() int {
	if ch.withheldBytes > 0 || ch.settling {
		return 0
	}
	return min(cmp.Or(ch.sharedPrefetch, queue.MaxUnacked), queue.MaxUnacked) - ch.holding()
}

// NewChannel starts a channel.
func (c *Client) NewChannel(id int) (channel *Channel) {
	c.broker.store.Update(func(*store.Tx) { channel = c.newChannelLocked(id) })
	return channel
}

func (c *Client) newChannelLocked(id int) *Channel {
	channel := &Channel{ID: id, client: c, consumers: map[string]*consumer{}, closed: c.closed}
	c.channels = append(c.channels, channel)
	return channel
}

// SetPrefetch limits unacknowledged deliveries: for the whole channel if shared
// is set, and otherwise for each consumer that starts later. Zero means no limit.
func (ch *Channel) SetPrefetch(count int, shared bool) {
	ch.client.broker.store.Update(func(tx *store.Tx) {
		if shared {
			ch.sharedPrefetch = count
			ch.resume(tx)
		} else {
			ch.consumerPrefetch = count
		}
	})
}

// Retune gives the channel's running consumers the prefetch that a new one would get.
func (ch *Channel) Retune() {
	ch.client.broker.store.Update(func(*store.Tx) {
		for _, each := range ch.consumers {
			each.SetPrefetch(ch.consumerPrefetch)
		}
	})
}

// Settlement gives a verdict on delivery Tag or, with Multiple, on every one
// up to it. Multiple with tag 0 means all.
type Settlement struct {
	Tag      uint64
	Multiple bool
	Verdict  queue.Verdict
}

// Settle applies settlements in order, and stops at the first unknown tag.
func (ch *Channel) Settle(settlements ...Settlement) (err error) {
	last := uint64(math.MaxUint64) // what is delivered between steps is not among "all"
	ch.client.broker.inSteps(func(tx *store.Tx, budget *quota.Step) (done bool) {
		for last = min(last, ch.lastTag); len(settlements) > 0; settlements = settlements[1:] {
			if err = ch.settle(tx, settlements[0], last, budget); err != nil || budget.Spent() {
				break
			}
		}
		ch.settling = err == nil && len(settlements) > 0
		ch.resume(tx)
		return !ch.settling
	})
	return err
}

// settle may be repeated if it spends its budget.
func (ch *Channel) settle(tx *store.Tx, settlement Settlement, last uint64, budget *quota.Step) error {
	first, last, known := ch.unacked.covered(settlement.Tag, settlement.Multiple, last)
	if !known {
		return errs.Newf(errs.PreconditionFailed, "unknown delivery tag %d", settlement.Tag)
	}
	ch.unacked.take(first, last, budget, func(held unacked) {
		if t := ch.transaction; t != nil {
			t.held, t.verdicts = append(t.held, held), append(t.verdicts, settlement.Verdict)
		} else {
			held.Settle(tx, settlement.Verdict)
		}
	})
	return nil
}

// Recover requeues every delivery that is unsettled. No transaction holds that back.
func (ch *Channel) Recover() {
	last := uint64(math.MaxUint64)
	ch.client.broker.inSteps(func(tx *store.Tx, budget *quota.Step) (done bool) {
		last = min(last, ch.lastTag)
		ch.settling = !ch.unacked.take(0, last, budget, func(held unacked) { held.Settle(tx, queue.Requeue) })
		ch.resume(tx)
		return !ch.settling
	})
}

// requeueSome gives back a step of what a channel that gets no more deliveries holds, oldest first.
func (ch *Channel) requeueSome(tx *store.Tx, budget *quota.Step) (done bool) {
	return ch.unacked.take(0, ch.lastTag, budget, func(held unacked) { held.Settle(tx, queue.Requeue) })
}

// Close requeues what the channel holds, withdraws its waiting events, and cancels its consumers.
func (ch *Channel) Close() { ch.client.broker.inSteps(ch.closeStep) }

// stop is the part of closing that happens at once. The consumers get nothing more.
func (ch *Channel) stop(tx *store.Tx) {
	if ch.closed {
		return
	}
	ch.closed = true
	ch.acks.stop()
	ch.setWithheld(0)
	if ch.counted {
		ch.client.vhost.Quota.Count(quota.Channels, -1)
	}
	ch.client.withdraw(tx, ch)
	ch.rollback()
}

// cancelSome cancels as many consumers as the budget allows, since each may take a queue with it.
func (ch *Channel) cancelSome(tx *store.Tx, budget *quota.Step) (done bool) {
	for _, each := range ch.consumers {
		if !budget.Take(quota.OneDefinition) {
			return false
		}
		ch.cancel(tx, each)
	}
	return true
}

func (ch *Channel) closeStep(tx *store.Tx, budget *quota.Step) (done bool) {
	if ch.stop(tx); !ch.requeueSome(tx, budget) || !ch.cancelSome(tx, budget) {
		return false
	}
	client := ch.client
	client.channels = slices.DeleteFunc(client.channels, func(other *Channel) bool { return other == ch })
	if !client.closed {
		client.stalled.resume(tx, func() bool { return !client.behind() }) // the outbox may have room now
	}
	return true
}

// resume serves the consumers that the channel's own limit has stopped.
func (ch *Channel) resume(tx *store.Tx) {
	ch.stalled.resume(tx, func() bool { return ch.freeSlots() > 0 })
}

// Holding counts the deliveries that the channel has yet to settle.
func (ch *Channel) Holding() (count int) {
	ch.client.broker.store.Update(func(*store.Tx) { count = ch.holding() })
	return count
}
