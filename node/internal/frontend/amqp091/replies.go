package amqp091

import (
	"github.com/ferrymq/ferry/node/internal/frontend"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp091/wire"
)

// maxWaitingReplies is how far a client may run ahead of reading its replies
// before the server stops reading its requests.
const maxWaitingReplies = 256

// note is what the reader tells the writer, through the client's outbox.
type note struct {
	channel uint16
	method  wire.Method    // nil: nothing to send
	slots   frontend.Slots // nil: none to free
	// holdsCancels keeps basic.cancel back until the next note, which answers a queue.delete. Some
	// clients take whatever comes first on the channel for that answer.
	holdsCancels bool
}

// reply sends a method behind every event so far.
func (c *connection) reply(channel uint16, method wire.Method) error {
	if err := c.conn.Take(c.replySlots); err != nil {
		return err
	}
	c.client.Post(&note{channel: channel, method: method, slots: c.replySlots})
	return nil
}

// awaitWriter returns once the writer has taken every event so far, or the connection is ending.
func (c *connection) awaitWriter() {
	only := make(frontend.Slots, 1)
	only <- struct{}{}
	c.client.Post(&note{slots: only})
	_ = c.conn.Take(only) // the reader's next step sees the same error
}
