package broker

import (
	"cmp"
	"crypto/rand"
	"maps"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology/match"
)

// reservedPrefix starts the names that only the broker may give.
const reservedPrefix = "amq."

// DeclareExchange makes an exchange, or checks that it exists and is equivalent.
// With passive set it only checks that it exists.
func (c *Client) DeclareExchange(spec routing.ExchangeSpec, passive bool) error {
	c.warnOfNearMisses("exchange", spec.Name, spec.Arguments, routing.ExchangeArgumentNames)
	return c.broker.await(func(tx *store.Tx) (bool, error) {
		if spec.Name == "" {
			return false, errDefaultExchange
		}
		if passive {
			_, err := c.vhost.findExchange(spec.Name)
			return false, err
		}
		if err := c.rights().mayDeclareExchange(spec); err != nil {
			return false, err
		}
		if !slices.Contains(match.ExchangeTypes(), spec.Type) {
			return false, errs.Newf(errs.UnknownType, "unknown exchange type '%s'", spec.Type)
		}
		if existing := c.vhost.table.Exchanges[spec.Name]; existing != nil {
			compare := existing.Spec.Compare
			if existing.Declared {
				compare = existing.Spec.CompareEffect
			}
			return false, c.inequivalent("exchange", spec.Name, compare(spec))
		}
		if strings.HasPrefix(spec.Name, reservedPrefix) {
			return false, errs.Newf(errs.AccessRefused, "exchange name '%s' contains reserved prefix 'amq.*'", spec.Name)
		}
		if err := c.vhost.quota.Admit(quota.Exchanges, 1); err != nil {
			return false, err
		}
		c.vhost.addExchange(spec).Save(tx)
		return spec.Durable, nil
	})
}

var errDefaultExchange = errs.Newf(errs.AccessRefused, "operation not permitted on the default exchange")

// DeleteExchange removes an exchange and its bindings. A missing one is no error.
func (c *Client) DeleteExchange(name string, ifUnused bool) error {
	return c.broker.awaitSteps(func(tx *store.Tx, budget *quota.Step) (done, sync bool, err error) {
		if err := c.rights().may(Configure, "exchange", name); err != nil {
			return true, false, err
		}
		exchange := c.vhost.table.Exchanges[name]
		switch {
		case name == "":
			return true, false, errDefaultExchange
		case strings.HasPrefix(name, reservedPrefix):
			return true, false, errs.Newf(errs.AccessRefused, "deletion of system exchange '%s' in vhost '%s' not allowed", name, c.vhost.name)
		case exchange == nil:
			return true, false, nil
		case exchange.Declared:
			return true, false, errs.Newf(errs.AccessRefused, "exchange '%s' belongs to the topology; remove it there", name)
		case ifUnused && len(exchange.Outgoing) > 0:
			return true, false, errs.Newf(errs.PreconditionFailed, "exchange '%s' in vhost '%s' in use", name, c.vhost.name)
		}
		const together = quota.StepCost / quota.OneDefinition
		if len(exchange.Outgoing) > together && !c.vhost.unbindSome(tx, maps.Values(exchange.Outgoing), budget) {
			return false, false, nil
		}
		c.vhost.deleteExchange(tx, exchange)
		return true, exchange.Spec.Durable, nil
	})
}

// DeclareQueue makes a queue, or checks that it exists and is equivalent.
// With passive set it only checks that it exists.
func (c *Client) DeclareQueue(spec routing.QueueSpec, passive bool) (info QueueInfo, err error) {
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
		if info = queue.info(); passive {
			info.Name = spec.Name
		}
		return changed && queue.Durable(), nil
	})
	return info, err
}

func (c *Client) declareQueue(tx *store.Tx, spec routing.QueueSpec, passive bool) (queue *Queue, changed bool, err error) {
	stored, ambiguous := c.resolve(spec.Name)
	if passive {
		if ambiguous != nil { // a passive declaration needs no right, but the list of filters does
			return nil, false, cmp.Or(c.rights().mayRead(stored), ambiguous)
		}
		queue, err = c.findQueue(stored)
		return queue, false, err
	}
	judged := spec
	judged.Name = stored
	if err := c.rights().mayDeclareQueue(judged); err != nil {
		return nil, false, err
	}
	_, shared := routing.SubscriptionOf(spec.Name)
	if _, declared := c.vhost.declaredQueues[spec.Name]; shared && !declared || spec.SubscriptionTopic != nil || spec.SubscriptionExchange != nil {
		queue, err = c.declareSubscription(tx, spec)
		return queue, true, err
	}
	if _, declared := c.vhost.declaredQueues[spec.Name]; declared {
		return c.declareTopologyQueue(tx, spec)
	}
	if queue = c.vhost.queues[spec.Name]; queue != nil {
		if queue.owner != c && queue.owner != nil || queue.Spec.Exclusive != spec.Exclusive {
			return nil, false, c.locked(spec.Name)
		}
		return queue, false, c.inequivalent("queue", spec.Name, queue.Spec.Compare(spec))
	}
	switch {
	case c.closed:
		return nil, false, errClosed
	case spec.DeadLetterKey != nil && spec.DeadLetter == nil:
		return nil, false, errs.Newf(errs.PreconditionFailed, "invalid arg 'x-dead-letter-routing-key' for queue '%s' in vhost '%s': routing_key_but_no_dlx_defined", spec.Name, c.vhost.name)
	case strings.HasPrefix(spec.Name, reservedPrefix):
		return nil, false, errs.Newf(errs.AccessRefused, "queue name '%s' contains reserved prefix 'amq.*'", spec.Name)
	case spec.Name == "":
		spec.Name = generatedName()
	}
	if err := c.vhost.quota.Admit(quota.Queues, 1); err != nil {
		return nil, false, err
	}
	return c.addQueue(tx, spec), true, nil
}

