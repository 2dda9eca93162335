package broker

import (
	"cmp"
	"maps"
	"sync/atomic"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/routing"
)

// rights is a Permit applied to a vhost. A client's are replaced and never changed, so the
// checks on publishing need no lock. Those on reading look at the vhost's bindings, and do.
type rights struct {
	vhost   *vhost
	permit  Permit
	revoked revokedBindings
	// onlyReplies is set if the client may use the default exchange for sealed reply addresses alone.
	onlyReplies bool
	writable    atomic.Pointer[map[string]bool] // exchanges that the permit has been found to allow
}

func (c *Client) rights() *rights { return c.granted.Load() }

func (c *rights) allowed(access Access, name string) bool {
	return c.permit.Allows == nil || c.permit.Allows(access, name)
}

// may refuses in RabbitMQ's words. The kind is "exchange", or "queue", which needs the lock.
func (c *rights) may(access Access, kind, name string) error {
	if kind == "exchange" {
		name = cmp.Or(name, defaultExchangeName)
	} else {
		name = c.vhost.permissionName(name)
	}
	if c.allowed(access, name) {
		return nil
	}
	return errs.Newf(errs.AccessRefused, "%v access to %s '%s' in vhost '%s' refused for user '%s'", access, kind, name, c.vhost.name, c.permit.User)
}

// mayPublish remembers what it has allowed, so that a message costs a look-up and not a match.
func (c *rights) mayPublish(exchange string) error {
	if c.permit.Allows == nil {
		return nil
	}
	known := routing.ValueOf(c.writable.Load())
	if known[exchange] {
		return nil
	}
	if err := c.may(Write, "exchange", exchange); err != nil {
		return err
	}
	next := map[string]bool{exchange: true}
	if len(known) < maxRememberedWrites {
		maps.Copy(next, known)
	}
	c.writable.Store(&next)
	return nil
}

func (c *rights) mayUseKey(access Access, exchange, key string) error {
	if c.permit.AllowsKey == nil {
		return nil
	}
	if found := c.vhost.table.Snapshot().Exchange(exchange); found == nil || found.Type != routing.Topic || c.permit.AllowsKey(access, exchange, key) {
		return nil
	}
	return errs.Newf(errs.AccessRefused, "%v access to topic '%s' in exchange '%s' in vhost '%s' refused for user '%s'", access, key, exchange, c.vhost.name, c.permit.User)
}

func (c *rights) mayReach(exchange, key string) bool {
	return c.mayPublish(exchange) == nil && c.mayUseKey(Write, exchange, key) == nil
}

// maySend checks what a message says of itself: who sent it, and each of its keys.
func (c *rights) maySend(r *Plan) error {
	if user := c.permit.User; r.UserID != nil && user != "" && string(r.UserID) != user {
		return errs.Newf(errs.PreconditionFailed, "user_id property set to '%s' but authenticated user was '%s'", r.UserID, user)
	}
	err := c.mayUseKey(Write, r.Message.Exchange, r.Message.Key)
	for i := 0; err == nil && i < len(r.MoreKeys); i++ {
		err = c.mayUseKey(Write, r.Message.Exchange, r.MoreKeys[i])
	}
	return err
}

// mayPassOn covers an exchange that is to get messages with any key. One that does not exist may yet be made a topic exchange.
func (c *rights) mayPassOn(exchange string) error {
	if exchange == "" || c.permit.LimitsKeys == nil || !c.permit.LimitsKeys(exchange) {
		return nil
	}
	if found := c.vhost.table.Snapshot().Exchange(exchange); found != nil && found.Type != routing.Topic {
		return nil
	}
	return errs.Newf(errs.AccessRefused, "write access to every topic in exchange '%s' in vhost '%s' refused for user '%s'", exchange, c.vhost.name, c.permit.User)
}

// mayDeclare covers an exchange or a queue, and the exchange that it passes messages on to, if any.
func (c *rights) mayDeclare(kind, name string, onward *string) error {
	if err := c.may(Configure, kind, name); err != nil || onward == nil {
		return err
	}
	return cmp.Or(c.may(Read, kind, name), c.may(Write, "exchange", *onward), c.mayPassOn(*onward))
}

func (c *rights) mayDeclareExchange(spec routing.ExchangeSpec) error {
	if spec.Alternate == "" || c.vhost.table.Exchanges[spec.Name] != nil {
		return c.mayDeclare("exchange", spec.Name, nil)
	}
	return c.mayDeclare("exchange", spec.Name, &spec.Alternate)
}

func (c *rights) mayDeclareQueue(spec routing.QueueSpec) error {
	if c.vhost.queues[spec.Name] != nil {
		spec.DeadLetter = nil // declaring it again changes nothing
	}
	return c.mayDeclare("queue", cmp.Or(spec.Name, generatedName()), spec.DeadLetter)
}

func (c *rights) mayBind(spec routing.BindingSpec) error {
	kind := "queue"
	if spec.ToExchange {
		kind = "exchange"
		if err := c.mayPassOn(spec.Target); err != nil {
			return err
		}
	}
	return cmp.Or(c.may(Write, kind, spec.Target), c.mayListen(spec.Source, spec.Key))
}

func (c *rights) mayListen(exchange, key string) error {
	return cmp.Or(c.may(Read, "exchange", exchange), c.mayUseKey(Read, exchange, key),
		c.refuseFed("exchange", exchange, destination{exchange: c.vhost.table.Exchanges[exchange]}))
}

func (c *rights) mayRead(queue string) error {
	return cmp.Or(c.may(Read, "queue", queue), c.refuseFed("queue", queue, destination{queue: c.vhost.queues[queue]}))
}

// maySubscribe asks as much as declaring the subscription's queue and binding it would.
func (c *rights) maySubscribe(spec routing.SubscriptionSpec) error {
	queue := spec.QueueSpec()
	return cmp.Or(c.mayDeclareQueue(queue), c.mayBind(routing.BindingSpec{Source: spec.Exchange, Target: queue.Name, Key: spec.Topic}))
}

// mayConsume asks of a session only that its client may listen to all it is bound to.
func (c *rights) mayConsume(queue *Queue) bool {
	if queue.session == nil {
		return c.mayRead(queue.Spec.Name) == nil
	}
	for each := range queue.bindings {
		if c.mayListen(each.Spec.Source, each.Spec.Key) != nil {
			return false
		}
	}
	return true
}
