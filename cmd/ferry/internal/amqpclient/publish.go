package amqpclient

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"
)

// ConfirmWindow is how many messages may await their confirm.
const ConfirmWindow = 256

// Tally counts outcomes. A returned message is confirmed as well.
type Tally struct{ Sent, Confirmed, Refused, Returned int }

// Publish sends persistent messages until bodies closes or one is not accepted, and awaits every confirm.
func (c *Client) Publish(ctx context.Context, exchange, key string, message amqp.Publishing, bodies <-chan []byte) (tally Tally, err error) {
	if err := c.Channel.Confirm(false); err != nil {
		return tally, err
	}
	confirms := c.Channel.NotifyPublish(make(chan amqp.Confirmation, ConfirmWindow))
	returns := c.Channel.NotifyReturn(make(chan amqp.Return, ConfirmWindow))
	message.DeliveryMode = amqp.Persistent
	for {
		next, unconfirmed := bodies, tally.Sent-tally.Confirmed-tally.Refused
		if bodies == nil && unconfirmed == 0 {
			return tally, nil
		}
		if unconfirmed == ConfirmWindow {
			next = nil
		}
		select {
		case body, more := <-next:
			message.Body = body
			if !more {
				bodies = nil
			} else if err := c.Channel.Publish(exchange, key, true, false, message); err == nil {
				tally.Sent++
			} else {
				// Count the confirms that did arrive; their channel closes with the connection.
				c.Abort()
				for confirm := range confirms {
					tally.count(confirm, returns)
				}
				return tally, c.explain(ctx, err)
			}
		case confirm, open := <-confirms:
			if !open {
				return tally, c.explain(ctx, amqp.ErrClosed)
			}
			if tally.count(confirm, returns); tally.Refused+tally.Returned > 0 {
				bodies = nil
			}
		}
	}
}

// count relies on a message's return arriving before its confirm.
func (t *Tally) count(confirm amqp.Confirmation, returns <-chan amqp.Return) {
	if confirm.Ack {
		t.Confirmed++
	} else {
		t.Refused++
	}
	for len(returns) > 0 {
		<-returns
		t.Returned++
	}
}
