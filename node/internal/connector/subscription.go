package connector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/store"
)

const (
	consumerTag = "ferry"
	// laneTimeout is how long one delivery waits for the lane, before it goes to the overflow.
	laneTimeout = 50 * time.Millisecond
	// maxAckDelay is how long acknowledgements are held back, before the subscription is cancelled.
	maxAckDelay = time.Second
)

var errNoRoom = errors.New("this site has no room")

// subscription is one consumer on the outside broker, with a channel of its own.
//
// It stores every delivery at once. To stop the flow it first holds back its acknowledgements, which
// is enough for a short wait, and then cancels and acknowledges them all. In that order no delivery
// crosses the cancel on the wire, and none stays unacknowledged until the broker's consumer timeout.
type subscription struct {
	*inbound
	channel    *amqp.Channel
	closes     chan *amqp.Error
	deliveries <-chan amqp.Delivery
	prefetch   int
	anchor     bool

	receipts chan receipt
	stored   receipt // the last delivery that is finished with
	released uint64  // the tag of the last one handed over to be acknowledged

	overflowing <-chan struct{} // closed when the overflow is empty again
	resizing    bool            // it is to make way for one with another prefetch
	seeking     bool            // it is at the wrong place in a stream, so its deliveries are ignored
	giveUp      <-chan time.Time
	cancelled   chan error // set once the cancel has been sent
}

// receipt says that the deliveries up to a tag may be acknowledged once they are on disk.
type receipt struct {
	tag      uint64
	position position
}

func newSubscription(in *inbound, prefetch int, arguments amqp.Table) (s *subscription, err error) {
	s = &subscription{inbound: in, prefetch: prefetch, receipts: make(chan receipt, windowMessages)}
	if s.channel, err = in.remote.connection.Channel(); err != nil {
		return nil, err
	}
	s.closes = s.channel.NotifyClose(make(chan *amqp.Error, 1))
	if err = s.channel.Qos(prefetch, 0, false); err == nil {
		s.deliveries, err = s.channel.Consume(in.end.Queue, consumerTag, false, false, false, false, arguments)
	}
	return s, err
}

// serve returns nil once it has cancelled the subscription. However it ends, it acknowledges all that it has stored.
func (s *subscription) serve() error {
	var finishing sync.WaitGroup
	finishing.Go(s.acknowledge)
	// One that was made ahead of time must not overtake what the last one left in the overflow.
	s.overflowing = s.overflow.pending(s.end.Lane)
	err := s.follow()
	// The answers awaited below may lie behind deliveries, which go back to their queue.
	s.remote.socket.setAwaitingMessage(true)
	finishing.Go(func() {
		for range s.deliveries {
			continue
		}
	})
	if s.cancelled == nil {
		// Otherwise the last acknowledgements would fetch messages that must all go back.
		s.cancel()
	}
	s.release()
	close(s.receipts)
	finishing.Wait()
	if cancelErr := <-s.cancelled; err == nil {
		err = cancelErr
	}
	if closeErr := s.channel.Close(); err == nil {
		err = closeErr
	}
	return err
}

func (s *subscription) follow() error {
	for s.remote.ctx.Err() == nil {
		s.steer()
		s.remote.socket.setAwaitingMessage(true)
		select {
		case delivery, open := <-s.deliveries:
			if !open {
				return s.whyEnded()
			}
			s.remote.socket.setAwaitingMessage(false)
			s.remote.socket.took(len(delivery.Body))
			if err := s.accept(&delivery); err != nil {
				return err
			}
		case <-s.overflowing:
			s.overflowing = nil
		case <-s.giveUp:
			s.cancel()
		case <-s.recovery():
			s.health.working()
		case <-s.remote.ctx.Done():
		}
	}
	return s.remote.ctx.Err()
}

func (s *subscription) whyEnded() error {
	if s.channel.IsClosed() {
		if cause := <-s.closes; cause != nil {
			return cause
		}
		return amqp.ErrClosed
	}
	if s.cancelled == nil {
		return errors.New("it cancelled the subscription, as when the queue is deleted")
	}
	return nil
}

