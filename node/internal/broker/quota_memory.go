package broker

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/store"
)

// Queued messages are on disk. Memory goes to those on their way in or out: large
// ones being read, open transactions, and deliveries that a client has yet to read.

// UnreservedBytes is how much of a message a front end may read without Reserve.
const UnreservedBytes = 128 << 10

// memoryPoll is how often those who wait for memory look again. It is freed outside the lock, where nothing could wake them.
const memoryPoll = 20 * time.Millisecond

func (q *account) memory() int64 { return q.counts[quota.Memory] + q.writing.Load() }

func (v *vhost) addMemory(bytes int) {
	v.quota.counts[quota.Memory] += int64(bytes)
	v.broker.quota.counts[quota.Memory] += int64(bytes)
}

// setWriting says how much of what the client has taken is yet to be written.
func (c *Client) setWriting(bytes int) {
	if change := int64(bytes) - c.writing.Swap(int64(bytes)); change != 0 {
		c.vhost.quota.writing.Add(change)
		c.broker.quota.writing.Add(change)
	}
}

// Written says that the events from Take are no longer held. Ready says the same.
func (c *Client) Written() { c.setWriting(0) }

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
		if err := c.broker.sleep(ctx, memoryPoll, nil); err != nil {
			return err
		}
	}
}

func (c *Client) reserve(bytes int) error {
	v := c.vhost
	if c.closed {
		return errClosed
	}
	if v.broker.quota.memory()+int64(bytes) > v.calmBytes {
		// One message that is larger than the limit may go alone.
		if over, limit := v.exceeded(quota.Memory, int64(bytes)); over != nil && over.memory() > 0 {
			v.noteHit(over, quota.Memory)
			return errs.Newf(errs.OverLimit, "%s has reached its limit of %.0f bytes of memory", v.describe(over), limit)
		}
	}
	c.reservedBytes += bytes
	v.addMemory(bytes)
	return nil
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
	c.vhost.addMemory(-bytes)
}

// outOfMemory reports whether deliveries must pause because the vhost or the node has used up its limit.
// What blocked publishers hold leaves deliveries an eighth of it, since only those may be able to unblock them.
func (v *vhost) outOfMemory() bool {
	if v.broker.quota.memory() < v.calmBytes {
		return false
	}
	over, limit := v.exceeded(quota.Memory, 1)
	if over == nil {
		return false
	}
	v.noteHit(over, quota.Memory)
	return over.blockedBytes == 0 || float64(over.memory()-over.blockedBytes) >= limit/8
}

func (v *vhost) addBlockedMemory(bytes int) {
	v.quota.blockedBytes += int64(bytes)
	v.broker.quota.blockedBytes += int64(bytes)
}

// behind reports whether a client must read before it is given more. Past half of the vhost's memory, that is after every message.
func (c *Client) behind() bool {
	v := c.vhost
	return c.full(1) || c.outboxBytes > 0 && v.broker.quota.memory() >= v.calmBytes && float64(v.quota.memory()) >= v.limit(quota.Memory)/2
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