// declareTopologyQueue checks a declaration against the topology's queue, which comes back with its bindings if it was deleted.
func (c *Client) declareTopologyQueue(tx *store.Tx, asked routing.QueueSpec) (queue *Queue, changed bool, err error) {
	if asked.Exclusive {
		return nil, false, c.locked(asked.Name)
	}
	spec := c.vhost.declaredQueues[asked.Name]
	if queue = c.vhost.queues[asked.Name]; queue != nil {
		spec = queue.Spec
	}
	promotes := asked.Is(routing.Quorum) && !spec.Is(routing.Quorum)
	if promotes {
		spec = spec.Promote()
	}
	if err := c.inequivalent("queue", asked.Name, spec.CompareEffect(asked, c.broker.durability)); err != nil {
		return nil, false, err
	}
	switch {
	case queue == nil:
		queue = c.vhost.adoptQueue(tx, spec)
		c.vhost.addDeclaredBindings(tx)
	case promotes:
		queue.Respecify(tx, spec)
		queue.save(tx)
	default:
		return queue, false, nil
	}
	return queue, true, nil
}

func generatedName() string { return reservedPrefix + "gen-" + rand.Text() }

func (c *Client) addQueue(tx *store.Tx, spec routing.QueueSpec) *Queue {
	queue := c.vhost.addQueue(tx, spec)
	if spec.Exclusive {
		if c.exclusive == nil {
			c.exclusive = map[*Queue]struct{}{}
		}
		queue.owner, c.exclusive[queue] = c, struct{}{}
	}
	queue.save(tx)
	return queue
}

var errClosed = errs.Newf(errs.Unavailable, "the client or its session is closed")

func (c *Client) findQueue(name string) (*Queue, error) {
	queue := c.vhost.queues[name]
	switch {
	case queue == nil:
		return nil, errs.Newf(errs.NotFound, "no queue '%s' in vhost '%s'", name, c.vhost.name)
	case queue.owner != nil && queue.owner != c:
		return nil, c.locked(name)
	}
	return queue, nil
}

func (c *Client) locked(name string) error {
	return errs.Newf(errs.Locked, "cannot obtain exclusive access to locked queue '%s' in vhost '%s'. "+
		"It could be originally declared on another connection or the exclusive property value does not match that of the original declaration.",
		name, c.vhost.name)
}

// DeleteQueue removes a queue, and returns how many messages were ready in it. A missing one is no error.
func (c *Client) DeleteQueue(name string, ifUnused, ifEmpty bool) (count int, err error) {
	err = c.broker.awaitSteps(func(tx *store.Tx, budget *quota.Step) (done, sync bool, err error) {
		name, ambiguous := c.resolve(name)
		if err := cmp.Or(c.rights().may(Configure, "queue", name), ambiguous); err != nil || c.vhost.queues[name] == nil {
			return true, false, err
		}
		queue, err := c.findQueue(name)
		switch {
		case err != nil:
			return true, false, err
		case ifUnused && queue.ConsumerCount() > 0:
			return true, false, errs.Newf(errs.PreconditionFailed, "queue '%s' in vhost '%s' in use", name, c.vhost.name)
		case ifEmpty && queue.Ready()+queue.Status().Delayed > 0:
			return true, false, errs.Newf(errs.PreconditionFailed, "queue '%s' in vhost '%s' not empty", name, c.vhost.name)
		}
		if count = queue.Ready(); queue.subscription != nil {
			return true, true, c.vhost.unsubscribe(tx, queue, c)
		}
		// A condition could fail in a later step, and then the queue must be whole.
		if !ifUnused && !ifEmpty && !c.vhost.strip(tx, queue, budget) {
			return false, false, nil
		}
		c.vhost.deleteQueue(tx, queue)
		return true, queue.Durable(), nil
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
			return true, false, errs.Newf(errs.Unsupported, "queue.purge not supported by stream queues queue '%s' in vhost '%s'", name, c.vhost.name)
		}
		return purge.Step(tx, queue.Queue), queue.Durable(), nil
	})
	return purge.Count, err
}

