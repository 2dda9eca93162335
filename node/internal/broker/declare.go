package broker

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/node/internal/acl"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology/match"
)

// DeclareExchange makes an exchange, or checks that it exists and is equivalent.
// With passive set it only checks that it exists.
func (c *Client) DeclareExchange(spec routing.ExchangeSpec, passive bool) error {
	c.warnOfNearMisses("exchange", spec.Name, spec.Arguments, routing.ExchangeArgumentNames)
	return c.broker.await(func(tx *store.Tx) (bool, error) {
		if spec.Name == "" {
			return false, vhosts.ErrDefaultExchange
		}
		if passive {
			_, err := c.vhost.FindExchange(spec.Name)
			return false, err
		}
		if err := c.rights().MayDeclareExchange(spec); err != nil {
			return false, err
		}
		if !slices.Contains(match.ExchangeTypes(), spec.Type) {
			return false, errs.Newf(errs.UnknownType, "unknown exchange type '%s'", spec.Type)
		}
		if existing := c.vhost.Table.Exchanges[spec.Name]; existing != nil {
			compare := existing.Spec.Compare
			if existing.Declared {
				compare = existing.Spec.CompareEffect
			}
			return false, c.vhost.Inequivalent("exchange", spec.Name, compare(spec))
		}
		if strings.HasPrefix(spec.Name, vhosts.ReservedPrefix) {
			return false, errs.Newf(errs.AccessRefused, "exchange name '%s' contains reserved prefix 'amq.*'", spec.Name)
		}
		if err := c.vhost.Quota.Admit(quota.Exchanges, 1); err != nil {
			return false, err
		}
		c.vhost.AddExchange(spec).Save(tx)
		return spec.Durable, nil
	})
}

// DeleteExchange removes an exchange and its bindings. A missing one is no error.
func (c *Client) DeleteExchange(name string, ifUnused bool) error {
	var exchange *vhosts.Exchange
	return c.broker.awaitSteps(func(tx *store.Tx, budget *quota.Step) (done, sync bool, err error) {
		if exchange == nil { // it is judged once, since a refusal in a later step would leave half of it
			if exchange, err = c.deletableExchange(name); exchange == nil {
				return true, false, err
			}
		}
		switch {
		case exchange.Declared:
			exchange.Deleting = false // a topology may have taken it over between two steps
			return true, false, errs.Newf(errs.AccessRefused, "exchange '%s' belongs to the topology; remove it there", name)
		case ifUnused && len(exchange.Outgoing) > 0:
			return true, false, errs.Newf(errs.PreconditionFailed, "exchange '%s' in vhost '%s' in use", name, c.vhost.Name)
		}
		return c.vhost.DeleteExchangeStep(tx, exchange, budget), exchange.Spec.Durable, nil
	})
}

// deletableExchange gives nil for one that is missing, or that the client may not delete.
func (c *Client) deletableExchange(name string) (*vhosts.Exchange, error) {
	switch err := c.rights().May(acl.Configure, "exchange", name); {
	case err != nil:
		return nil, err
	case name == "":
		return nil, vhosts.ErrDefaultExchange
	case strings.HasPrefix(name, vhosts.ReservedPrefix):
		return nil, errs.Newf(errs.AccessRefused, "deletion of system exchange '%s' in vhost '%s' not allowed", name, c.vhost.Name)
	}
	return c.vhost.Table.Exchanges[name], nil
}

// DeclareQueue makes a queue, or checks that it exists and is equivalent.
// With passive set it only checks that it exists.
func (c *Client) DeclareQueue(spec routing.QueueSpec, passive bool) (info vhosts.QueueInfo, err error) {
	c.warnOfNearMisses("queue", spec.Name, spec.Arguments, routing.QueueArgumentNames)
	err = c.broker.await(func(tx *store.Tx) (bool, error) {
		if isReplyAddress(spec.Name) {
			var err error
			info, err = c.declareReplyAddress(spec.Name)
			return false, err
		}
		queue, changed, err := c.declareQueue(tx, spec, passive)
		if err != nil {
			return false, err
		}
		queue.Use(tx)
		if info = queue.Info(); passive {
			info.Name = spec.Name
		}
		return changed && queue.Durable(), nil
	})
	return info, err
}

