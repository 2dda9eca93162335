package broker

import (
	"cmp"

	"github.com/ferrymq/ferry/store"
)

// Access is one of RabbitMQ's three permissions.
type Access int

// The permissions.
const (
	Configure Access = iota
	Write
	Read
)

func (a Access) String() string { return [...]string{"configure", "write", "read"}[a] }

const (
	// defaultExchangeName stands for the default exchange in permissions, as in RabbitMQ.
	defaultExchangeName = "amq.default"
	maxRememberedWrites = 64
)

// Permit is what a client's user may do in its vhost. Its functions may be called anywhere, with or without the store's lock.
type Permit struct {
	User      string                                      // empty for the node's own clients, which may pass on any user id
	Allows    func(access Access, name string) bool       // on an exchange or a queue; nil allows all
	AllowsKey func(access Access, topic, key string) bool // on a topic exchange; nil allows all
	// LimitsKeys reports whether there is any key that it may not write to a topic exchange. Nil means that there is none.
	LimitsKeys func(topic string) bool
	MayReply   bool   // it may answer the requests that it consumes, with no right to the default exchange
	Grant      []byte // for a token: what Permits needs to judge it again
}

// Authorize gives a client the permit that decide returns. That runs under the
// store's lock, so its answer cannot overwrite a later SetPermit.
func (c *Client) Authorize(decide func() Permit) {
	c.broker.store.Update(func(tx *store.Tx) { c.SetPermit(tx, decide()) })
}

// SetPermit replaces a client's permit, and cancels its consumers of queues that
// it may no longer read, or that its user has bound to something that it may no longer read.
func (c *Client) SetPermit(tx *store.Tx, permit Permit) {
	granted := &rights{vhost: c.vhost, permit: permit}
	granted.revoked = granted.findRevoked()
	granted.onlyReplies = permit.MayReply && !granted.allowed(Write, defaultExchangeName)
	c.granted.Store(granted)
	forbidden := c.unbindForbidden(tx)
	for _, channel := range c.channels {
		for _, each := range channel.consumers {
			if each.queue != channel.replyQueue && (forbidden[each.queue] || !c.rights().mayConsume(each.queue)) {
				channel.cancel(tx, each)
				each.announceCancel()
			}
		}
	}
}

// unbindForbidden removes the bindings of the client's exclusive queues that it may no longer have, and returns those queues.
func (c *Client) unbindForbidden(tx *store.Tx) (queues map[*Queue]bool) {
	for queue := range c.exclusive {
		for each := range queue.bindings {
			if c.rights().mayListen(each.Spec.Source, each.Spec.Key) != nil {
				put(&queues, queue, true)
				c.vhost.unbind(tx, each)
			}
		}
	}
	return queues
}

// Suspend refuses all that a client asks from now on. It is for one that is being disconnected.
func (c *Client) Suspend(*store.Tx) {
	permit := c.rights().permit
	permit.Allows = func(Access, string) bool { return false }
	c.granted.Store(&rights{vhost: c.vhost, permit: permit})
}

// User is the name that the client logged in with.
func (c *Client) User() string { return c.rights().permit.User }

func (c *Client) readableQueue(name string) (*Queue, error) {
	name, ambiguous := c.resolve(name)
	if err := cmp.Or(c.rights().mayRead(name), ambiguous); err != nil {
		return nil, err
	}
	return c.findQueue(name)
}
