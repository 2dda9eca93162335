package stomp

import (
	"cmp"

	"github.com/ferrymq/ferry/node/internal/routing"
)

// unsubscribe with durable:true also removes what is behind a topic subscription, even one that this connection has not opened.
func (c *connection) unsubscribe(f *frame) error {
	id, named, err := subscriptionID(f)
	queue, shapeErr := queueOptionsOf(f)
	if err := cmp.Or(c.flush(), err, shapeErr); err != nil {
		return err
	}
	removes, gone := or(queue.durable, false), c.subscriptions.byID[id]
	if gone != nil {
		delete(c.subscriptions.byID, id)
		gone.session.Cancel(consumerTag)
		gone.ended = true
		if err := c.release(gone); err != nil {
			return err
		}
	} else if to, err := destinationOf(f); removes && named && err == nil && to.exchange != "" {
		gone = &subscription{owns: true, queue: cmp.Or(f.get("x-queue-name"), durableName(to, id))}
		if name := f.get(sharedHeader); name != "" {
			gone.shared = (&routing.SubscriptionSpec{Name: name, Exchange: to.exchange, Topic: to.key}).ID()
		}
	} else {
		return refuse("No subscription found", "this connection has no subscription %.300q", id)
	}
	switch {
	case removes && gone.shared != "":
		if err = c.client.Unsubscribe(gone.shared); isMissing(err) {
			return nil
		}
	case removes && gone.owns:
		_, err = c.client.DeleteQueue(gone.queue, false, false)
	}
	return err
}

// release lets go of an ended subscription. Until then its messages can still be acknowledged, as in RabbitMQ.
func (c *connection) release(s *subscription) error {
	if !s.ended || s.session.Holding() > 0 {
		return nil
	}
	if err := c.conn.Take(c.receiptSlots); err != nil {
		return err
	}
	delete(c.subscriptions.byNumber, s.session.ID)
	c.client.Post(&note{released: s, slots: c.receiptSlots})
	return nil
}