// Bind adds a binding. Adding one twice is no error.
func (c *Client) Bind(spec routing.BindingSpec) error {
	var known bool
	return c.broker.awaitUnlessStalled(&known, func(tx *store.Tx) (bool, error) {
		if err := cmp.Or(c.rights().mayBind(spec), c.checkEnds(spec)); err != nil {
			return false, err
		}
		if err := spec.Check(c.vhost.table.Exchanges[spec.Source].Spec.Type); err != nil {
			return false, err
		}
		if err := c.vhost.admitBinding(spec); err != nil {
			return false, err
		}
		binding := c.vhost.bind(tx, spec)
		known, binding.ByClient = binding.ByClient || binding.Declared, true
		binding.Save(tx)
		c.vhost.binders.note(tx, binding, c.rights().permit.User)
		return binding.Durable(), nil
	})
}

// Unbind removes a binding that a client made. A missing one is no error.
func (c *Client) Unbind(spec routing.BindingSpec) error {
	return c.broker.await(func(tx *store.Tx) (bool, error) {
		if err := c.rights().mayBind(spec); err != nil {
			return false, err
		}
		var binding *binding
		if source := c.vhost.table.Exchanges[spec.Source]; source != nil {
			binding = source.Outgoing[spec.Identity()]
		}
		switch err := c.checkEnds(spec); {
		case binding == nil && err != errDefaultExchange:
			return false, nil
		case err != nil:
			return false, err
		case !binding.ByClient:
			return false, errs.Newf(errs.AccessRefused, "the binding from '%s' to '%s' belongs to the topology; remove it there", spec.Source, spec.Target)
		case binding.Declared:
			c.vhost.disown(tx, binding)
		default:
			c.vhost.unbind(tx, binding)
		}
		return binding.Durable(), nil
	})
}

func (c *Client) checkEnds(spec routing.BindingSpec) (err error) {
	if spec.Source == "" || spec.ToExchange && spec.Target == "" {
		return errDefaultExchange
	}
	if _, err = c.vhost.findExchange(spec.Source); err != nil {
		return err
	}
	if spec.ToExchange {
		_, err = c.vhost.findExchange(spec.Target)
		return err
	}
	queue, err := c.findQueue(spec.Target)
	if err == nil && queue.subscription != nil {
		return errs.Newf(errs.PreconditionFailed, "queue '%s' is a subscription, whose one topic is fixed when it is made", spec.Target)
	}
	return err
}

// QueueInfo is the answer to declaring a queue.
type QueueInfo struct {
	Name      string
	Ready     int
	Consumers int
}

func (c *Client) inequivalent(kind, name string, m routing.Mismatch) error {
	if m.Setting == "" {
		return nil
	}
	return errs.Newf(errs.PreconditionFailed, "inequivalent arg '%s' for %s '%s' in vhost '%s': received '%v' but current is '%v'",
		m.Setting, kind, name, c.vhost.name, m.Got, m.Want)
}

// warnOfNearMisses logs the arguments that look like slips. They cannot be refused, because RabbitMQ takes any name.
func (c *Client) warnOfNearMisses(kind, name string, given routing.Arguments, known []string) {
	for argument, meant := range given.NearMisses(known) {
		c.broker.logger.Warn("an unknown argument has no effect, and may be a typo", "argument", argument, "did_you_mean", meant,
			"vhost", c.vhost.name, kind, name, "user", c.User())
	}
}

// entryName names an exchange or a queue of the topology.
type entryName struct {
	queue bool
	name  string
}

// QueueArguments takes out of a client's arguments those that the topology's entry for the queue expects and overrides.
// It takes no lock.
func (c *Client) QueueArguments(name string, given props.Table) props.Table {
	return c.vhost.withoutExpected(entryName{true, name}, given)
}

// ExchangeArguments is QueueArguments for an exchange.
func (c *Client) ExchangeArguments(name string, given props.Table) props.Table {
	return c.vhost.withoutExpected(entryName{false, name}, given)
}

func (v *vhost) withoutExpected(entry entryName, given props.Table) (kept props.Table) {
	all := v.clientArguments.Load()
	if all == nil || (*all)[entry] == nil {
		return given
	}
	for _, argument := range given {
		value, listed := (*all)[entry].Get(argument.Name)
		isType := argument.Name == "x-queue-type" || argument.Name == "x-delayed-type" // these say how to read the others
		if isType || !listed || value != routing.AnyValue && !routing.SameValue(value, argument.Value) {
			kept = append(kept, argument)
		}
	}
	return kept
}

// Rebind is Bind, and then removes a client's bindings of the queue that differ from it only by their selector.
func (c *Client) Rebind(spec routing.BindingSpec) error {
	if err := c.Bind(spec); err != nil {
		return err
	}
	return c.broker.await(func(tx *store.Tx) (changed bool, err error) {
		queue, err := c.findQueue(spec.Target)
		if err != nil {
			return false, err
		}
		for each := range queue.bindings {
			other := each.Spec
			if other.Where = spec.Where; !each.Declared && each.Identity != spec.Identity() && other.Identity() == spec.Identity() {
				c.vhost.unbind(tx, each)
				changed = true
			}
		}
		return changed, nil
	})
}
