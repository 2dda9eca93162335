package broker

import (
	"cmp"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

const (
	subscriptionPrefix = "broker/subscription/"
	maxSubscriptions   = 10_000 // that clients may bring one vhost up to
)

// Subscribe makes a shared subscription, or checks that it exists with that topic, and names the queue to consume.
// Asking for a durable one makes it so. One that is not durable waits for this client to consume, or to close.
func (c *Client) Subscribe(spec routing.SubscriptionSpec) (info QueueInfo, err error) {
	var known bool
	err = c.broker.awaitUnlessStalled(&known, func(tx *store.Tx) (bool, error) {
		known = c.vhost.queues[routing.SubscriptionQueue(spec.Name)] != nil
		queue, err := c.subscribe(tx, spec)
		if err == nil {
			info = queue.info()
		}
		return true, err
	})
	return info, err
}

func (c *Client) subscribe(tx *store.Tx, spec routing.SubscriptionSpec) (*Queue, error) {
	if err := cmp.Or(spec.Check(), c.rights().maySubscribe(spec)); err != nil {
		return nil, err
	}
	v := c.vhost
	source, err := v.findExchange(spec.Exchange)
	queue := v.queues[routing.SubscriptionQueue(spec.Name)]
	switch {
	case c.closed:
		return nil, errClosed
	case spec.Exchange == "":
		return nil, errDefaultExchange
	case err != nil:
		return nil, err
	case source.Spec.Type == routing.Headers:
		return nil, errs.Newf(errs.PreconditionFailed, "exchange '%s' routes by headers, and a subscription needs one that routes by key", spec.Exchange)
	case queue == nil && v.subscriptions >= maxSubscriptions:
		return nil, errs.Newf(errs.PreconditionFailed, "vhost '%s' already has %d subscriptions; remove some", v.name, maxSubscriptions)
	case queue != nil && queue.subscription == nil:
		return nil, errs.Newf(errs.PreconditionFailed, "queue '%s' in vhost '%s' is not a subscription", queue.Spec.Name, v.name)
	}
	fresh := queue == nil
	if fresh {
		if err := v.quota.Admit(quota.Queues, 1); err != nil {
			return nil, err
		}
	}
	if queue != nil {
		have := queue.subscription.spec
		if have.Where.String() != spec.Where.String() {
			return nil, errs.Newf(errs.PreconditionFailed, "subscription '%s' in vhost '%s' has the selector %q; use another name, or remove it first", spec.Name, v.name, have.Where)
		}
		if !have.SameTopic(&spec) {
			return nil, errs.Newf(errs.PreconditionFailed, "subscription '%s' in vhost '%s' is to topic '%s' of exchange '%s'; use another name, or remove it first",
				spec.Name, v.name, have.Topic, have.Exchange)
		}
		if err := c.inequivalent("subscription", spec.Name, queue.Spec.CompareEffect(spec.QueueSpec(), c.broker.durability)); err != nil {
			return nil, err
		}
		fresh = spec.Durable && !have.Durable
		have.Durable = have.Durable || spec.Durable
		spec = have
	}
	queue = v.install(tx, spec)
	c.expect(queue)
	for each := range queue.bindings {
		v.binders.note(tx, each, c.rights().permit.User)
	}
	if sharing := c.broker.sharing; fresh && sharing != nil {
		sharing.Subscribed(tx, queue)
	}
	return queue, nil
}

// declareSubscription is Subscribe for a client that can only declare queues. Without a topic it joins what is there.
func (c *Client) declareSubscription(tx *store.Tx, spec routing.QueueSpec) (*Queue, error) {
	name, shared := routing.SubscriptionOf(spec.Name)
	wanted := routing.SubscriptionSpec{Name: name, Exchange: "amq.topic", Topic: routing.ValueOf(spec.SubscriptionTopic), Durable: spec.Durable, Options: spec}
	switch queue := c.vhost.queues[spec.Name]; {
	case !shared:
		return nil, errs.Newf(errs.PreconditionFailed, "queue '%s' has the arguments of a subscription, so its name must start with '%s'", spec.Name, routing.SubscriptionQueuePrefix)
	case spec.SubscriptionTopic != nil:
	case queue == nil || queue.subscription == nil:
		return nil, errs.Newf(errs.PreconditionFailed, "there is no subscription '%s' in vhost '%s'; give 'x-subscription-topic' to make one", name, c.vhost.name)
	default:
		have := &queue.subscription.spec
		wanted.Exchange, wanted.Topic, wanted.Where = have.Exchange, have.Topic, have.Where
	}
	if spec.SubscriptionExchange != nil {
		wanted.Exchange = *spec.SubscriptionExchange
	}
	return c.subscribe(tx, wanted)
}

// Unsubscribe removes a subscription and its messages at every site, unless a member other than this client is active.
func (c *Client) Unsubscribe(name string) error {
	return c.broker.await(func(tx *store.Tx) (bool, error) {
		if err := c.rights().may(Configure, "queue", routing.SubscriptionQueue(name)); err != nil {
			return false, err
		}
		return true, c.vhost.unsubscribe(tx, name, c)
	})
}

func (v *vhost) unsubscribe(tx *store.Tx, name string, asker *Client) error {
	queue := v.queues[routing.SubscriptionQueue(name)]
	if queue == nil || queue.subscription == nil {
		return errs.Newf(errs.NotFound, "no subscription '%s' in vhost '%s'", name, v.name)
	}
	active := ""
	if others := len(queue.Consumers()); others > 1 || others == 1 && consumerOf(queue.Consumers()[0]).channel.client != asker {
		active = cmp.Or(v.broker.site, "this site")
	} else if sharing := v.broker.sharing; sharing != nil {
		active = sharing.Unsubscribe(tx, queue)
	}
	if active != "" {
		return errs.Newf(errs.PreconditionFailed, "subscription '%s' in vhost '%s' is in use: another member is active at %s", name, v.name, active)
	}
	v.deleteQueue(tx, queue)
	return nil
}