func (c *Client) declareQueue(tx *store.Tx, spec routing.QueueSpec, passive bool) (queue *vhosts.Queue, changed bool, err error) {
	stored, ambiguous := c.owner.Resolve(spec.Name)
	if passive {
		if ambiguous != nil { // a passive declaration needs no right, but the list of filters does
			return nil, false, cmp.Or(c.rights().MayRead(stored), ambiguous)
		}
		queue, err = c.owner.FindQueue(stored)
		return queue, false, err
	}
	judged := spec
	judged.Name = stored
	if err := c.rights().MayDeclareQueue(judged); err != nil {
		return nil, false, err
	}
	_, shared := routing.SubscriptionOf(spec.Name)
	if shared && !c.vhost.Declares(spec.Name) || spec.SubscriptionTopic != nil || spec.SubscriptionExchange != nil {
		queue, err = c.declareSubscription(tx, spec)
		return queue, true, err
	}
	if c.vhost.Declares(spec.Name) {
		return c.vhost.Redeclare(tx, spec)
	}
	if queue = c.vhost.Queues[spec.Name]; queue != nil {
		if queue.Owner != c.owner && queue.Owner != nil || queue.Spec.Exclusive != spec.Exclusive {
			return nil, false, c.vhost.Locked(spec.Name)
		}
		return queue, false, c.vhost.Inequivalent("queue", spec.Name, queue.Spec.Compare(spec))
	}
	switch {
	case c.closed:
		return nil, false, errClosed
	case spec.DeadLetterKey != nil && spec.DeadLetter == nil:
		return nil, false, errs.Newf(errs.PreconditionFailed, "invalid arg 'x-dead-letter-routing-key' for queue '%s' in vhost '%s': routing_key_but_no_dlx_defined", spec.Name, c.vhost.Name)
	case strings.HasPrefix(spec.Name, vhosts.ReservedPrefix):
		return nil, false, errs.Newf(errs.AccessRefused, "queue name '%s' contains reserved prefix 'amq.*'", spec.Name)
	case spec.Name == "":
		spec.Name = vhosts.GeneratedName()
	}
	if err := c.vhost.Quota.Admit(quota.Queues, 1); err != nil {
		return nil, false, err
	}
	return c.owner.AddQueue(tx, spec), true, nil
}

var errClosed = errs.Newf(errs.Unavailable, "the client or its session is closed")

// DeleteQueue removes a queue, and returns how many messages were ready in it. A missing one is no error.
func (c *Client) DeleteQueue(name string, ifUnused, ifEmpty bool) (count int, err error) {
	var begun *vhosts.Queue
	err = c.broker.awaitSteps(func(tx *store.Tx, budget *quota.Step) (done, sync bool, err error) {
		if begun != nil { // it is judged once, since a refusal in a later step would leave half of it
			return c.vhost.DeleteQueueStep(tx, begun, budget), begun.Durable(), nil
		}
		name, ambiguous := c.owner.Resolve(name)
		if err := cmp.Or(c.rights().May(acl.Configure, "queue", name), ambiguous); err != nil || c.vhost.Queues[name] == nil {
			return true, false, err
		}
		queue, err := c.owner.FindQueue(name)
		switch {
		case err != nil:
			return true, false, err
		case ifUnused && queue.ConsumerCount() > 0:
			return true, false, errs.Newf(errs.PreconditionFailed, "queue '%s' in vhost '%s' in use", name, c.vhost.Name)
		case ifEmpty && queue.Ready()+queue.Status().Delayed > 0:
			return true, false, errs.Newf(errs.PreconditionFailed, "queue '%s' in vhost '%s' not empty", name, c.vhost.Name)
		}
		if count = queue.Ready(); queue.IsSubscription() {
			return true, true, c.owner.Unsubscribe(tx, queue)
		}
		if begun = queue; ifUnused || ifEmpty {
			budget = nil // the condition might not hold until a later step
		}
		return c.vhost.DeleteQueueStep(tx, queue, budget), queue.Durable(), nil
	})
	return count, err
}

// PurgeQueue discards the messages that no consumer holds, and returns their number.
func (c *Client) PurgeQueue(name string) (count int, err error) {
	var purge queue.Purge
	err = c.broker.awaitSteps(func(tx *store.Tx, _ *quota.Step) (done, sync bool, err error) {
		queue, err := c.readableQueue(name)
		if err != nil {
			return true, false, err
		}
		if queue.Spec.Is(routing.Stream) {
			return true, false, errs.Newf(errs.Unsupported, "queue.purge not supported by stream queues queue '%s' in vhost '%s'", name, c.vhost.Name)
		}
		return purge.Step(tx, queue.Queue), queue.Durable(), nil
	})
	return purge.Count, err
}

