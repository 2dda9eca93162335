package acl

import (
	"cmp"
	"maps"
	"sync/atomic"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
)

const maxRememberedWrites = 64

// Rights is a Permit applied to a vhost. A client's are replaced and never changed, so the
// checks on publishing need no lock. Those on reading look at the vhost's bindings, and do.
type Rights struct {
	Permit Permit
	// OnlyReplies is set if the client may use the default exchange for sealed reply addresses alone.
	OnlyReplies bool

	vhost    *vhosts.Vhost
	binders  *Binders
	revoked  revokedBindings
	writable atomic.Pointer[map[string]bool] // exchanges that the permit has been found to allow
}

// Rights applies a permit to a vhost, as its bindings now are.
func (all *Binders) Rights(v *vhosts.Vhost, permit Permit) *Rights {
	granted := &Rights{Permit: permit, vhost: v, binders: all}
	granted.revoked = granted.findRevoked()
	granted.OnlyReplies = permit.MayReply && !granted.allowed(Write, vhosts.DefaultExchangeName)
	return granted
}

// Suspended gives the same user rights that allow nothing.
func (c *Rights) Suspended() *Rights {
	permit := c.Permit
	permit.Allows = func(Access, string) bool { return false }
	return &Rights{Permit: permit, vhost: c.vhost, binders: c.binders}
}

func (c *Rights) allowed(access Access, name string) bool {
	return c.Permit.Allows == nil || c.Permit.Allows(access, name)
}

// May refuses in RabbitMQ's words. The kind is "exchange", or "queue", which needs the lock.
func (c *Rights) May(access Access, kind, name string) error {
	if kind == "exchange" {
		name = cmp.Or(name, vhosts.DefaultExchangeName)
	} else {
		name = c.vhost.PermissionName(name)
	}
	if c.allowed(access, name) {
		return nil
	}
	return errs.Newf(errs.AccessRefused, "%v access to %s '%s' in vhost '%s' refused for user '%s'", access, kind, name, c.vhost.Name, c.Permit.User)
}

// MayPublish remembers what it has allowed, so that a message costs a look-up and not a match.
func (c *Rights) MayPublish(exchange string) error {
	if c.Permit.Allows == nil {
		return nil
	}
	known := routing.ValueOf(c.writable.Load())
	if known[exchange] {
		return nil
	}
	if err := c.May(Write, "exchange", exchange); err != nil {
		return err
	}
	next := map[string]bool{exchange: true}
	if len(known) < maxRememberedWrites {
		maps.Copy(next, known)
	}
	c.writable.Store(&next)
	return nil
}

func (c *Rights) mayUseKey(access Access, exchange, key string) error {
	if c.Permit.AllowsKey == nil {
		return nil
	}
	if found := c.vhost.Table.Snapshot().Exchange(exchange); found == nil || found.Type != routing.Topic || c.Permit.AllowsKey(access, exchange, key) {
		return nil
	}
	return errs.Newf(errs.AccessRefused, "%v access to topic '%s' in exchange '%s' in vhost '%s' refused for user '%s'", access, key, exchange, c.vhost.Name, c.Permit.User)
}

// MayReach reports whether the user may publish to an exchange with a key.
func (c *Rights) MayReach(exchange, key string) bool {
	return c.MayPublish(exchange) == nil && c.mayUseKey(Write, exchange, key) == nil
}

// mayPassOn covers an exchange that is to get messages with any key. One that does not exist may yet be made a topic exchange.
func (c *Rights) mayPassOn(exchange string) error {
	if exchange == "" || c.Permit.LimitsKeys == nil || !c.Permit.LimitsKeys(exchange) {
		return nil
	}
	if found := c.vhost.Table.Snapshot().Exchange(exchange); found != nil && found.Type != routing.Topic {
		return nil
	}
	return errs.Newf(errs.AccessRefused, "write access to every topic in exchange '%s' in vhost '%s' refused for user '%s'", exchange, c.vhost.Name, c.Permit.User)
}

// mayDeclare covers an exchange or a queue, and the exchange that it passes messages on to, if any.
func (c *Rights) mayDeclare(kind, name string, onward *string) error {
	if err := c.May(Configure, kind, name); err != nil || onward == nil {
		return err
	}
	return cmp.Or(c.May(Read, kind, name), c.May(Write, "exchange", *onward), c.mayPassOn(*onward))
}

// MayDeclareExchange covers an exchange and its alternate.
func (c *Rights) MayDeclareExchange(spec routing.ExchangeSpec) error {
	if spec.Alternate == "" || c.vhost.Table.Exchanges[spec.Name] != nil {
		return c.mayDeclare("exchange", spec.Name, nil)
	}
	return c.mayDeclare("exchange", spec.Name, &spec.Alternate)
}

// MayDeclareQueue covers a queue and its dead-letter exchange.
func (c *Rights) MayDeclareQueue(spec routing.QueueSpec) error {
	if c.vhost.Queues[spec.Name] != nil {
		spec.DeadLetter = nil // declaring it again changes nothing
	}
	return c.mayDeclare("queue", cmp.Or(spec.Name, vhosts.GeneratedName()), spec.DeadLetter)
}

// MayBind covers both ends of a binding.
func (c *Rights) MayBind(spec routing.BindingSpec) error {
	kind := "queue"
	if spec.ToExchange {
		kind = "exchange"
		if err := c.mayPassOn(spec.Target); err != nil {
			return err
		}
	}
	return cmp.Or(c.May(Write, kind, spec.Target), c.MayListen(spec.Source, spec.Key))
}

// MayListen covers taking messages with a key from an exchange.
func (c *Rights) MayListen(exchange, key string) error {
	return cmp.Or(c.May(Read, "exchange", exchange), c.mayUseKey(Read, exchange, key),
		c.refuseFed("exchange", exchange, destination{exchange: c.vhost.Table.Exchanges[exchange]}))
}

// MayRead covers taking messages from a queue.
func (c *Rights) MayRead(queue string) error {
	return cmp.Or(c.May(Read, "queue", queue), c.refuseFed("queue", queue, destination{queue: c.vhost.Queues[queue]}))
}

// MaySubscribe asks as much as declaring the subscription's queue and binding it would.
func (c *Rights) MaySubscribe(spec routing.SubscriptionSpec) error {
	queue := spec.QueueSpec()
	return cmp.Or(c.MayDeclareQueue(queue), c.MayBind(routing.BindingSpec{Source: spec.Exchange, Target: queue.Name, Key: spec.Topic}))
}

// MayConsume asks of a session only that its client may listen to all it is bound to.
func (c *Rights) MayConsume(queue *vhosts.Queue) bool {
	if queue.Session == nil {
		return c.MayRead(queue.Spec.Name) == nil
	}
	for each := range queue.Bindings {
		if c.MayListen(each.Spec.Source, each.Spec.Key) != nil {
			return false
		}
	}
	return true
}
