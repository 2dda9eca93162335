package broker

import (
	"cmp"
	"strings"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology/match"
)

const (
	subscriptionPrefix = "broker/subscription/"
	maxSubscriptions   = 10_000 // that clients may bring one vhost up to
)

// Subscribe makes a shared subscription, or joins the one with that name and filter. Members then consume spec.Queue().
// Asking for a durable one makes it so. One that is not durable waits for this client to consume, or to close.
func (c *Client) Subscribe(spec routing.SubscriptionSpec) (info QueueInfo, err error) {
	c.warnOfNearMisses("subscription", spec.Name, spec.Options.Arguments, routing.QueueArgumentNames)
	var known bool
	err = c.broker.awaitUnlessStalled(&known, func(tx *store.Tx) (bool, error) {
		known = c.vhost.shared.byID[spec.ID()] != nil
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
	queue := v.shared.byID[spec.ID()]
	switch {
	case c.closed:
		return nil, errClosed
	case spec.Exchange == "":
		return nil, errDefaultExchange
	case err != nil:
		return nil, err
	case source.Spec.Type == routing.Headers:
		return nil, errs.Newf(errs.PreconditionFailed, "exchange '%s' routes by headers, and a subscription needs one that routes by key", spec.Exchange)
	case match.ChoosesOne(source.Spec.Type):
		return nil, errs.Newf(errs.PreconditionFailed, "exchange '%s' is of type %s, and a subscription needs one that routes by key", spec.Exchange, source.Spec.Type)
	case queue != nil:
	case len(v.shared.byID) >= maxSubscriptions:
		return nil, errs.Newf(errs.PreconditionFailed, "vhost '%s' already has %d subscriptions; remove some", v.name, maxSubscriptions)
	case v.isOrdinaryQueue(routing.SubscriptionQueue(spec.Name)):
		return nil, errs.Newf(errs.PreconditionFailed, "queue '%s' in vhost '%s' is not a subscription", routing.SubscriptionQueue(spec.Name), v.name)
	case v.nameForQueue(&spec) == "" || v.shared.byID[spec.Name] != nil || v.shared.byName[spec.ID()] != nil:
		return nil, errs.Newf(errs.PreconditionFailed, "subscription '%s' to topic '%s' could be mistaken for another in vhost '%s'; use another name", spec.Name, spec.Topic, v.name)
	}
	fresh := queue == nil
	if fresh {
		if err := v.quota.Admit(quota.Queues, 1); err != nil {
			return nil, err
		}
	}
	if queue != nil {
		have := queue.subscription.spec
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
	stored, ambiguous := c.resolve(spec.Name)
	if queue := c.vhost.shared.byID[name]; queue != nil {
		wanted.Name = queue.subscription.spec.Name
	}
	switch queue := c.vhost.queues[stored]; {
	case !shared:
		return nil, errs.Newf(errs.PreconditionFailed, "queue '%s' has the arguments of a subscription, so its name must start with '%s'", spec.Name, routing.SubscriptionQueuePrefix)
	case spec.SubscriptionTopic != nil:
	case ambiguous != nil:
		return nil, ambiguous
	case queue == nil || queue.subscription == nil:
		return nil, errs.Newf(errs.PreconditionFailed, "there is no subscription '%s' in vhost '%s'; give 'x-subscription-topic' to make one", name, c.vhost.name)
	default:
		have := &queue.subscription.spec
		wanted.Exchange, wanted.Topic, wanted.Where = have.Exchange, have.Topic, have.Where
	}
	if spec.SubscriptionExchange != nil {
		wanted.Exchange = *spec.SubscriptionExchange
	}
	if wanted.Name != name && wanted.ID() != name {
		return nil, errs.Newf(errs.PreconditionFailed, "queue '%s' is a subscription with another filter than these arguments give", spec.Name)
	}
	queue, err := c.subscribe(tx, wanted)
	if err == nil && spec.SubscriptionTopic != nil {
		c.noteDeclared(spec.Name, queue.subscription.id)
	}
	return queue, err
}

// Unsubscribe removes a subscription and its messages at every site, unless a member other than this client is active.
// It takes an ID, or a name that has one filter.
func (c *Client) Unsubscribe(name string) error {
	return c.broker.await(func(tx *store.Tx) (bool, error) {
		stored, ambiguous := c.resolve(routing.SubscriptionQueue(name))
		queue := c.vhost.queues[stored]
		if queue == nil { // the name in an ID that leads nowhere
			first, _, _ := strings.Cut(name, "/")
			stored = routing.SubscriptionQueue(first)
		}
		if err := cmp.Or(c.rights().may(Configure, "queue", stored), ambiguous); err != nil {
			return false, err
		}
		if queue == nil || queue.subscription == nil {
			return false, errs.Newf(errs.NotFound, "no subscription '%s' in vhost '%s'", name, c.vhost.name)
		}
		return true, c.vhost.unsubscribe(tx, queue, c)
	})
}

func (v *vhost) unsubscribe(tx *store.Tx, queue *Queue, asker *Client) error {
	active := ""
	if others := queue.ConsumerCount(); others > 1 || others == 1 && consumerOf(queue.OldestConsumer()).channel.client != asker {
		active = cmp.Or(v.broker.site, "this site")
	} else if sharing := v.broker.sharing; sharing != nil {
		active = sharing.Unsubscribe(tx, queue)
	}
	if active != "" {
		return errs.Newf(errs.PreconditionFailed, "subscription '%s' in vhost '%s' is in use: another member is active at %s", queue.subscription.spec.Name, v.name, active)
	}
	v.deleteQueue(tx, queue)
	return nil
}