// Bind adds a binding. Adding one twice is no error.
func (c *Client) Bind(spec routing.BindingSpec) error {
	var known bool
	return c.broker.awaitUnlessStalled(&known, func(tx *store.Tx) (bool, error) {
		if err := cmp.Or(c.rights().MayBind(spec), c.checkEnds(spec)); err != nil {
			return false, err
		}
		if err := spec.Check(c.vhost.Table.Exchanges[spec.Source].Spec.Type); err != nil {
			return false, err
		}
		if err := c.vhost.AdmitBinding(spec); err != nil {
			return false, err
		}
		binding := c.vhost.Bind(tx, spec)
		known, binding.ByClient = binding.ByClient || binding.Declared, true
		binding.Save(tx)
		c.broker.Binders.Note(tx, c.vhost, binding, c.rights().Permit.User)
		return binding.Durable(), nil
	})
}

// Unbind removes a binding that a client made. A missing one is no error.
func (c *Client) Unbind(spec routing.BindingSpec) error {
	return c.broker.await(func(tx *store.Tx) (bool, error) {
		if err := c.rights().MayBind(spec); err != nil {
			return false, err
		}
		var binding *vhosts.Binding
		if source := c.vhost.Table.Exchanges[spec.Source]; source != nil {
			binding = source.Outgoing[spec.Identity()]
		}
		switch err := c.checkEnds(spec); {
		case binding == nil && err != vhosts.ErrDefaultExchange:
			return false, nil
		case err != nil:
			return false, err
		case !binding.ByClient:
			return false, errs.Newf(errs.AccessRefused, "the binding from '%s' to '%s' belongs to the topology; remove it there", spec.Source, spec.Target)
		case binding.Declared:
			c.vhost.Disown(tx, binding)
		default:
			c.vhost.Unbind(tx, binding)
		}
		return binding.Durable(), nil
	})
}

func (c *Client) checkEnds(spec routing.BindingSpec) (err error) {
	if spec.Source == "" || spec.ToExchange && spec.Target == "" {
		return vhosts.ErrDefaultExchange
	}
	if _, err = c.vhost.FindExchange(spec.Source); err != nil {
		return err
	}
	if spec.ToExchange {
		_, err = c.vhost.FindExchange(spec.Target)
		return err
	}
	queue, err := c.owner.FindQueue(spec.Target)
	if err == nil && queue.IsSubscription() {
		return errs.Newf(errs.PreconditionFailed, "queue '%s' is a subscription, whose one topic is fixed when it is made", spec.Target)
	}
	return err
}

// warnOfNearMisses logs the arguments that look like slips. They cannot be refused, because RabbitMQ takes any name.
func (c *Client) warnOfNearMisses(kind, name string, given routing.Arguments, known []string) {
	for argument, meant := range given.NearMisses(known) {
		c.broker.logger.Warn("an unknown argument has no effect, and may be a typo", "argument", argument, "did_you_mean", meant,
			"vhost", c.vhost.Name, kind, name, "user", c.User())
	}
}

// QueueArguments takes out of a client's arguments those that the topology's entry for the queue expects and overrides.
// It takes no lock.
func (c *Client) QueueArguments(name string, given props.Table) props.Table {
	return c.vhost.WithoutExpected(true, name, given)
}

// ExchangeArguments is QueueArguments for an exchange.
func (c *Client) ExchangeArguments(name string, given props.Table) props.Table {
	return c.vhost.WithoutExpected(false, name, given)
}

// Rebind is Bind, and then removes a client's bindings of the queue that differ from it only by their selector.
func (c *Client) Rebind(spec routing.BindingSpec) error {
	if err := c.Bind(spec); err != nil {
		return err
	}
	return c.broker.await(func(tx *store.Tx) (changed bool, err error) {
		queue, err := c.owner.FindQueue(spec.Target)
		if err != nil {
			return false, err
		}
		for each := range queue.Bindings {
			other := each.Spec
			if other.Where = spec.Where; !each.Declared && each.Identity != spec.Identity() && other.Identity() == spec.Identity() {
				c.vhost.Unbind(tx, each)
				changed = true
			}
		}
		return changed, nil
	})
}
