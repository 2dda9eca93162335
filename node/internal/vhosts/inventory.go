package vhosts

import (
	"cmp"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Inventory describes what a broker holds, for operators, and keeps the counts that outlast a queue. It changes nothing else.
// Its methods take the store's lock, and sort only after they have let go of it.
type Inventory struct {
	store  *store.Store
	vhosts map[string]*Vhost // the set's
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

func (inv *Inventory) eachVhost(scope Scope, visit func(*Vhost)) {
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
			stored, _ := host.Resolve(scope.Name)
			some := only(host.Queues, stored)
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
				Vhost: q.Host.Name, Spec: q.Spec, Declared: q.declared, Managed: q.Session != nil || q.subscription != nil,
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
	inv.eachVhost(scope, func(host *Vhost) {
		if scope.Name == "" || scope.Name == DefaultExchangeName {
			all = append(all, ExchangeDetails{host.Name, routing.ExchangeSpec{Type: routing.Direct, Durable: true}, false})
		}
		for _, each := range only(host.Table.Exchanges, scope.Name) {
			all = append(all, ExchangeDetails{host.Name, each.Spec, each.Declared})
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
	names, bindings := map[string][]string{}, map[string][]*Binding{}
	inv.eachVhost(Scope{Vhost: vhostName}, func(host *Vhost) {
		queues, some := make([]string, 0, len(host.Queues)), []*Binding(nil)
		for name, queue := range host.Queues {
			if queue.Session == nil {
				queues = append(queues, name)
			}
		}
		for _, source := range host.Table.Exchanges {
			some = slices.AppendSeq(slices.Grow(some, len(source.Outgoing)), maps.Values(source.Outgoing))
		}
		names[host.Name], bindings[host.Name] = queues, some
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

// Arguments gives the queue's arguments as they were declared.
func (q QueueDetails) Arguments() props.Table {
	return q.Spec.Arguments.Or(q.Spec.Options(), q.Declared)
}

// Arguments gives the exchange's arguments as they were declared.
func (e ExchangeDetails) Arguments() props.Table {
	return e.Spec.Arguments.Or(e.Spec.Options(), e.Declared)
}

// EachQueue looks at the queues of a scope, under the lock and a step at a time.
func (inv *Inventory) EachQueue(scope Scope, look func(*Queue)) {
	inv.visit(inv.queuesIn(scope, nil), look)
}
