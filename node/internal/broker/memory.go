package broker

import (
	"context"

	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/store"
)

// Queued messages are on disk. Memory goes to those on their way in or out: large
// ones being read, open transactions, and deliveries that a client has yet to read.

// UnreservedBytes is how much of a message a front end may read without Reserve.
const UnreservedBytes = 128 << 10

// Reserve sets memory aside for input, until Release or Close. It waits for room, unless
// the client has some already: two such could wait for each other, so that one is refused.
func (c *Client) Reserve(ctx context.Context, bytes int) (err error) {
	for waited := false; ; waited = true {
		var wait bool
		c.broker.store.Update(func(*store.Tx) {
			holding := c.reservedBytes > 0
			if err = c.reserve(bytes); err != nil && !holding && !c.closed {
				if wait = true; !waited {
					c.post(Event{Kind: Blocked, Reason: err.Error()})
				}
			} else if waited {
				c.post(Event{Kind: Unblocked})
			}
		})
		if !wait {
			return err
		}
		if err := c.broker.Vhosts.Quota.Sleep(ctx, quota.MemoryPoll, nil); err != nil {
			return err
		}
	}
}

func (c *Client) reserve(bytes int) error {
	if c.closed {
		return errClosed
	}
	err := c.vhost.Quota.Reserve(bytes)
	if err == nil {
		c.reservedBytes += bytes
	}
	return err
}

// Release gives back what Reserve set aside.
func (c *Client) Release(bytes int) {
	if bytes > 0 {
		c.broker.store.Update(func(*store.Tx) { c.release(bytes) })
	}
}

func (c *Client) release(bytes int) {
	bytes = min(bytes, c.reservedBytes)
	c.reservedBytes -= bytes
	c.vhost.Quota.AddMemory(-bytes)
}

// Intake is the reservation of a front end that reads one message at a time.
type Intake struct{ bytes int }

// Expect makes the reservation fit the message that is being read, once those before it have gone to the core.
func (in *Intake) Expect(ctx context.Context, c *Client, bytes int) (err error) {
	if bytes <= UnreservedBytes {
		bytes = 0
	}
	if bytes == in.bytes {
		return nil
	}
	c.Release(in.bytes)
	if in.bytes = 0; bytes > 0 {
		if err = c.Reserve(ctx, bytes); err == nil {
			in.bytes = bytes
		}
	}
	return err
}

// Holding reports whether a large message is part-way in.
func (in *Intake) Holding() bool { return in.bytes > 0 }
