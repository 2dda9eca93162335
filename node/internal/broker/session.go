package broker

import (
	"slices"

	"github.com/ferrymq/ferry/store"
)

// maxUnacked bounds the deliveries that one session may hold, whatever its prefetch.
const maxUnacked = 1 << 20

// Session is an ordered conversation within a client, such as an AMQP channel.
// It numbers its deliveries from 1, and its publishes from 1 once confirms are on.
type Session struct {
	// ID is the front end's name for the session. The broker never reads it.
	ID int

	client *Client

	consumers        map[string]*consumer
	unacked          ledger
	lastTag          uint64
	consumerPrefetch int // for consumers yet to start
	sharedPrefetch   int
	closed           bool

	confirming   bool
	published    uint64
	syncsAwaited int
}

type consumer struct {
	spec     ConsumerSpec
	session  *Session
	queue    *Queue
	prefetch int
	holding  int
}

// freeSlots is how many more deliveries the consumer's prefetch allows, or none while its client is behind with reading.
func (c *consumer) freeSlots() int {
	if c.session.client.full(1) {
		return 0
	}
	if c.spec.AutoAck {
		return maxUnacked
	}
	free := maxUnacked - c.session.unacked.live
	if c.prefetch > 0 {
		free = min(free, c.prefetch-c.holding)
	}
	if shared := c.session.sharedPrefetch; shared > 0 {
		free = min(free, shared-c.session.unacked.live)
	}
	return max(free, 0)
}

// NewSession starts a session.
func (c *Client) NewSession(id int) *Session {
	session := &Session{ID: id, client: c, consumers: map[string]*consumer{}}
	c.broker.store.Update(func(*store.Tx) {
		session.closed = c.closed
		c.sessions = append(c.sessions, session)
	})
	return session
}

// SetPrefetch limits unacknowledged deliveries: for the whole session if shared
// is set, and otherwise for each consumer that starts later. Zero means no limit.
func (s *Session) SetPrefetch(count int, shared bool) {
	s.client.broker.update(func(*store.Tx) {
		if shared {
			s.sharedPrefetch = count
			s.touchQueues()
		} else {
			s.consumerPrefetch = count
		}
	})
}

// Consume starts a consumer. Its messages come as Delivered events.
func (s *Session) Consume(spec ConsumerSpec) (err error) {
	s.client.broker.update(func(tx *store.Tx) {
		var queue *Queue
		queue, err = s.client.findQueue(spec.Queue)
		switch {
		case err != nil:
		case s.closed:
			err = errClosed
		case s.consumers[spec.Tag] != nil:
			err = errorf(NotAllowed, "attempt to reuse consumer tag '%s'", spec.Tag)
		case len(queue.consumers) > 0 && (spec.Exclusive || queue.consumers[0].spec.Exclusive):
			err = errorf(AccessRefused, "queue '%s' in vhost '%s' in exclusive use", spec.Queue, s.client.vhost.name)
		default:
			if spec.Note != nil {
				s.client.post(Event{Kind: Noted, Note: spec.Note})
			}
			added := &consumer{spec: spec, session: s, queue: queue, prefetch: s.consumerPrefetch}
			s.consumers[spec.Tag] = added
			queue.consumers = append(queue.consumers, added)
			queue.startServing(tx)
			queue.touch()
		}
	})
	return err
}

// Cancel stops a consumer. No event for it is posted afterwards, and what it
// holds stays unacknowledged. An unknown tag is no error.
func (s *Session) Cancel(tag string) {
	s.client.broker.update(func(tx *store.Tx) {
		if found := s.consumers[tag]; found != nil {
			s.cancel(tx, found)
		}
	})
}

func (s *Session) cancel(tx *store.Tx, gone *consumer) {
	delete(s.consumers, gone.spec.Tag)
	queue := gone.queue
	queue.consumers = slices.DeleteFunc(queue.consumers, func(c *consumer) bool { return c == gone })
	queue.touch()
	if len(queue.consumers) > 0 {
		return
	}
	queue.stopServing(tx)
	if queue.spec.AutoDelete && !s.client.broker.stopped {
		queue.vhost.deleteQueue(tx, queue)
	}
}

// Get takes one message from a queue. If there is one, it is posted as a Fetched event.
func (s *Session) Get(queueName string, autoAck bool) (found bool, err error) {
	// The first pass may have to wait for the disk, so that it sees what this client has just published.
	for patient, waited := true, true; waited && err == nil; patient = false {
		err = s.client.broker.await(func(tx *store.Tx) (bool, error) {
			waited = false
			queue, err := s.client.findQueue(queueName)
			switch {
			case err != nil:
				return false, err
			case s.closed:
				return false, errClosed
			case s.unacked.live >= maxUnacked:
				return false, errorf(PreconditionFailed, "this channel holds %d unacknowledged messages; acknowledge some first", maxUnacked)
			}
			queue.startServing(tx)
			if queue.serving == servingOn {
				found, waited = queue.fetch(tx, s, autoAck)
			}
			waited = waited || queue.serving != servingOn || !found && patient && queue.visibleKey < queue.lastKey
			return waited, nil
		})
	}
	return found, err
}

// Verdict is what a consumer says of a delivery.
type Verdict int

// The verdicts.
const (
	Ack     Verdict = iota
	Requeue         // back to its place in the queue
	Discard         // to the queue's dead-letter exchange, if it has one
)

// Settlement gives a verdict on delivery Tag or, with Multiple, on every one
// up to it. Multiple with tag 0 means all.
type Settlement struct {
	Tag      uint64
	Multiple bool
	Verdict  Verdict
}

// Settle applies settlements in order, and stops at the first unknown tag.
func (s *Session) Settle(settlements ...Settlement) (err error) {
	s.client.broker.update(func(tx *store.Tx) {
		for _, settlement := range settlements {
			if err = s.settle(tx, settlement); err != nil {
				break
			}
		}
		if s.sharedPrefetch > 0 || s.lastTag >= maxUnacked {
			s.touchQueues()
		}
	})
	return err
}

func (s *Session) settle(tx *store.Tx, settlement Settlement) error {
	known := s.unacked.take(settlement.Tag, settlement.Multiple, func(held unacked) {
		if held.consumer != nil {
			held.consumer.holding--
		}
		switch settlement.Verdict {
		case Ack:
			held.queue.settle(tx, held)
		case Requeue:
			held.queue.requeue(held)
		case Discard:
			held.queue.discard(held)
		}
	})
	if !known {
		return errorf(PreconditionFailed, "unknown delivery tag %d", settlement.Tag)
	}
	return nil
}

// Close cancels the session's consumers, requeues what they hold, and withdraws its waiting events.
func (s *Session) Close() { s.client.broker.update(s.close) }

func (s *Session) close(tx *store.Tx) {
	s.closed = true
	client := s.client
	client.sessions = slices.DeleteFunc(client.sessions, func(other *Session) bool { return other == s })
	client.outbox = slices.DeleteFunc(client.outbox, func(event Event) bool {
		if event.Session != s {
			return false
		}
		client.outboxBytes -= len(event.Message.Body) + len(event.Message.Properties)
		if event.autoAck.queue != nil {
			event.autoAck.queue.requeue(event.autoAck)
		}
		return true
	})
	_ = s.settle(tx, Settlement{Multiple: true, Verdict: Requeue}) // "all" names no tag, so it cannot fail
	for _, each := range s.consumers {
		s.cancel(tx, each)
	}
	for _, other := range client.sessions {
		other.touchQueues()
	}
}

func (s *Session) touchQueues() {
	for _, each := range s.consumers {
		each.queue.touch()
	}
}
