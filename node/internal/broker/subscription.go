package broker

import (
	"cmp"
	"strings"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
)

const (
	subscriptionQueuePrefix = "$share/"
	subscriptionPrefix      = "broker/subscription/"

	maxSubscriptions = 10_000 // that clients may bring one vhost up to
	maxNameBytes     = 255
)

// SubscriptionSpec describes a shared subscription. Its exchange and topic are what make two of one name the same.
type SubscriptionSpec struct {
	Name     string
	Exchange string
	Topic    string    // a binding key
	Durable  bool      // it outlasts its last member
	Options  QueueSpec // of its queue at each site; the name and the flags do not count
}

// SubscriptionQueue names the queue that a subscription's members consume.
func SubscriptionQueue(name string) string { return subscriptionQueuePrefix + name }

// SubscriptionOf names the subscription that a queue's name belongs to.
func SubscriptionOf(queue string) (name string, ok bool) {
	return strings.CutPrefix(queue, subscriptionQueuePrefix)
}

// SameTopic reports whether two subscriptions take the same messages.
func (s *SubscriptionSpec) SameTopic(other *SubscriptionSpec) bool {
	return s.Exchange == other.Exchange && s.Topic == other.Topic
}

// Table is the form in which a subscription is stored and signalled.
func (s *SubscriptionSpec) Table() props.Table {
	table := props.Table{
		{Name: "name", Value: s.Name}, {Name: "exchange", Value: s.Exchange}, {Name: "topic", Value: s.Topic}, {Name: "durable", Value: s.Durable},
	}
	for _, option := range s.Options.options() {
		if option.Value != nil {
			table = append(table, option)
		}
	}
	return table
}

// ReadSubscription reads what Table wrote.
func ReadSubscription(t props.Table) SubscriptionSpec {
	return SubscriptionSpec{Name: text(t, "name"), Exchange: text(t, "exchange"), Topic: text(t, "topic"), Durable: flag(t, "durable"), Options: readQueueSpec(t)}
}

// queueSpec is durable even where the subscription is not, since its members may be at a site that is still up.
func (s *SubscriptionSpec) queueSpec() QueueSpec {
	spec := s.Options
	spec.Name, spec.Durable, spec.AutoDelete, spec.Exclusive = SubscriptionQueue(s.Name), true, false, false
	spec.SubscriptionExchange, spec.SubscriptionTopic = nil, nil
	spec.Arguments = "" // other sites learn only the options
	return spec
}

func (s *SubscriptionSpec) check() error {
	refuse := func(format string, args ...any) error {
		return errorf(PreconditionFailed, "invalid subscription '%.255s': "+format, append([]any{s.Name}, args...)...)
	}
	switch o := &s.Options; {
	case s.Name == "" || len(SubscriptionQueue(s.Name)) > maxNameBytes:
		return refuse("its name must have 1 to %d bytes", maxNameBytes-len(subscriptionQueuePrefix))
	case len(s.Topic) > maxNameBytes:
		return refuse("its topic must have at most %d bytes", maxNameBytes)
	case o.Exclusive, o.AutoDelete && s.Durable:
		return refuse("it cannot be exclusive, nor both durable and auto-delete")
	case o.is(Stream), o.Expires != nil, valueOf(o.SingleActive), o.GroupBy != nil:
		return refuse("a stream, 'x-expires', 'x-single-active-consumer' and 'x-group-by' cannot hold across sites")
	case o.DeadLetterKey != nil && o.DeadLetter == nil:
		return refuse("it has a dead-letter routing key and no dead-letter exchange")
	}
	return nil
}

// Subscribe makes a shared subscription, or checks that it exists with that topic, and names the queue to consume.
// Asking for a durable one makes it so. One that is not durable waits for this client to consume, or to close.
func (c *Client) Subscribe(spec SubscriptionSpec) (info QueueInfo, err error) {
	var known bool
	err = c.broker.awaitUnlessStalled(&known, func(tx *store.Tx) (bool, error) {
		known = c.vhost.queues[SubscriptionQueue(spec.Name)] != nil
		queue, err := c.subscribe(tx, spec)
		if err == nil {
			info = QueueInfo{Name: queue.spec.Name, Ready: queue.admitted(), Consumers: len(queue.consumers)}
		}
		return true, err
	})
	return info, err
}

