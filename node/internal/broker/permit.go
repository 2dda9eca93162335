package broker

import (
	"cmp"

	"github.com/ferrymq/ferry/node/internal/acl"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// Authorize gives a client the permit that decide returns. That runs under the
// store's lock, so its answer cannot overwrite a later SetPermit.
func (c *Client) Authorize(decide func() acl.Permit) {
	c.broker.store.Update(func(tx *store.Tx) { c.SetPermit(tx, decide()) })
}

// SetPermit replaces a client's permit, and cancels its consumers of queues that
// it may no longer read, or that its user has bound to something that it may no longer read.
func (c *Client) SetPermit(tx *store.Tx, permit acl.Permit) {
	c.granted.Store(c.broker.Binders.Rights(c.vhost, permit))
	forbidden := c.unbindForbidden(tx)
	for _, channel := range c.channels {
		for _, each := range channel.consumers {
			if each.queue != channel.replyQueue && (forbidden[each.queue] || !c.rights().MayConsume(each.queue)) {
				each.Evict(tx)
			}
		}
	}
}

// unbindForbidden removes the bindings of the client's exclusive queues that it may no longer have, and returns those queues.
func (c *Client) unbindForbidden(tx *store.Tx) (queues map[*vhosts.Queue]bool) {
	queues = map[*vhosts.Queue]bool{}
	for queue := range c.owner.Exclusive {
		for each := range queue.Bindings {
			if c.rights().MayListen(each.Spec.Source, each.Spec.Key) != nil {
				queues[queue] = true
				c.vhost.Unbind(tx, each)
			}
		}
	}
	return queues
}

// Suspend refuses all that a client asks from now on. It is for one that is being disconnected.
func (c *Client) Suspend(*store.Tx) {
	c.granted.Store(c.rights().Suspended())
}

// User is the name that the client logged in with.
func (c *Client) User() string { return c.rights().Permit.User }

func (c *Client) readableQueue(name string) (*vhosts.Queue, error) {
	name, ambiguous := c.owner.Resolve(name)
	if err := cmp.Or(c.rights().MayRead(name), ambiguous); err != nil {
		return nil, err
	}
	return c.owner.FindQueue(name)
}

func (c *Client) rights() *acl.Rights { return c.granted.Load() }
