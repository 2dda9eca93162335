package broker

import (
	"fmt"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology/match"
)

type consumer struct {
	spec      ConsumerSpec
	channel   *Channel
	queue     *Queue
	prefetch  int
	holding   int
	cancelled bool
	ticket    uint64 // its place in line, for first come, first served

	awaitsOutbox, awaitsSlots, awaitsQuota bool // it is among its client's, its session's or its vhost's stalled consumers

	readKey      uint64 // in a stream
	scans        []scan // by band, for a selector
	requeuesSeen uint64
}

// freeSlots is how many more deliveries the consumer's prefetch allows, or none while its client is behind with reading.
// A consumer that a shared limit stops joins the line for it.
func (c *consumer) freeSlots() int {
	if client := c.channel.client; client.behind() {
		client.stalled.add(c, &c.awaitsOutbox)
		return 0
	}
	if c.queue.vhost.pauses(c) {
		return 0
	}
	if c.spec.AutoAck {
		return maxUnacked
	}
	free := c.channel.freeSlots()
	if free <= 0 {
		c.channel.stalled.add(c, &c.awaitsSlots)
	}
	if c.prefetch > 0 {
		free = min(free, c.prefetch-c.holding)
	}
	return max(free, 0)
}

// Consume starts a consumer. Its messages come as Delivered events.
func (s *Channel) Consume(spec ConsumerSpec) (err error) {
	s.client.broker.store.Update(func(tx *store.Tx) {
		if err = s.client.vhost.quota.Admit(quota.Consumers, 1); err != nil {
			return
		}
		var queue *Queue
		if queue, err = s.queueFor(tx, spec); err != nil {
			return
		}
		if spec.Note != nil {
			s.client.post(Event{Kind: Noted, Note: spec.Note})
		}
		added := &consumer{spec: spec, channel: s, queue: queue, prefetch: s.consumerPrefetch}
		added.rejoin()
		s.consumers[spec.Tag] = added
		queue.enlist(added)
		queue.tally(added, 1)
		if queue.subscription != nil {
			s.client.stopExpecting(queue)
		}
		if queue.spec.Is(routing.Stream) {
			added.readKey = queue.seek(tx, routing.ValueOf(spec.Start))
		} else {
			queue.startServing(tx)
		}
	})
	return err
}

// selective reports whether the consumer takes only some messages.
func (s *ConsumerSpec) selective() bool { return s.Selector != nil || s.MaxBytes > 0 }

func (q *Queue) tally(each *consumer, change int) {
	q.vhost.quota.Count(quota.Consumers, int64(change))
	if each.spec.selective() {
		q.selective += change
	}
	if each.spec.Priority != 0 {
		q.ranked += change
	}
	q.touch()
}

// queueFor finds the queue that a consumer asks for, if it may have it.
func (s *Channel) queueFor(tx *store.Tx, spec ConsumerSpec) (*Queue, error) {
	switch {
	case s.closed:
		return nil, errClosed
	case s.consumers[spec.Tag] != nil:
		return nil, errs.Newf(errs.NotAllowed, "attempt to reuse consumer tag '%s'", spec.Tag)
	case spec.Queue == directReplyTo:
		return s.openReplyQueue(tx, spec)
	}
	queue, err := s.client.readableQueue(spec.Queue)
	if err != nil {
		return nil, err
	}
	stream, where := queue.spec.Is(routing.Stream), fmt.Sprintf("queue '%s' in vhost '%s'", spec.Queue, s.client.vhost.name)
	switch {
	case len(queue.consumers) > 0 && (spec.Exclusive || queue.consumers[0].spec.Exclusive), spec.Exclusive && routing.ValueOf(queue.spec.SingleActive):
		return nil, errs.Newf(errs.AccessRefused, "%s in exclusive use", where)
	case queue.subscription != nil && (spec.Exclusive || spec.Selector != nil):
		return nil, errs.Newf(errs.PreconditionFailed, "%s is a shared subscription, whose members cannot be exclusive or have a selector", where)
	case stream && spec.AutoAck:
		return nil, errs.Newf(errs.Unsupported, "automatic acknowledgement not supported by stream queues %s", where)
	case stream && s.consumerPrefetch == 0:
		return nil, errs.Newf(errs.PreconditionFailed, "consumer prefetch count is not set for stream %s", where)
	case !stream && spec.Start != nil && !queue.spec.Is(routing.Quorum) && queue.spec.DeliveryLimit == nil:
		// These are RabbitMQ's words, from which a shovel learns that to give a message back costs nothing.
		return nil, errs.Newf(errs.PreconditionFailed, "invalid arg 'x-stream-offset' for %s of queue type rabbit_classic_queue", where)
	case !stream && spec.Start != nil:
		return nil, errs.Newf(errs.PreconditionFailed, "invalid arg 'x-stream-offset' for %s: it is not a stream", where)
	case spec.Selector != nil && queue.spec.GroupBy != nil:
		return nil, errs.Newf(errs.PreconditionFailed, "invalid arg 'x-selector' for %s: a selector would break the order of its groups", where)
	}
	return queue, nil
}

// Cancel stops a consumer. No event for it is posted afterwards, and what it
// holds stays unacknowledged. An unknown tag is no error.
func (s *Channel) Cancel(tag string) {
	s.client.broker.store.Update(func(tx *store.Tx) {
		if found := s.consumers[tag]; found != nil {
			s.cancel(tx, found)
		}
	})
}

func (s *Channel) cancel(tx *store.Tx, gone *consumer) {
	delete(s.consumers, gone.spec.Tag)
	queue := gone.queue
	queue.dismiss(gone)
	gone.cancelled, queue.usedAt = true, tx.Now()
	s.stalled.noteCancel()
	queue.vhost.stalled.noteCancel()
	s.client.stalled.noteCancel()
	queue.tally(gone, -1)
	if len(queue.consumers) > 0 {
		return
	}
	queue.stopServing(tx)
	queue.touch()
	if queue.spec.AutoDelete && !gone.spec.Visiting && !s.client.broker.stopped {
		queue.vhost.deleteQueue(tx, queue)
	}
}

func (c *consumer) announceCancel() {
	c.channel.client.post(Event{Kind: Cancelled, Channel: c.channel, ConsumerTag: c.spec.Tag})
}

// ConsumerSpec describes a consumer.
type ConsumerSpec struct {
	Queue     string
	Tag       string // not empty, and unique within the session
	AutoAck   bool
	Exclusive bool
	Visiting  bool // it will come again, so its leaving deletes no auto-delete queue
	Priority  int64
	Selector  *match.Selector
	MaxBytes  int          // about the largest message that it takes; 0: any
	Start     *queue.Start // for a stream
	Note      any          // if not nil, posted as a Noted event ahead of the first delivery
}
