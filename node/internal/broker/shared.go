package broker

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/node/internal/acl"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// Subscribe makes a shared subscription, or joins the one with that name and filter. Members then consume spec.Queue().
// Asking for a durable one makes it so. One that is not durable waits for this client to consume, or to close.
func (c *Client) Subscribe(spec routing.SubscriptionSpec) (info vhosts.QueueInfo, err error) {
	c.warnOfNearMisses("subscription", spec.Name, spec.Options.Arguments, routing.QueueArgumentNames)
	var known bool
	err = c.broker.awaitUnlessStalled(&known, func(tx *store.Tx) (bool, error) {
		known = c.broker.Vhosts.SubscriptionQueue(tx, c.vhost.Name, spec.ID()) != nil
		queue, err := c.subscribe(tx, spec)
		if err == nil {
			info = queue.Info()
		}
		return true, err
	})
	return info, err
}

func (c *Client) subscribe(tx *store.Tx, spec routing.SubscriptionSpec) (*vhosts.Queue, error) {
	if err := cmp.Or(spec.Check(), c.rights().MaySubscribe(spec)); err != nil {
		return nil, err
	}
	if c.closed {
		return nil, errClosed
	}
	queue, err := c.owner.Subscribe(tx, spec)
	if err != nil {
		return nil, err
	}
	for each := range queue.Bindings {
		c.broker.Binders.Note(tx, c.vhost, each, c.User())
	}
	return queue, nil
}

// declareSubscription is Subscribe for a client that can only declare queues.
func (c *Client) declareSubscription(tx *store.Tx, spec routing.QueueSpec) (*vhosts.Queue, error) {
	wanted, err := c.owner.SubscriptionFor(spec)
	if err != nil {
		return nil, err
	}
	queue, err := c.subscribe(tx, wanted)
	if err == nil && spec.SubscriptionTopic != nil {
		c.owner.NoteDeclared(spec.Name, wanted.ID())
	}
	return queue, err
}

// Unsubscribe removes a subscription and its messages at every site, unless a member other than this client is active.
// It takes an ID, or a name that has one filter.
func (c *Client) Unsubscribe(name string) error {
	return c.broker.await(func(tx *store.Tx) (bool, error) {
		stored, ambiguous := c.owner.Resolve(routing.SubscriptionQueue(name))
		queue := c.vhost.Queues[stored]
		if queue == nil { // the name in an ID that leads nowhere
			first, _, _ := strings.Cut(name, "/")
			stored = routing.SubscriptionQueue(first)
		}
		if err := cmp.Or(c.rights().May(acl.Configure, "queue", stored), ambiguous); err != nil {
			return false, err
		}
		if queue == nil || !queue.IsSubscription() {
			return false, errs.Newf(errs.NotFound, "no subscription '%s' in vhost '%s'", name, c.vhost.Name)
		}
		return true, c.owner.Unsubscribe(tx, queue)
	})
}

// Subscriptions lists those of the client's vhost.
func (c *Client) Subscriptions() (all []vhosts.SubscriptionStatus) {
	c.broker.store.Update(func(tx *store.Tx) { all = c.broker.Vhosts.Subscriptions(tx) })
	return slices.DeleteFunc(all, func(each vhosts.SubscriptionStatus) bool { return each.Vhost != c.vhost.Name })
}
