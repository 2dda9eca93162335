package amqpclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	maxPrefetch = 256
	consumerTag = "ferry-sub"
)

// Subscription says what to consume: a Queue, or else the Keys of an Exchange.
type Subscription struct {
	Queue, Exchange string
	Keys            []string
	Count           int           // stop after this many messages; 0 is no limit
	Timeout         time.Duration // stop when none has come for this long; 0 is never
}

// Subscribe starts a consumer, after binding a temporary queue if the subscription is to an exchange.
func (c *Client) Subscribe(s Subscription, prefetch int) (<-chan amqp.Delivery, error) {
	queue := s.Queue
	if queue == "" {
		temporary, err := c.Channel.QueueDeclare("", false, true, true, false, nil)
		if err != nil {
			return nil, err
		}
		queue = temporary.Name
		for _, key := range s.Keys {
			if err := c.Channel.QueueBind(queue, key, s.Exchange, false, nil); err != nil {
				return nil, err
			}
		}
	}
	if err := c.Channel.Qos(prefetch, 0, false); err != nil {
		return nil, err
	}
	return c.Channel.Consume(queue, consumerTag, false, false, false, false, nil)
}

// Consume subscribes and calls ready. It then passes each message to handle, and acknowledges it only
// if that succeeds. It ends with ctx, or at the subscription's Count or Timeout.
func (c *Client) Consume(ctx context.Context, s Subscription, ready func(), handle func(*amqp.Delivery) error) (handled int, err error) {
	prefetch := maxPrefetch
	if s.Count > 0 {
		prefetch = min(prefetch, s.Count)
	}
	deliveries, err := c.Subscribe(s, prefetch)
	if err != nil {
		return 0, c.explain(ctx, err)
	}
	ready()
	var unacknowledged uint64 // the tag of the last message handled, until it is acknowledged
	for err == nil && (s.Count == 0 || handled < s.Count) {
		var delivery *amqp.Delivery
		if delivery, err = c.next(ctx, deliveries, s.Timeout); delivery == nil {
			break
		}
		if err = handle(delivery); err != nil {
			break
		}
		handled, unacknowledged = handled+1, delivery.DeliveryTag
		// Each acknowledgement draws another message. The last ones wait until the
		// consumer is cancelled, so that nothing past Count is marked redelivered.
		if s.Count == 0 || handled+prefetch <= s.Count {
			err, unacknowledged = delivery.Ack(false), 0
		}
	}
	return handled, cmp.Or(err, c.finishConsuming(unacknowledged))
}

// next returns nil, and no error, at a signal or the timeout.
func (c *Client) next(ctx context.Context, deliveries <-chan amqp.Delivery, timeout time.Duration) (*amqp.Delivery, error) {
	var quiet <-chan time.Time
	if timeout > 0 {
		quiet = time.After(timeout)
	}
	select {
	case delivery, open := <-deliveries:
		if !open {
			return nil, c.explain(ctx, errors.New("the node ended the subscription; the queue may have been deleted"))
		}
		return &delivery, nil
	case <-quiet:
	case <-ctx.Done():
	}
	return nil, nil
}

func (c *Client) finishConsuming(unacknowledged uint64) error {
	defer time.AfterFunc(closeTimeout, c.Abort).Stop()
	err := c.Channel.Cancel(consumerTag, false)
	if err == nil && unacknowledged != 0 {
		err = c.Channel.Ack(unacknowledged, true)
	}
	// The answer to the close shows that the node has read every acknowledgement.
	if err = cmp.Or(err, c.Channel.Close()); err != nil {
		return fmt.Errorf("the last messages printed may come again: %w", err)
	}
	return nil
}