// steer does the flow control: it acknowledges, delays the acknowledgements, or cancels the subscription.
func (s *subscription) steer() {
	switch spent := s.stored.tag-s.released >= uint64(s.prefetch); {
	case s.cancelled != nil:
	case s.seeking || s.resizing && spent:
		s.cancel()
	case s.overflowing == nil && !s.resizing:
		s.giveUp = nil
		s.release()
	case s.giveUp == nil:
		s.giveUp = time.After(maxAckDelay)
	}
}

// cancel does not wait, since the answer comes behind the last deliveries.
func (s *subscription) cancel() {
	s.giveUp, s.cancelled = nil, make(chan error, 1)
	successor := s.newAnchor
	if s.anchor && s.overflowing == nil && s.neededBytes == 0 {
		prefetch := s.window.size(s.overflow.roomBytes())
		successor = func() (*subscription, error) { return newSubscription(s.inbound, prefetch, nil) }
	}
	go func() {
		var err error
		if s.classic && s.remote.ctx.Err() == nil && !s.channel.IsClosed() {
			var next *subscription
			if next, err = successor(); err == nil {
				s.next = next // read only after the send below
			}
		}
		s.cancelled <- cmp.Or(s.channel.Cancel(consumerTag, false), err)
	}()
}

func (s *subscription) release() {
	if s.stored.tag > s.released {
		s.receipts <- s.stored
		s.released = s.stored.tag
	}
}

func (s *subscription) accept(delivery *amqp.Delivery) error {
	if s.seeking {
		return nil
	}
	// One acknowledgement covers all earlier tags, so none may have been passed over.
	if delivery.DeliveryTag != s.stored.tag+1 {
		return fmt.Errorf("it sent delivery %d after delivery %d", delivery.DeliveryTag, s.stored.tag)
	}
	a, err := s.fromOutside(delivery)
	if err != nil {
		return err
	}
	verdict, streamed := take, s.cursor != nil && a.hasLandmark
	if streamed {
		verdict = s.cursor.judge(a.landmark)
	}
	if s.seeking = verdict == seek; s.seeking {
		return nil
	}
	if verdict == take && !a.echo {
		if err := s.keep(a); err != nil {
			return err
		}
	}
	if s.stored.tag++; streamed {
		s.cursor.stored(a.landmark)
		s.stored.position = s.cursor.position
	}
	s.window.stored(sizeOf(&a.message))
	if !s.resizing && s.stored.tag%uint64(max(s.prefetch/8, 1)) == 0 {
		s.resizing = s.window.needsResize(s.prefetch, s.overflow.roomBytes())
	}
	return nil
}

// keep puts a message on the lane if that can be done now, and otherwise in the overflow.
func (s *subscription) keep(a arrival) error {
	if s.overflowing == nil {
		brief, cancel := context.WithTimeout(s.remote.ctx, laneTimeout)
		err := s.intake.publish(brief, a.message)
		cancel()
		// Once the shovel is gone, a client's binding to the staging exchange could make a publish seem to succeed.
		if change, replaced := errors.AsType[*replacement](context.Cause(s.ctx)); replaced {
			return change
		}
		if err == nil {
			s.neededBytes = 0
			return nil
		}
	}
	if s.overflowing = s.overflow.add(s.remote.ctx, s.end.Lane, a.message); s.overflowing == nil {
		s.neededBytes = roomNeeded(&a.message)
		return fmt.Errorf("%w for the next message of queue %q, which has %d bytes", errNoRoom, s.end.Queue, sizeOf(&a.message))
	}
	s.neededBytes = 0
	return nil
}

// acknowledge tells the outside broker of stored deliveries once they are on disk. It waits for
// the disk itself, because a message's own headers can ask for an earlier confirm.
func (s *subscription) acknowledge() {
	for last := range s.receipts {
		for range len(s.receipts) {
			last = <-s.receipts
		}
		// The position follows its messages in the log, so a crash can repeat some but skip none.
		err := s.sync(func(tx *store.Tx) {
			if last.position.known {
				tx.Put(positionKey(s.end), last.position.encode())
			}
		})
		// A failed write ends the connection by itself, and the messages come again.
		if err != nil {
			s.remote.fail(err)
		} else if s.channel.Ack(last.tag, true) == nil {
			s.health.working()
		}
	}
}
