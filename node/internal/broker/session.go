package broker

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/node/internal/dedupe"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Channel is an ordered conversation within a client, such as an AMQP channel.
// It numbers its deliveries from 1, and its publishes from 1 once confirms are on.
type Channel struct {
	// ID is the front end's name for the session. The broker never reads it.
	ID int

	client *Client

	consumers        map[string]*consumer
	unacked          unackedList
	lastTag          uint64
	consumerPrefetch int // for consumers yet to start
	sharedPrefetch   int
	stalled          stalled // by that, or by ZZqueue.MaxUnacked
	closed           bool
	counted          bool // it counts against that limit

	examined     int  // bindings, in this turn at the lock
	impatient    bool // it is in TryPublish or TryOffer; only their caller looks
	confirming   bool
	published    uint64
	syncsAwaited int
	transaction  *transaction // nil unless the session is transactional
	replyQueue   *Queue       // of its direct reply-to consumer
	refusals     dedupe.Refusals
}

// holding counts the session's deliveries that are unsettled, or settled in an open transaction.
func (s *Channel) holding() int {
	if s.transaction != nil {
		return s.unacked.live + len(s.transaction.held)
	}
	return s.unacked.live
}

// freeSlots is how many more deliveries the session's consumers may hold between them.
func (s *Channel) freeSlots() int {
	return min(cmp.Or(s.sharedPrefetch, queue.MaxUnacked), queue.MaxUnacked) - s.holding()
}

// NewChannel starts a session.
func (c *Client) NewChannel(id int) (session *Channel) {
	c.broker.store.Update(func(*store.Tx) { session = c.newChannelLocked(id) })
	return session
}

func (c *Client) newChannelLocked(id int) *Channel {
	session := &Channel{ID: id, client: c, consumers: map[string]*consumer{}, closed: c.closed}
	c.channels = append(c.channels, session)
	return session
}

// SetPrefetch limits unacknowledged deliveries: for the whole session if shared
// is set, and otherwise for each consumer that starts later. Zero means no limit.
func (s *Channel) SetPrefetch(count int, shared bool) {
	s.client.broker.store.Update(func(*store.Tx) {
		if shared {
			s.sharedPrefetch = count
			s.touchQueues()
		} else {
			s.consumerPrefetch = count
		}
	})
}

// Retune gives the session's running consumers the prefetch that a new one would get.
func (s *Channel) Retune() {
	s.client.broker.store.Update(func(*store.Tx) {
		for _, each := range s.consumers {
			each.Prefetch = s.consumerPrefetch
		}
		s.touchQueues()
	})
}

// Get takes one message from a queue. If there is one, it is posted as a Fetched event.
func (s *Channel) Get(queueName string, autoAck bool) (found bool, err error) {
	if directory := s.client.broker.directory; queueName == directoryQueue && directory != nil {
		s.answerGet(queueName, "application/json", directory(), autoAck)
		return true, nil
	}
	if producer, ok := strings.CutPrefix(queueName, dedupe.SequenceQueuePrefix); ok {
		s.client.broker.store.Update(func(*store.Tx) { err = s.client.may(Read, "queue", queueName) })
		if err != nil {
			return false, err
		}
		return s.getSequence(producer, autoAck)
	}
	// The first pass may have to wait for the disk, so that it sees what this client has just published.
	for patient, waited := true, true; waited && err == nil; patient = false {
		err = s.client.broker.awaitUnlessStalled(new(true), func(tx *store.Tx) (bool, error) {
			waited = false
			q, err := s.client.readableQueue(queueName)
			switch {
			case err != nil:
				return false, err
			case s.closed:
				return false, errClosed
			case q.Spec.Is(routing.Stream):
				return false, errs.Newf(errs.Unsupported, "basic.get not supported by stream queues queue '%s' in vhost '%s'", queueName, s.client.vhost.name)
			case s.holding() >= queue.MaxUnacked:
				return false, errs.Newf(errs.PreconditionFailed, "this channel holds %d unacknowledged messages; acknowledge some first", queue.MaxUnacked)
			}
			var d queue.Delivery
			if d, found, waited = q.Get(tx, autoAck, patient); found {
				s.deliver(&d, Event{Kind: Fetched, Remaining: q.Admitted()}, autoAck)
			}
			return waited, nil
		})
	}
	return found, err
}

// Settlement gives a verdict on delivery Tag or, with Multiple, on every one
// up to it. Multiple with tag 0 means all.
type Settlement struct {
	Tag      uint64
	Multiple bool
	Verdict  queue.Verdict
}

// Settle applies settlements in order, and stops at the first unknown tag.
func (s *Channel) Settle(settlements ...Settlement) (err error) {
	s.client.broker.store.Update(func(tx *store.Tx) {
		for _, settlement := range settlements {
			if err = s.settle(tx, settlement); err != nil {
				break
			}
		}
		s.stalled.resume(tx, func() bool { return s.freeSlots() > 0 })
	})
	return err
}

func (s *Channel) settle(tx *store.Tx, settlement Settlement) error {
	known := s.unacked.take(settlement.Tag, settlement.Multiple, func(held unacked) {
		if t := s.transaction; t != nil {
			t.held, t.verdicts = append(t.held, held), append(t.verdicts, settlement.Verdict)
		} else {
			held.Settle(tx, settlement.Verdict)
		}
	})
	if !known {
		return errs.Newf(errs.PreconditionFailed, "unknown delivery tag %d", settlement.Tag)
	}
	return nil
}

// Recover requeues every delivery that is unsettled. No transaction holds that back.
func (s *Channel) Recover() {
	s.client.broker.store.Update(func(tx *store.Tx) {
		s.requeueAll(tx)
		s.touchQueues()
	})
}

func (s *Channel) requeueAll(tx *store.Tx) {
	s.unacked.take(0, true, func(held unacked) { held.Settle(tx, queue.Requeue) })
}

// Close cancels the session's consumers, requeues what they hold, and withdraws its waiting events.
func (s *Channel) Close() { s.client.broker.store.Update(s.close) }

func (s *Channel) close(tx *store.Tx) {
	s.closed = true
	client := s.client
	if s.counted {
		s.counted = false
		client.vhost.quota.Count(quota.Channels, -1)
	}
	client.channels = slices.DeleteFunc(client.channels, func(other *Channel) bool { return other == s })
	client.outbox = slices.DeleteFunc(client.outbox, func(event Event) bool {
		if event.Channel != s {
			return false
		}
		bytes := len(event.Message.Body) + len(event.Message.Properties)
		client.outboxBytes -= bytes
		client.vhost.quota.AddMemory(-bytes)
		event.autoAck.Settle(tx, queue.Requeue)
		return true
	})
	s.rollback()
	s.requeueAll(tx)
	for _, each := range s.consumers {
		s.cancel(tx, each)
	}
	for _, other := range client.channels {
		other.touchQueues()
	}
}

func (s *Channel) touchQueues() {
	for _, each := range s.consumers {
		each.queue.Touch()
	}
}
