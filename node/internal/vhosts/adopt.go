package vhosts

import (
	"reflect"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology/match"
)

// Adopt brings the broker in line with the topology, by vhost. It never loses a
// message: a queue that is no longer declared but still in use stays, as if a
// client had made it, and so does an exchange that clients have bound.
func (set *Set) Adopt(tx *store.Tx, topology map[string]*routing.Declared) {
	for name := range topology {
		set.Ensure(name)
	}
	for name, host := range set.vhosts {
		declared := topology[name]
		if declared == nil {
			declared = &routing.Declared{}
		}
		host.adopt(tx, declared)
	}
	set.engine.Resume()
}

func (v *Vhost) adopt(tx *store.Tx, declared *routing.Declared) {
	v.clientArguments.Store(new(clientArgumentsOf(declared)))
	exchanges := map[string]bool{}
	for _, spec := range declared.Exchanges {
		if match.StandardType(spec.Name) == "" {
			exchanges[spec.Name] = true
			v.adoptExchange(tx, spec)
		}
	}
	v.declaredQueues = map[string]routing.QueueSpec{}
	for _, spec := range declared.Queues {
		v.declaredQueues[spec.Name] = spec
		v.adoptQueue(tx, spec)
	}
	v.declaredBindings = declared.Bindings
	before := v.bound
	v.addDeclaredBindings(tx)
	for each := range before {
		if each.Declared && !v.bound[each] && each.Source.Outgoing[each.Identity] == each {
			if each.Declared = false; !each.ByClient {
				v.Unbind(tx, each)
			}
		}
	}
	first := !v.adopted
	v.adopted = true
	for name, queue := range v.Queues {
		if queue.watched {
			queue.watched = false
			queue.Use(tx) // so that it does not expire before it is watched again
		}
		// A topology changes nothing for most of the clients' queues, of which there may be very many.
		if !first && !queue.declared && queue.subscription == nil {
			continue
		}
		queue.Touch()
		if _, ok := v.declaredQueues[name]; queue.declared && !ok {
			queue.declared, queue.typePending = false, false
			queue.Spec.Arguments = "" // they need not be what is in effect
			queue.Save(tx)
			if queue.Empty() && queue.ConsumerCount() == 0 && len(queue.Bindings) == 0 {
				v.DeleteQueue(tx, queue)
			}
		}
	}
	for name, each := range v.Table.Exchanges {
		if each.Declared && !exchanges[name] {
			each.Declared, each.Spec.Arguments = false, ""
			each.Save(tx)
			if len(each.Outgoing) == 0 && len(each.Incoming) == 0 {
				v.DeleteExchange(tx, each)
			}
		}
	}
}

func (v *Vhost) adoptExchange(tx *store.Tx, spec routing.ExchangeSpec) {
	adopted := v.Table.Exchanges[spec.Name]
	switch {
	case adopted == nil:
		adopted = v.AddExchange(spec)
	case adopted.Declared && adopted.Spec == spec:
		return
	default:
		v.Table.PutExchange(spec)
	}
	adopted.Declared = true
	adopted.Save(tx)
	// Bindings that were transient along with it are durable now.
	for _, each := range adopted.Outgoing {
		each.Save(tx)
	}
	for each := range adopted.Incoming {
		each.Save(tx)
	}
	v.bindingsChanged(tx)
}

func (v *Vhost) adoptQueue(tx *store.Tx, spec routing.QueueSpec) *Queue {
	adopted := v.Queues[spec.Name]
	if adopted == nil {
		adopted = v.AddQueue(tx, spec)
	} else if adopted.Spec.Promoted || !adopted.declared && adopted.Spec.Is(routing.Quorum) {
		spec = spec.Promote()
	}
	adopted.typePending = spec.Is(routing.Stream) != adopted.Spec.Is(routing.Stream) && adopted.inUse()
	if adopted.typePending {
		spec = adopted.Spec
		spec.Durable, spec.Exclusive, spec.AutoDelete, spec.Expires = true, false, false, nil
	}
	if adopted.declared && reflect.DeepEqual(adopted.Spec, spec) {
		return adopted
	}
	if adopted.Owner != nil {
		delete(adopted.Owner.Exclusive, adopted)
	}
	adopted.declared, adopted.Owner = true, nil
	adopted.Respecify(tx, spec)
	for each := range adopted.Consumers {
		if each.Selector != nil && spec.GroupBy != nil { // it would break the order of the groups
			each.Receiver.(Consumer).Evict(tx)
		}
	}
	adopted.Save(tx)
	for each := range adopted.Bindings {
		each.Save(tx)
	}
	return adopted
}

// changeTypeIfIdle finishes a change to or from a stream, which had to wait because the two store their messages differently.
func (q *Queue) changeTypeIfIdle(tx *store.Tx) {
	if !q.inUse() {
		q.Host.adoptQueue(tx, q.Host.declaredQueues[q.Spec.Name])
		q.Host.bindingsChanged(tx)
	}
}

func (q *Queue) inUse() bool { return !q.Empty() || q.ConsumerCount() > 0 }

func (v *Vhost) addDeclaredBindings(tx *store.Tx) {
	v.bound = map[*Binding]bool{}
	for _, spec := range v.declaredBindings {
		if v.hasEnds(spec) {
			each := v.Bind(tx, spec)
			each.Declared, v.bound[each] = true, true
		}
	}
}

func clientArgumentsOf(d *routing.Declared) map[entryName]props.Table {
	all := map[entryName]props.Table{}
	for _, spec := range d.Exchanges {
		all[entryName{false, spec.Name}] = spec.Arguments.Table()
	}
	for _, spec := range d.Queues {
		all[entryName{true, spec.Name}] = spec.Arguments.Table()
	}
	return all
}
