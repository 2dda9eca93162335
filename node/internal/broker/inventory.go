package broker

import (
	"cmp"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Scope narrows a listing. The zero value takes everything.
type Scope struct {
	Vhost string
	Name  string // of a queue or an exchange
}

// QueueDetails is a queue's definition and its state at one moment.
type QueueDetails struct {
	Vhost    string
	Spec     routing.QueueSpec
	Declared bool // by the topology
	Managed  bool // an MQTT session or a shared subscription made it, and keeps its bindings

	Ready, Unacked, Waiting, Delayed, Consumers int
	Bytes                                       int64
	Traffic                                     queue.Traffic
	Rates                                       queue.Rates
}

// ExchangeDetails is an exchange's definition.
type ExchangeDetails struct {
	Vhost    string
	Spec     routing.ExchangeSpec
	Declared bool // by the topology
}

// BindingDetails is a binding's definition.
type BindingDetails struct {
	Vhost string
	Spec  routing.BindingSpec
}

// ConsumerDetails is a consumer at one moment.
type ConsumerDetails struct {
	Vhost    string
	Spec     ConsumerSpec
	Client   *Client
	Channel  int
	Prefetch int
}

// ChannelDetails is a channel at one moment.
type ChannelDetails struct {
	ID, Consumers, Unacked, Prefetch int
	Confirming, Transactional        bool
}

// Vhosts names every vhost, in order.
func (b *Broker) Vhosts() (names []string) {
	b.store.Update(func(*store.Tx) { names = slices.Sorted(maps.Keys(b.vhosts)) })
	return names
}

// only narrows a map to one name, unless that is empty.
func only[T any](all map[string]*T, name string) map[string]*T {
	if name == "" {
		return all
	}
	if found := all[name]; found != nil {
		return map[string]*T{name: found}
	}
	return nil
}

func (b *Broker) eachVhost(scope Scope, visit func(*vhost)) {
	b.store.Update(func(*store.Tx) {
		for _, host := range only(b.vhosts, scope.Vhost) {
			visit(host)
		}
	})
}

// ListQueues describes queues, by vhost and name. Like the other listings, it sorts outside the store's lock.
func (b *Broker) ListQueues(scope Scope) (all []QueueDetails) {
	b.eachVhost(scope, func(host *vhost) {
		for _, q := range only(host.queues, scope.Name) {
			s := q.Status()
			all = append(all, QueueDetails{
				Vhost: host.name, Spec: q.Spec, Declared: q.declared, Managed: q.session != nil || q.subscription != nil,
				Ready: s.Ready, Unacked: s.Unacked, Waiting: s.Waiting, Delayed: s.Delayed, Consumers: s.Consumers, Bytes: s.Bytes, Traffic: s.Traffic, Rates: s.Rates,
			})
		}
	})
	slices.SortFunc(all, func(a, b QueueDetails) int {
		return cmp.Or(cmp.Compare(a.Vhost, b.Vhost), cmp.Compare(a.Spec.Name, b.Spec.Name))
	})
	return all
}

// ListExchanges describes exchanges, by vhost and name. The default exchange is among them.
func (b *Broker) ListExchanges(scope Scope) (all []ExchangeDetails) {
	b.eachVhost(scope, func(host *vhost) {
		if scope.Name == "" || scope.Name == defaultExchangeName {
			all = append(all, ExchangeDetails{host.name, routing.ExchangeSpec{Type: routing.Direct, Durable: true}, false})
		}
		for _, each := range only(host.table.Exchanges, scope.Name) {
			all = append(all, ExchangeDetails{host.name, each.Spec, each.Declared})
		}
	})
	slices.SortFunc(all, func(a, b ExchangeDetails) int {
		return cmp.Or(cmp.Compare(a.Vhost, b.Vhost), cmp.Compare(a.Spec.Name, b.Spec.Name))
	})
	return all
}

// ListBindings describes the bindings that wanted accepts, those of the default exchange too. Wanted runs under the store's lock.
func (b *Broker) ListBindings(vhostName string, wanted func(routing.BindingSpec) bool) (all []BindingDetails) {
	b.eachVhost(Scope{Vhost: vhostName}, func(host *vhost) {
		offer := func(spec routing.BindingSpec) {
			if wanted(spec) {
				all = append(all, BindingDetails{host.name, spec})
			}
		}
		for name, queue := range host.queues {
			if queue.session == nil {
				offer(routing.BindingSpec{Target: name, Key: name})
			}
		}
		for _, source := range host.table.Exchanges {
			for _, each := range source.Outgoing {
				offer(each.Spec)
			}
		}
	})
	slices.SortFunc(all, func(a, b BindingDetails) int {
		x, y := &a.Spec, &b.Spec
		if order := cmp.Or(cmp.Compare(a.Vhost, b.Vhost), cmp.Compare(x.Source, y.Source), cmp.Compare(x.Target, y.Target), cmp.Compare(x.Key, y.Key)); order != 0 {
			return order
		}
		return cmp.Compare(x.Identity(), y.Identity())
	})
	return all
}

// ListConsumers describes the consumers of queues, by vhost and queue.
func (b *Broker) ListConsumers(scope Scope) (all []ConsumerDetails) {
	b.eachVhost(scope, func(host *vhost) {
		for name, queue := range only(host.queues, scope.Name) {
			for _, each := range queue.Consumers() {
				c := consumerOf(each)
				spec := c.spec
				spec.Queue = name
				all = append(all, ConsumerDetails{host.name, spec, c.channel.client, c.channel.ID, c.Prefetch})
			}
		}
	})
	slices.SortStableFunc(all, func(a, b ConsumerDetails) int {
		return cmp.Or(cmp.Compare(a.Vhost, b.Vhost), cmp.Compare(a.Spec.Queue, b.Spec.Queue))
	})
	return all
}

// Describe lists a client's channels, and says whether it waits for room to publish.
func (c *Client) Describe() (channels []ChannelDetails, blocked bool) {
	c.broker.store.Update(func(*store.Tx) {
		blocked = c.blocked > 0
		for _, s := range c.channels {
			channels = append(channels, ChannelDetails{s.ID, len(s.consumers), s.holding(), s.consumerPrefetch, s.confirming, s.transaction != nil})
		}
	})
	return channels, blocked
}

// AtDiskLimit reports whether publishers wait for the disk limit of the node as a whole.
func (b *Broker) AtDiskLimit() (reached bool) {
	b.store.Update(func(*store.Tx) { reached = b.quota.AtDiskLimit() })
	return reached
}

// Arguments gives the queue's arguments as they were declared.
func (q QueueDetails) Arguments() props.Table {
	return q.Spec.Arguments.Or(q.Spec.Options(), q.Declared)
}

// Arguments gives the exchange's arguments as they were declared.
func (e ExchangeDetails) Arguments() props.Table {
	return e.Spec.Arguments.Or(e.Spec.Options(), e.Declared)
}
