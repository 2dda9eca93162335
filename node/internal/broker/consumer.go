package broker

import (
	"fmt"
	"time"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology/match"
)

// consumer joins a queue's consumer to the channel that its deliveries go to.
type consumer struct {
	queue.Consumer
	spec    ConsumerSpec
	channel *Channel
	queue   *vhosts.Queue
	credit  credit // if its spec is Credited

	awaitsOutbox, awaitsSlots, awaitsQuota bool // it is among its client's, its channel's or its vhost's stalled consumers
}

// FreeSlots is how many more deliveries the channel's prefetch allows, or none while its client is behind with reading.
// A consumer that a shared limit stops joins the line for it.
func (c *consumer) FreeSlots() int {
	if c.channel.closed || c.channel.TimedOut() || c.spec.Credited && c.credit.left == 0 {
		return 0
	}
	if client := c.channel.client; client.behind() {
		client.stalled.add(c, &c.awaitsOutbox)
		return 0
	}
	if c.channel.client.pacer.pauses(c) {
		return 0
	}
	if c.AutoAck {
		return queue.MaxUnacked
	}
	free := c.channel.freeSlots()
	if free <= 0 {
		c.channel.stalled.add(c, &c.awaitsSlots)
	}
	if c.spec.Credited {
		return min(free, int(min(c.credit.left, queue.MaxUnacked)))
	}
	return free
}

// Deliver posts a message to the client.
func (c *consumer) Deliver(tx *store.Tx, d queue.Delivery) {
	if c.spec.Credited {
		c.credit.count, c.credit.left = c.credit.count+1, c.credit.left-1
	}
	c.channel.deliver(tx, &d, Event{Kind: Delivered, ConsumerTag: c.spec.Tag}, c.AutoAck, c.timeout())
}

func (c *consumer) timeout() time.Duration {
	return c.channel.client.timeoutFor(c.queue, c.spec.Timeout)
}

func consumerOf(c *queue.Consumer) *consumer { return c.Receiver.(*consumer) }

// deliver numbers a delivery, and posts it in an event.
func (ch *Channel) deliver(tx *store.Tx, d *queue.Delivery, event Event, autoAck bool, timeout time.Duration) {
	if ch.client.rights().OnlyReplies {
		sealLocalReply(tx, ch.client.vhost, &d.Message)
	}
	ch.client.vhost.Quota.BookDelivery()
	ch.lastTag++
	event.Channel, event.Tag, event.Message, event.Headers = ch, ch.lastTag, d.Message, d.Headers
	event.Redelivered, event.Position, event.Born, event.awaitsCount = d.Message.Seen, d.Held.Position(), d.Born, d.AwaitsCount
	if event.Failures = d.Failures; autoAck {
		event.autoAck = d.Held
	} else {
		held := unacked{Held: d.Held, tag: ch.lastTag}
		if timeout > 0 {
			held.due = tx.Now() + timeout
			ch.acks.watch(tx, ch, held.due)
		}
		ch.unacked.add(held)
	}
	ch.client.post(event)
}

func (ch *Channel) addConsumer(tx *store.Tx, q *vhosts.Queue, spec ConsumerSpec, prefetch int) {
	added := &consumer{spec: spec, channel: ch, queue: q}
	added.Consumer = queue.Consumer{Receiver: added, AutoAck: spec.AutoAck, Prefetch: prefetch, Priority: spec.Priority, Selector: spec.Selector, Filter: spec.Filter, MaxBytes: spec.MaxBytes}
	added.Browses = spec.Browses && !q.Spec.Is(routing.Stream)
	ch.consumers[spec.Tag] = added
	ch.client.owner.CountConsumer(q, 1)
	q.AddConsumer(tx, &added.Consumer, routing.ValueOf(spec.Start))
}

// Consume starts a consumer. Its messages come as Delivered events.
func (ch *Channel) Consume(spec ConsumerSpec) (err error) {
	ch.client.warnOfNearMisses("queue", spec.Queue, spec.Arguments, routing.ConsumerArgumentNames)
	ch.client.broker.store.Update(func(tx *store.Tx) {
		if err = ch.client.vhost.Quota.Admit(quota.Consumers, 1); err != nil {
			return
		}
		var queue *vhosts.Queue
		if queue, err = ch.queueFor(tx, spec); err != nil {
			return
		}
		if spec.Note != nil {
			ch.client.post(Event{Kind: Noted, Note: spec.Note})
		}
		ch.addConsumer(tx, queue, spec, ch.consumerPrefetch)
	})
	return err
}

