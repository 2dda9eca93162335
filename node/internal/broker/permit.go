package broker

import (
	"cmp"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/routing"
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

// Permit is what a client's user may do in its vhost. Its functions run under the store's lock.
type Permit struct {
	User      string                                      // empty for the node's own clients, which may pass on any user id
	Allows    func(access Access, name string) bool       // on an exchange or a queue; nil allows all
	AllowsKey func(access Access, topic, key string) bool // on a topic exchange; nil allows all
	Grant     []byte                                      // for a token: what Permits needs to judge it again
}

// Authorize gives a client the permit that decide returns. That runs under the
// store's lock, so its answer cannot overwrite a later SetPermit.
func (c *Client) Authorize(decide func() Permit) {
	c.broker.store.Update(func(tx *store.Tx) { c.SetPermit(tx, decide()) })
}

// SetPermit replaces a client's permit, and cancels its consumers of queues that
// it may no longer read, or that its user has bound to something that it may no longer read.
func (c *Client) SetPermit(tx *store.Tx, permit Permit) {
	c.permit, c.writable = permit, nil
	c.revoked = c.findRevoked()
	forbidden := c.unbindForbidden(tx)
	for _, session := range c.channels {
		for _, each := range session.consumers {
			if each.queue != session.replyQueue && (forbidden[each.queue] || !c.mayConsume(each.queue)) {
				session.cancel(tx, each)
				each.announceCancel()
			}
		}
	}
}

// unbindForbidden removes the bindings of the client's exclusive queues that it may no longer have, and returns those queues.
func (c *Client) unbindForbidden(tx *store.Tx) (queues map[*Queue]bool) {
	for queue := range c.exclusive {
		for each := range queue.bindings {
			if c.mayListen(each.spec.Source, each.spec.Key) != nil {
				put(&queues, queue, true)
				c.vhost.unbind(tx, each)
			}
		}
	}
	return queues
}

// mayConsume asks of a mailbox only that its client may listen to all it is bound to.
func (c *Client) mayConsume(queue *Queue) bool {
	if queue.session == nil {
		return c.mayRead(queue.Spec.Name) == nil
	}
	for each := range queue.bindings {
		if c.mayListen(each.spec.Source, each.spec.Key) != nil {
			return false
		}
	}
	return true
}

// dropForbidden removes the interests that a returning client has lost the right to.
func (m *liveSession) dropForbidden(tx *store.Tx, c *Client) (dropped bool) {
	for _, each := range m.Subscriptions() {
		if c.mayListen(each.Exchange, each.Pattern) != nil {
			m.removeSubscription(tx, each, true)
			dropped = true
		}
	}
	return dropped
}

// Suspend refuses all that a client asks from now on. It is for one that is being disconnected.
func (c *Client) Suspend(*store.Tx) {
	c.permit.Allows, c.writable = func(Access, string) bool { return false }, nil
}

// User is the name that the client logged in with.
func (c *Client) User() (name string) {
	c.broker.store.Update(func(*store.Tx) { name = c.permit.User })
	return name
}

// AddVhost makes a vhost, for a broker with no topology.
func (b *Broker) AddVhost(name string) {
	b.store.Update(func(*store.Tx) { b.ensureVhost(name) })
}

// HasVhost reports whether a vhost exists.
func (b *Broker) HasVhost(name string) (exists bool) {
	b.store.Update(func(*store.Tx) { exists = b.vhosts[name] != nil })
	return exists
}

func (c *Client) allowed(access Access, name string) bool {
	return c.permit.Allows == nil || c.permit.Allows(access, name)
}

// may refuses in RabbitMQ's words. The kind is "queue" or "exchange".
func (c *Client) may(access Access, kind, name string) error {
	if kind == "exchange" {
		name = cmp.Or(name, defaultExchangeName)
	}
	if c.allowed(access, name) {
		return nil
	}
	return errs.Newf(errs.AccessRefused, "%v access to %s '%s' in vhost '%s' refused for user '%s'", access, kind, name, c.vhost.name, c.permit.User)
}

// mayPublish remembers what it has allowed, so that a message costs a look-up and not a match.
func (c *Client) mayPublish(exchange string) error {
	if c.permit.Allows == nil || c.writable[exchange] {
		return nil
	}
	if err := c.may(Write, "exchange", exchange); err != nil {
		return err
	}
	if c.writable == nil || len(c.writable) == maxRememberedWrites {
		c.writable = map[string]bool{}
	}
	c.writable[exchange] = true
	return nil
}

func (c *Client) mayUseKey(access Access, exchange, key string) error {
	if c.permit.AllowsKey == nil {
		return nil
	}
	if found := c.vhost.exchanges[exchange]; found == nil || found.spec.Type != routing.Topic || c.permit.AllowsKey(access, exchange, key) {
		return nil
	}
	return errs.Newf(errs.AccessRefused, "%v access to topic '%s' in exchange '%s' in vhost '%s' refused for user '%s'", access, key, exchange, c.vhost.name, c.permit.User)
}

func (c *Client) mayReach(exchange, key string) bool {
	return c.mayPublish(exchange) == nil && c.mayUseKey(Write, exchange, key) == nil
}

// maySend checks what a message says of itself: who sent it, and each of its keys.
func (c *Client) maySend(r *Plan) error {
	if user := c.permit.User; r.UserID != nil && user != "" && string(r.UserID) != user {
		return errs.Newf(errs.PreconditionFailed, "user_id property set to '%s' but authenticated user was '%s'", r.UserID, user)
	}
	err := c.mayUseKey(Write, r.Message.Exchange, r.Message.Key)
	for i := 0; err == nil && i < len(r.MoreKeys); i++ {
		err = c.mayUseKey(Write, r.Message.Exchange, r.MoreKeys[i])
	}
	return err
}

// mayDeclare covers an exchange or a queue, and the exchange that it passes messages on to, if any.
func (c *Client) mayDeclare(kind, name string, onward *string) error {
	if err := c.may(Configure, kind, name); err != nil || onward == nil {
		return err
	}
	// What is passed on can have any key.
	return cmp.Or(c.may(Read, kind, name), c.may(Write, "exchange", *onward), c.mayUseKey(Write, *onward, anyKey))
}

// anyKey is allowed only by a pattern that allows every key.
const anyKey = ""

func (c *Client) mayDeclareExchange(spec routing.ExchangeSpec) error {
	if spec.Alternate == "" || c.vhost.exchanges[spec.Name] != nil {
		return c.mayDeclare("exchange", spec.Name, nil)
	}
	return c.mayDeclare("exchange", spec.Name, &spec.Alternate)
}

func (c *Client) mayDeclareQueue(spec routing.QueueSpec) error {
	if c.vhost.queues[spec.Name] != nil {
		spec.DeadLetter = nil // declaring it again changes nothing
	}
	return c.mayDeclare("queue", cmp.Or(spec.Name, generatedName()), spec.DeadLetter)
}

func (c *Client) mayBind(spec routing.BindingSpec) error {
	kind := "queue"
	if spec.ToExchange {
		kind = "exchange"
		if err := c.mayUseKey(Write, spec.Target, anyKey); err != nil {
			return err
		}
	}
	return cmp.Or(c.may(Write, kind, spec.Target), c.mayListen(spec.Source, spec.Key))
}

func (c *Client) mayListen(exchange, key string) error {
	return cmp.Or(c.may(Read, "exchange", exchange), c.mayUseKey(Read, exchange, key),
		c.refuseFed("exchange", exchange, destination{exchange: c.vhost.exchanges[exchange]}))
}

func (c *Client) mayRead(queue string) error {
	return cmp.Or(c.may(Read, "queue", queue), c.refuseFed("queue", queue, destination{queue: c.vhost.queues[queue]}))
}

// maySubscribe asks as much as declaring the subscription's queue and binding it would.
func (c *Client) maySubscribe(spec routing.SubscriptionSpec) error {
	queue := spec.QueueSpec()
	return cmp.Or(c.mayDeclareQueue(queue), c.mayBind(routing.BindingSpec{Source: spec.Exchange, Target: queue.Name, Key: spec.Topic}))
}

func (c *Client) readableQueue(name string) (*Queue, error) {
	if err := c.mayRead(name); err != nil {
		return nil, err
	}
	return c.findQueue(name)
}
