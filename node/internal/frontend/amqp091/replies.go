package amqp091

import "github.com/ferrymq/ferry/node/internal/frontend/amqp091/wire"

// maxWaitingReplies is how far a client may run ahead of reading its replies
// before the server stops reading its requests.
const maxWaitingReplies = 256

// slots bounds what waits for the writer: the reader takes a slot for a note,
// and the writer frees it on reaching that note.
type slots chan struct{}

// note is what the reader tells the writer, through the client's outbox.
type note struct {
	channel uint16
	method  wire.Method // nil: nothing to send
	slots   slots       // nil: none to free
	last    bool        // the writer stops here
}

func (c *connection) take(from slots) error {
	select {
	case from <- struct{}{}:
		return nil
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
}

// reply sends a method behind every event so far.
func (c *connection) reply(channel uint16, method wire.Method) error {
	if err := c.take(c.replySlots); err != nil {
		return err
	}
	c.client.Post(&note{channel: channel, method: method, slots: c.replySlots})
	return nil
}

// awaitWriter returns once the writer has taken every event so far, or the connection is ending.
func (c *connection) awaitWriter() {
	only := make(slots, 1)
	only <- struct{}{}
	c.client.Post(&note{slots: only})
	_ = c.take(only) // the reader's next step sees the same error
}