// queueFor finds the queue that a consumer asks for, if it may have it.
func (ch *Channel) queueFor(tx *store.Tx, spec ConsumerSpec) (*vhosts.Queue, error) {
	switch {
	case ch.closed:
		return nil, errClosed
	case ch.consumers[spec.Tag] != nil:
		return nil, errs.Newf(errs.NotAllowed, "attempt to reuse consumer tag '%s'", spec.Tag)
	case spec.Queue == directReplyTo:
		return ch.openReplyQueue(tx, spec)
	}
	queue, err := ch.client.readableQueue(spec.Queue)
	if err != nil {
		return nil, err
	}
	stream, where := queue.Spec.Is(routing.Stream), fmt.Sprintf("queue '%s' in vhost '%s'", spec.Queue, ch.client.vhost.Name)
	switch {
	case spec.Browses && !stream:
	case queue.ConsumerCount() > 0 && (spec.Exclusive || consumerOf(queue.OldestConsumer()).spec.Exclusive), spec.Exclusive && routing.ValueOf(queue.Spec.SingleActive):
		return nil, errs.Newf(errs.AccessRefused, "%s in exclusive use", where)
	case queue.IsSubscription() && (spec.Exclusive || spec.Selector != nil):
		return nil, errs.Newf(errs.PreconditionFailed, "%s is a shared subscription, whose members cannot be exclusive or have a selector", where)
	case stream && spec.AutoAck:
		return nil, errs.Newf(errs.Unsupported, "automatic acknowledgement not supported by stream queues %s", where)
	case stream && ch.consumerPrefetch == 0 && !spec.Credited:
		return nil, errs.Newf(errs.PreconditionFailed, "consumer prefetch count is not set for stream %s", where)
	case !stream && spec.Start != nil && !queue.Spec.Is(routing.Quorum) && queue.Spec.DeliveryLimit == nil:
		// These are RabbitMQ's words, from which a shovel learns that to give a message back costs nothing.
		return nil, errs.Newf(errs.PreconditionFailed, "invalid arg 'x-stream-offset' for %s of queue type rabbit_classic_queue", where)
	case !stream && spec.Start != nil:
		return nil, errs.Newf(errs.PreconditionFailed, "invalid arg 'x-stream-offset' for %s: it is not a stream", where)
	case !stream && spec.Filter.Values != nil:
		return nil, errs.Newf(errs.PreconditionFailed, "invalid arg 'x-stream-filter' for %s: it is not a stream", where)
	case spec.Selector != nil && queue.Spec.GroupBy != nil:
		return nil, errs.Newf(errs.PreconditionFailed, "invalid arg 'x-selector' for %s: a selector would break the order of its groups", where)
	}
	return queue, nil
}

// Cancel stops a consumer. No event for it is posted afterwards, and what it
// holds stays unacknowledged. An unknown tag is no error.
func (ch *Channel) Cancel(tag string) {
	ch.client.broker.store.Update(func(tx *store.Tx) {
		if found := ch.consumers[tag]; found != nil {
			ch.cancel(tx, found)
		}
	})
}

func (ch *Channel) cancel(tx *store.Tx, gone *consumer) {
	q := gone.queue
	gone.leaveChannel()
	q.RemoveConsumer(tx, &gone.Consumer)
	ch.stalled.noteCancel()
	ch.client.pacer.stalled.noteCancel()
	ch.client.stalled.noteCancel()
	if q.ConsumerCount() == 0 && q.Spec.AutoDelete && !gone.spec.Visiting && !gone.Browses && !ch.client.broker.stopped {
		ch.client.vhost.DeleteQueue(tx, q)
	}
}

func (c *consumer) announceCancel() {
	if !c.channel.closed {
		c.channel.client.post(Event{Kind: Cancelled, Channel: c.channel, ConsumerTag: c.spec.Tag})
	}
}

// ConsumerSpec describes a consumer.
type ConsumerSpec struct {
	Queue     string
	Tag       string // not empty, and unique within the channel
	AutoAck   bool
	Exclusive bool
	Visiting  bool // it will come again, so its leaving deletes no auto-delete queue
	Credited  bool // it gets only as many messages as it is granted; not with AutoAck
	Browses   bool // it is shown the ready messages, and takes none
	Priority  int64
	Selector  *match.Selector
	MaxBytes  int          // about the largest message that it takes; 0: any
	Start     *queue.Start // for a stream
	Filter    queue.StreamFilter
	Timeout   *time.Duration // in place of the queue's consumer timeout
	Arguments routing.Arguments
	Note      any // if not nil, posted as a Noted event ahead of the first delivery
}

func (c *consumer) leaveChannel() {
	delete(c.channel.consumers, c.spec.Tag)
	c.channel.client.owner.CountConsumer(c.queue, -1)
}

// Evict cancels the consumer, and tells its client.
func (c *consumer) Evict(tx *store.Tx) {
	c.channel.cancel(tx, c)
	c.announceCancel()
}

// QueueDeleted tells the consumer's client.
func (c *consumer) QueueDeleted() {
	c.leaveChannel()
	c.announceCancel()
}
