package broker

import (
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// Inspector looks into one queue for a client, and takes single messages out of turn. It needs the client's right to read the queue.
type Inspector struct {
	client    *Client
	queueName string
}

// Inspect gives the inspector of a queue, which need not exist yet.
func (c *Client) Inspect(queueName string) Inspector { return Inspector{c, queueName} }

// Browse shows the queue's messages in their order of arrival, from the one after
// an id or else from the first. It goes through one step of them, at most limit,
// and gives the id to go on from, which is empty at the end.
func (in Inspector) Browse(after string, limit int) (found []queue.Browsed, next string, err error) {
	err = in.inspect(func(tx *store.Tx, q *vhosts.Queue) (err error) {
		found, next, err = q.Browser.Browse(tx, after, limit)
		return err
	})
	return found, next, err
}

// Peek shows the message with an id that Browse gave.
func (in Inspector) Peek(id string) (shown queue.Browsed, err error) {
	err = in.inspect(func(tx *store.Tx, q *vhosts.Queue) (err error) {
		shown, err = q.Browser.Peek(tx, id)
		return err
	})
	return shown, err
}

// Delete discards one message that nobody holds, and returns once that is on disk. It makes no dead letter.
func (in Inspector) Delete(id string) error {
	return in.client.broker.await(func(tx *store.Tx) (bool, error) {
		q, err := in.client.readableQueue(in.queueName)
		if err != nil {
			return false, err
		}
		return true, q.Browser.Take(tx, id, nil)
	})
}

// IsStream reports whether the queue is a stream.
func (in Inspector) IsStream() (stream bool) {
	in.client.broker.store.Update(func(*store.Tx) {
		queue := in.client.vhost.Queues[in.queueName]
		stream = queue != nil && queue.Spec.Is(routing.Stream)
	})
	return stream
}

func (in Inspector) inspect(look func(*store.Tx, *vhosts.Queue) error) (err error) {
	in.client.broker.store.Update(func(tx *store.Tx) {
		var q *vhosts.Queue
		if q, err = in.client.readableQueue(in.queueName); err == nil {
			err = look(tx, q)
		}
	})
	return err
}
