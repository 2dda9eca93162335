package broker

import (
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Browse shows a queue's messages in their order of arrival, from the one after
// an id or else from the first. It goes through one step of them, at most limit,
// and gives the id to go on from, which is empty at the end.
func (c *Client) Browse(queueName, after string, limit int) (found []queue.Browsed, next string, err error) {
	err = c.inspect(queueName, func(tx *store.Tx, q *Queue) (err error) {
		found, next, err = q.Browse(tx, after, limit)
		return err
	})
	return found, next, err
}

// Peek shows the message with an id that Browse gave.
func (c *Client) Peek(queueName, id string) (shown queue.Browsed, err error) {
	err = c.inspect(queueName, func(tx *store.Tx, q *Queue) (err error) {
		shown, err = q.Peek(tx, id)
		return err
	})
	return shown, err
}

// DeleteMessage discards one message that nobody holds, and returns once that is on disk. It makes no dead letter.
func (c *Client) DeleteMessage(queueName, id string) error {
	return c.broker.await(func(tx *store.Tx) (bool, error) {
		q, err := c.readableQueue(queueName)
		if err != nil {
			return false, err
		}
		return true, q.Take(tx, id, nil)
	})
}

// IsStream reports whether a queue of that name is a stream.
func (c *Client) IsStream(queueName string) (stream bool) {
	c.broker.store.Update(func(*store.Tx) {
		queue := c.vhost.queues[queueName]
		stream = queue != nil && queue.Spec.Is(routing.Stream)
	})
	return stream
}

func (c *Client) inspect(queueName string, look func(*store.Tx, *Queue) error) (err error) {
	c.broker.store.Update(func(tx *store.Tx) {
		var q *Queue
		if q, err = c.readableQueue(queueName); err == nil {
			err = look(tx, q)
		}
	})
	return err
}
