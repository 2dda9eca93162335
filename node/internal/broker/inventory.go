package broker

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Inventory describes what a broker holds, for operators, and keeps the counts that outlast a queue. It changes nothing else.
// Its methods take the store's lock, and sort only after they have let go of it.
type Inventory struct {
	store  *store.Store
	vhosts map[string]*vhost // the broker's
	totals Totals            // but for what the living queues have counted
	meter  queue.Meter       // of the totals
}

// stepQueues is how many queues or consumers one transaction describes.
const stepQueues = 512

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
	Holding  int           // unsettled deliveries
	Timeout  time.Duration // 0: none
	Standby  bool          // another is its queue's single active consumer
}

// ChannelDetails is a channel at one moment.
type ChannelDetails struct {
	ID, Consumers, Unacked, Unconfirmed, Prefetch int
	Confirming, Transactional                     bool
}

// Vhosts names every vhost, in order.
func (inv *Inventory) Vhosts() (names []string) {
	inv.store.Update(func(*store.Tx) { names = slices.Sorted(maps.Keys(inv.vhosts)) })
	return names
}

// HasVhost reports whether a vhost exists.
func (inv *Inventory) HasVhost(name string) (exists bool) {
	inv.store.Update(func(*store.Tx) { exists = inv.vhosts[name] != nil })
	return exists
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

func (inv *Inventory) eachVhost(scope Scope, visit func(*vhost)) {
	inv.store.Update(func(*store.Tx) {
		for _, host := range only(inv.vhosts, scope.Vhost) {
			visit(host)
		}
	})
}

// queuesIn lists the queues of a scope. If also is not nil, it runs in the same transaction.
func (inv *Inventory) queuesIn(scope Scope, also func()) (all []*Queue) {
	inv.store.Update(func(*store.Tx) {
		for _, host := range only(inv.vhosts, scope.Vhost) {
			stored, _ := host.resolve(scope.Name)
			some := only(host.queues, stored)
			all = slices.AppendSeq(slices.Grow(all, len(some)), maps.Values(some))
		}
		if also != nil {
			also()
		}
	})
	return all
}

// visit looks at queues a step at a time, so that thousands of them hold up no publisher. Some may be deleted meanwhile.
func (inv *Inventory) visit(queues []*Queue, look func(*Queue)) {
	for step := range slices.Chunk(queues, stepQueues) {
		inv.store.Update(func(*store.Tx) {
			for _, q := range step {
				look(q)
			}
		})
	}
}

// Queues describes queues, by vhost and name.
func (inv *Inventory) Queues(scope Scope) (all []QueueDetails) {
	queues := inv.queuesIn(scope, nil)
	all = slices.Grow(all, len(queues))
	inv.visit(queues, func(q *Queue) {
		if s := q.Status(); !q.Deleted() {
			all = append(all, QueueDetails{
				Vhost: q.vhost.name, Spec: q.Spec, Declared: q.declared, Managed: q.session != nil || q.subscription != nil,
				Ready: s.Ready, Unacked: s.Unacked, Waiting: s.Waiting, Delayed: s.Delayed, Consumers: s.Consumers, Bytes: s.Bytes, Traffic: s.Traffic, Rates: s.Rates,
			})
		}
	})
	slices.SortFunc(all, func(a, b QueueDetails) int {
		return cmp.Or(cmp.Compare(a.Vhost, b.Vhost), cmp.Compare(a.Spec.Name, b.Spec.Name))
	})
	return all
}

// Exchanges describes exchanges, by vhost and name. The default exchange is among them.
func (inv *Inventory) Exchanges(scope Scope) (all []ExchangeDetails) {
	inv.eachVhost(scope, func(host *vhost) {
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

// Bindings describes the bindings that wanted accepts, those of the default exchange too.
func (inv *Inventory) Bindings(vhostName string, wanted func(routing.BindingSpec) bool) (all []BindingDetails) {
	// A binding's spec never changes, so only the pointers are gathered under the lock.
	names, bindings := map[string][]string{}, map[string][]*binding{}
	inv.eachVhost(Scope{Vhost: vhostName}, func(host *vhost) {
		queues, some := make([]string, 0, len(host.queues)), []*binding(nil)
		for name, queue := range host.queues {
			if queue.session == nil {
				queues = append(queues, name)
			}
		}
		for _, source := range host.table.Exchanges {
			some = slices.AppendSeq(slices.Grow(some, len(source.Outgoing)), maps.Values(source.Outgoing))
		}
		names[host.name], bindings[host.name] = queues, some
	})
	for host, queues := range names {
		offer := func(spec routing.BindingSpec) {
			if wanted(spec) {
				all = append(all, BindingDetails{host, spec})
			}
		}
		for _, name := range queues {
			offer(routing.BindingSpec{Target: name, Key: name})
		}
		for _, each := range bindings[host] {
			offer(each.Spec)
		}
	}
	slices.SortFunc(all, func(a, b BindingDetails) int {
		x, y := &a.Spec, &b.Spec
		if order := cmp.Or(cmp.Compare(a.Vhost, b.Vhost), cmp.Compare(x.Source, y.Source), cmp.Compare(x.Target, y.Target), cmp.Compare(x.Key, y.Key)); order != 0 {
			return order
		}
		return cmp.Compare(x.Identity(), y.Identity())
	})
	return all
}

// Consumers describes the consumers of queues, by vhost and queue.
func (inv *Inventory) Consumers(scope Scope) (all []ConsumerDetails) {
	queues := inv.queuesIn(scope, nil)
	all = slices.Grow(all, len(queues))
	inv.visit(queues, func(q *Queue) { all = appendConsumers(all, q, math.MaxInt) })
	slices.SortStableFunc(all, func(a, b ConsumerDetails) int {
		return cmp.Or(cmp.Compare(a.Vhost, b.Vhost), cmp.Compare(a.Spec.Queue, b.Spec.Queue))
	})
	return all
}

// ConsumersOf lists the first few consumers of one queue, and counts them all.
func (inv *Inventory) ConsumersOf(vhost, name string, limit int) (some []ConsumerDetails, total int) {
	inv.store.Update(func(*store.Tx) {
		if host := inv.vhosts[vhost]; host != nil && host.lookUp(name) != nil {
			q := host.lookUp(name)
			some, total = appendConsumers(nil, q, limit), q.ConsumerCount()
		}
	})
	return some, total
}

func appendConsumers(all []ConsumerDetails, q *Queue, limit int) []ConsumerDetails {
	for each := range q.Consumers {
		if limit--; limit < 0 {
			break
		}
		c := consumerOf(each)
		spec := c.spec
		spec.Queue = q.Name()
		standby := routing.ValueOf(q.Spec.SingleActive) && each != q.OldestConsumer()
		all = append(all, ConsumerDetails{q.vhost.name, spec, c.channel.client, c.channel.ID, c.Prefetch, c.Holding(), c.timeout(), standby})
	}
	return all
}

// Describe lists a client's channels, and says whether it waits for room to publish.
func (c *Client) Describe() (channels []ChannelDetails, blocked bool) {
	c.broker.store.Update(func(*store.Tx) {
		blocked = c.blocked > 0
		for _, s := range c.channels {
			channels = append(channels, ChannelDetails{s.ID, len(s.consumers), s.holding(), s.unconfirmed(), s.consumerPrefetch, s.confirming, s.transaction != nil})
		}
	})
	return channels, blocked
}

// Arguments gives the queue's arguments as they were declared.
func (q QueueDetails) Arguments() props.Table {
	return q.Spec.Arguments.Or(q.Spec.Options(), q.Declared)
}

// Arguments gives the exchange's arguments as they were declared.
func (e ExchangeDetails) Arguments() props.Table {
	return e.Spec.Arguments.Or(e.Spec.Options(), e.Declared)
}
