package connector

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A broker deletes a queue that is auto-delete or has an expiry, with its messages, once nobody is subscribed.
// AMQP cannot ask whether a queue is of that kind. So between two subscriptions to a classic queue there is an anchor:
// a subscription with a prefetch of one, whose delivery is left untouched until there is room for it.
// Other queues get none, since they count each message that comes back against a delivery limit.
const (
	// classicQueue is how the refusal of a stream offset ends, for a queue that may be anchored.
	classicQueue = "of queue type rabbit_classic_queue"
	// anchorLife is within the shortest consumer timeout that RabbitMQ supports, which is a minute.
	anchorLife = 45 * time.Second
)

// newAnchor subscribes at a low priority, so that it takes no message which another subscription has room for.
func (in *inbound) newAnchor() (*subscription, error) {
	s, err := newSubscription(in, 1, amqp.Table{"x-priority": int32(-1)})
	if err == nil {
		s.anchor, s.resizing = true, true
	}
	return s, err
}

// renewAnchor puts a new anchor in place of the next subscription. It takes two steps, because the first new one
// comes while the head of the queue is still held, and so gets a later message.
func (in *inbound) renewAnchor() error {
	in.remote.setUp.Reset(connectTimeout)
	defer in.remote.setUp.Stop()
	for range 2 {
		anchor, err := in.newAnchor()
		if err != nil {
			return err
		}
		earlier := in.next
		if in.next = anchor; earlier == nil {
			return nil
		}
		if err := earlier.channel.Close(); err != nil {
			return err
		}
	}
	return nil
}
