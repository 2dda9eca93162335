package vhosts

import (
	"cmp"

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

// Subscribe makes a shared subscription whose spec has been checked, or joins the one with that name and filter.
func (o *Owner) Subscribe(tx *store.Tx, spec routing.SubscriptionSpec) (*Queue, error) {
	v := o.vhost
	source, err := v.FindExchange(spec.Exchange)
	queue := v.shared.byID[spec.ID()]
	switch {
	case spec.Exchange == "":
		return nil, ErrDefaultExchange
	case err != nil:
		return nil, err
	case source.Spec.Type == routing.Headers:
		return nil, errs.Newf(errs.PreconditionFailed, "exchange '%s' routes by headers, and a subscription needs one that routes by key", spec.Exchange)
	case match.ChoosesOne(source.Spec.Type):
		return nil, errs.Newf(errs.PreconditionFailed, "exchange '%s' is of type %s, and a subscription needs one that routes by key", spec.Exchange, source.Spec.Type)
	case queue != nil:
	case len(v.shared.byID) >= maxSubscriptions:
		return nil, errs.Newf(errs.PreconditionFailed, "vhost '%s' already has %d subscriptions; remove some", v.Name, maxSubscriptions)
	case v.isOrdinaryQueue(routing.SubscriptionQueue(spec.Name)):
		return nil, errs.Newf(errs.PreconditionFailed, "queue '%s' in vhost '%s' is not a subscription", routing.SubscriptionQueue(spec.Name), v.Name)
	case v.nameForQueue(&spec) == "" || v.shared.byID[spec.Name] != nil || v.shared.byName[spec.ID()] != nil:
		return nil, errs.Newf(errs.PreconditionFailed, "subscription '%s' to topic '%s' could be mistaken for another in vhost '%s'; use another name", spec.Name, spec.Topic, v.Name)
	}
	fresh := queue == nil
	if fresh {
		if err := v.Quota.Admit(quota.Queues, 1); err != nil {
			return nil, err
		}
	}
	if queue != nil {
		have := queue.subscription.spec
		if err := v.Inequivalent("subscription", spec.Name, queue.Spec.CompareEffect(spec.QueueSpec(), v.set.durability)); err != nil {
			return nil, err
		}
		fresh = spec.Durable && !have.Durable
		have.Durable = have.Durable || spec.Durable
		spec = have
	}
	queue = v.install(tx, spec)
	o.expect(queue)
	if sharing := v.set.sharing; fresh && sharing != nil {
		sharing.Subscribed(tx, queue)
	}
	return queue, nil
}

// SubscriptionFor gives the subscription that the declaration of a queue means. Without a topic, that is the one which is there.
func (o *Owner) SubscriptionFor(spec routing.QueueSpec) (routing.SubscriptionSpec, error) {
	name, shared := routing.SubscriptionOf(spec.Name)
	wanted := routing.SubscriptionSpec{Name: name, Exchange: "amq.topic", Topic: routing.ValueOf(spec.SubscriptionTopic), Durable: spec.Durable, Options: spec}
	stored, ambiguous := o.Resolve(spec.Name)
	if queue := o.vhost.shared.byID[name]; queue != nil {
		wanted.Name = queue.subscription.spec.Name
	}
	switch queue := o.vhost.Queues[stored]; {
	case !shared:
		return wanted, errs.Newf(errs.PreconditionFailed, "queue '%s' has the arguments of a subscription, so its name must start with '%s'", spec.Name, routing.SubscriptionQueuePrefix)
	case spec.SubscriptionTopic != nil:
	case ambiguous != nil:
		return wanted, ambiguous
	case queue == nil || queue.subscription == nil:
		return wanted, errs.Newf(errs.PreconditionFailed, "there is no subscription '%s' in vhost '%s'; give 'x-subscription-topic' to make one", name, o.vhost.Name)
	default:
		have := &queue.subscription.spec
		wanted.Exchange, wanted.Topic, wanted.Where = have.Exchange, have.Topic, have.Where
	}
	if spec.SubscriptionExchange != nil {
		wanted.Exchange = *spec.SubscriptionExchange
	}
	if wanted.Name != name && wanted.ID() != name {
		return wanted, errs.Newf(errs.PreconditionFailed, "queue '%s' is a subscription with another filter than these arguments give", spec.Name)
	}
	return wanted, nil
}

// Unsubscribe removes a subscription at every site, unless a member other than this owner is active.
func (o *Owner) Unsubscribe(tx *store.Tx, queue *Queue) error {
	v, active := o.vhost, ""
	if others := queue.ConsumerCount(); others > 1 || others == 1 && o.consumes[queue] == 0 {
		active = cmp.Or(v.set.site, "this site")
	} else if sharing := v.set.sharing; sharing != nil {
		active = sharing.Unsubscribe(tx, queue)
	}
	if active != "" {
		return errs.Newf(errs.PreconditionFailed, "subscription '%s' in vhost '%s' is in use: another member is active at %s", queue.subscription.spec.Name, v.Name, active)
	}
	v.DeleteQueue(tx, queue)
	return nil
}

// CountSession keeps the number of lasting sessions that have the shared subscription with an ID.
func (v *Vhost) CountSession(id string, change int) {
	if put(&v.sharedSessions, id, v.sharedSessions[id]+change); v.sharedSessions[id] == 0 {
		delete(v.sharedSessions, id)
	}
	if queue := v.shared.byID[id]; queue != nil {
		queue.Touch() // so that the other sites hear of it
	}
}

// Awaited reports whether a lasting session at any site has the shared subscription with an ID.
func (v *Vhost) Awaited(tx *store.Tx, id string) bool {
	queue, sharing := v.shared.byID[id], v.set.sharing
	return v.sharedSessions[id] > 0 || queue != nil && sharing != nil && sharing.HasSessionsElsewhere(tx, queue)
}

// IsSubscription reports whether the queue serves a shared subscription.
func (q *Queue) IsSubscription() bool { return q.subscription != nil }