func (c *Client) subscribe(tx *store.Tx, spec SubscriptionSpec) (*Queue, error) {
	if err := cmp.Or(spec.check(), c.maySubscribe(spec)); err != nil {
		return nil, err
	}
	v := c.vhost
	source, err := v.findExchange(spec.Exchange)
	queue := v.queues[SubscriptionQueue(spec.Name)]
	switch {
	case c.closed:
		return nil, errClosed
	case spec.Exchange == "":
		return nil, errDefaultExchange
	case err != nil:
		return nil, err
	case source.spec.Type == Headers:
		return nil, errorf(PreconditionFailed, "exchange '%s' routes by headers, and a subscription needs one that routes by key", spec.Exchange)
	case queue == nil && v.subscriptions >= maxSubscriptions:
		return nil, errorf(PreconditionFailed, "vhost '%s' already has %d subscriptions; remove some", v.name, maxSubscriptions)
	case queue != nil && queue.subscription == nil:
		return nil, errorf(PreconditionFailed, "queue '%s' in vhost '%s' is not a subscription", queue.spec.Name, v.name)
	}
	fresh := queue == nil
	if fresh {
		if err := v.admit(Queues, 1); err != nil {
			return nil, err
		}
	}
	if queue != nil {
		have := queue.subscription.spec
		if !have.SameTopic(&spec) {
			return nil, errorf(PreconditionFailed, "subscription '%s' in vhost '%s' is to topic '%s' of exchange '%s'; use another name, or remove it first",
				spec.Name, v.name, have.Topic, have.Exchange)
		}
		if err := c.inequivalent("subscription", spec.Name, queue.spec.compareEffect(spec.queueSpec(), c.broker.durability)); err != nil {
			return nil, err
		}
		fresh = spec.Durable && !have.Durable
		have.Durable = have.Durable || spec.Durable
		spec = have
	}
	queue = v.install(tx, spec)
	c.expect(queue)
	for each := range queue.bindings {
		v.binders.note(tx, each, c.permit.User)
	}
	if sharing := c.broker.sharing; fresh && sharing != nil {
		sharing.Subscribed(tx, queue)
	}
	return queue, nil
}

// declareSubscription is Subscribe for a client that can only declare queues. Without a topic it joins what is there.
func (c *Client) declareSubscription(tx *store.Tx, spec QueueSpec) (*Queue, error) {
	name, shared := SubscriptionOf(spec.Name)
	wanted := SubscriptionSpec{Name: name, Exchange: "amq.topic", Topic: valueOf(spec.SubscriptionTopic), Durable: spec.Durable, Options: spec}
	switch queue := c.vhost.queues[spec.Name]; {
	case !shared:
		return nil, errorf(PreconditionFailed, "queue '%s' has the arguments of a subscription, so its name must start with '%s'", spec.Name, subscriptionQueuePrefix)
	case spec.SubscriptionTopic != nil:
	case queue == nil || queue.subscription == nil:
		return nil, errorf(PreconditionFailed, "there is no subscription '%s' in vhost '%s'; give 'x-subscription-topic' to make one", name, c.vhost.name)
	default:
		wanted.Exchange, wanted.Topic = queue.subscription.spec.Exchange, queue.subscription.spec.Topic
	}
	if spec.SubscriptionExchange != nil {
		wanted.Exchange = *spec.SubscriptionExchange
	}
	return c.subscribe(tx, wanted)
}

// Unsubscribe removes a subscription and its messages at every site, unless a member other than this client is active.
func (c *Client) Unsubscribe(name string) error {
	return c.broker.await(func(tx *store.Tx) (bool, error) {
		if err := c.may(Configure, "queue", SubscriptionQueue(name)); err != nil {
			return false, err
		}
		return true, c.vhost.unsubscribe(tx, name, c)
	})
}

func (v *vhost) unsubscribe(tx *store.Tx, name string, asker *Client) error {
	queue := v.queues[SubscriptionQueue(name)]
	if queue == nil || queue.subscription == nil {
		return errorf(NotFound, "no subscription '%s' in vhost '%s'", name, v.name)
	}
	active := ""
	if others := len(queue.consumers); others > 1 || others == 1 && queue.consumers[0].session.client != asker {
		active = cmp.Or(v.broker.site, "this site")
	} else if sharing := v.broker.sharing; sharing != nil {
		active = sharing.Unsubscribe(tx, queue)
	}
	if active != "" {
		return errorf(PreconditionFailed, "subscription '%s' in vhost '%s' is in use: another member is active at %s", name, v.name, active)
	}
	v.deleteQueue(tx, queue)
	return nil
}
