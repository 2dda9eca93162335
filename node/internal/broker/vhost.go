package broker

import (
	"iter"
	"maps"
	"strings"
	"sync/atomic"

	"github.com/ferrymq/ferry/node/internal/alarm"
	"github.com/ferrymq/ferry/node/internal/dedupe"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

type (
	exchange = routing.Exchange[*Queue]
	binding  = routing.Binding[*Queue]
)

// vhost is a namespace of exchanges and queues.
type vhost struct {
	name          string
	broker        *Broker
	table         *routing.Table[*Queue]
	queues        map[string]*Queue
	retainedStore *retained.Store // nil until retained values are used
	binders       binders

	ids       *dedupe.IDs
	producers *dedupe.Producers

	quota   *quota.Vhost
	stalled stalled // by the rate of deliveries, or by memory
	resumer alarm.Alarm

	shared         subscriptionIndex
	sharedSessions map[string]int // how many lasting sessions have each of them, by ID

	// What the topology declares here, whether or not a client has since deleted it.
	declaredQueues   map[string]routing.QueueSpec
	declaredBindings []routing.BindingSpec
	bound            map[*binding]bool                         // those of them that have been made
	adopted          bool                                      // since the start
	clientArguments  atomic.Pointer[map[entryName]props.Table] // front ends read it without the lock
}

func (b *Broker) ensureVhost(name string) *vhost {
	host := b.vhosts[name]
	if host == nil {
		host = &vhost{name: name, broker: b, table: routing.NewTable[*Queue](name), binders: binders{vhost: name}, queues: map[string]*Queue{}, quota: b.quota.AddVhost(name)}
		b.vhosts[name] = host
		idList := "resends"
		if name != DefaultVhost {
			idList += "/" + name
		}
		host.ids, host.producers = dedupe.NewIDs(idList), dedupe.NewProducers(name)
		b.routable.Store(name, host)
	}
	return host
}

func (v *vhost) findExchange(name string) (*exchange, error) {
	if found := v.table.Exchanges[name]; found != nil {
		return found, nil
	}
	return nil, v.noExchange(name)
}

func (v *vhost) noExchange(name string) error {
	return errs.Newf(errs.NotFound, "no exchange '%s' in vhost '%s'", name, v.name)
}

func (v *vhost) addExchange(spec routing.ExchangeSpec) *exchange {
	v.quota.Count(quota.Exchanges, 1)
	return v.table.PutExchange(spec)
}

func (v *vhost) deleteExchange(tx *store.Tx, gone *exchange) {
	if v.table.Exchanges[gone.Spec.Name] != gone {
		return
	}
	v.table.RemoveExchange(gone.Spec.Name)
	v.quota.Count(quota.Exchanges, -1)
	gone.Forget(tx)
	if retained.Any(tx, v.name) {
		v.retained(tx).DropExchange(tx, gone.Spec.Name)
	}
	for _, each := range gone.Outgoing {
		v.unbind(tx, each)
	}
	for each := range gone.Incoming {
		v.unbind(tx, each)
	}
}

func (v *vhost) addQueue(tx *store.Tx, spec routing.QueueSpec) *Queue {
	added := &Queue{vhost: v, bindings: map[*binding]struct{}{}}
	added.Queue = v.broker.engine.NewQueue(tx, v.name, spec, queueOwner{added})
	v.queues[spec.Name] = added
	v.table.AddQueue(spec.Name, added)
	v.quota.Count(quota.Queues, 1)
	v.broker.observer.QueueChanged(tx)
	v.bindingsChanged(tx) // the default exchange now leads to it
	return added
}

func (v *vhost) deleteQueue(tx *store.Tx, gone *Queue) {
	if gone.Deleted() {
		return
	}
	v.broker.Inventory.totals.add(gone)
	delete(v.queues, gone.Spec.Name)
	v.table.RemoveQueue(gone.Spec.Name)
	v.quota.Count(quota.Queues, -1)
	if gone.owner != nil {
		delete(gone.owner.exclusive, gone)
	}
	readers := gone.Delete(tx)
	for _, each := range readers {
		c := consumerOf(each)
		c.leaveChannel()
		c.announceCancel()
	}
	v.quota.Count(quota.Consumers, -int64(len(readers)))
	if gone.Durable() {
		tx.Delete(queuePrefix + gone.StoreName())
	}
	for each := range gone.bindings {
		v.unbind(tx, each)
	}
	gone.notify(tx)
}

// bind finds or makes a binding whose ends exist.
func (v *vhost) bind(tx *store.Tx, spec routing.BindingSpec) *binding {
	added, isNew := v.table.Bind(spec, v.queues[spec.Target])
	if isNew {
		if added.Queue != nil {
			added.Queue.bindings[added] = struct{}{}
		}
		v.quota.Count(quota.Bindings, weightOf(spec.Key, added.Identity))
		v.bindingsChanged(tx)
	}
	return added
}

func (v *vhost) hasEnds(spec routing.BindingSpec) bool {
	if v.table.Exchanges[spec.Source] == nil {
		return false
	}
	if spec.ToExchange {
		return v.table.Exchanges[spec.Target] != nil
	}
	return v.queues[spec.Target] != nil
}

func (v *vhost) unbind(tx *store.Tx, gone *binding) {
	if v.table.Unbind(gone) {
		v.quota.Count(quota.Bindings, -weightOf(gone.Spec.Key, gone.Identity))
	}
	if gone.Queue != nil {
		delete(gone.Queue.bindings, gone)
	}
	v.disown(tx, gone)
	v.bindingsChanged(tx)
	if source := gone.Source; source.Spec.AutoDelete && len(source.Outgoing) == 0 {
		v.deleteExchange(tx, source)
	}
}

func (v *vhost) bindingsChanged(tx *store.Tx) {
	v.broker.observer.BindingsChanged(tx)
}

// disown withdraws the clients' claim on a binding. The topology may still have its own.
func (v *vhost) disown(tx *store.Tx, b *binding) {
	b.Forget(tx)
	v.binders.forget(tx, b)
}

// AddVhost makes a vhost, for a broker with no topology.
func (b *Broker) AddVhost(name string) {
	b.store.Update(func(*store.Tx) { b.ensureVhost(name) })
}

// weightOf is how many bindings one counts for, since each word of its key and each argument takes memory.
func weightOf(key, identity string) int64 {
	return int64(1 + strings.Count(key, ".")/16 + len(identity)/1024)
}

// admitBinding lets a binding that exists be made again.
func (v *vhost) admitBinding(spec routing.BindingSpec) error {
	if v.table.Exchanges[spec.Source].Outgoing[spec.Identity()] != nil {
		return nil
	}
	return v.quota.Admit(quota.Bindings, weightOf(spec.Key, spec.Identity()))
}

// unbindSome removes as many of some bindings as a budget allows, and reports whether that was all.
func (v *vhost) unbindSome(tx *store.Tx, bindings iter.Seq[*binding], budget *quota.Step) (done bool) {
	for each := range bindings {
		if !budget.Take(quota.OneDefinition) {
			return false
		}
		v.unbind(tx, each)
	}
	return true
}

// strip takes from a queue that is about to be deleted all that would make that one long transaction. It reports whether it is done.
func (v *vhost) strip(tx *store.Tx, q *Queue, budget *quota.Step) (done bool) {
	// A few bindings go together with their queue, so that a crash leaves both or neither.
	const few = 64
	if len(q.bindings) > few && !v.unbindSome(tx, maps.Keys(q.bindings), budget) {
		return false
	}
	return q.ForgetReturns(tx, budget) && budget.Take(quota.OneDefinition*max(len(q.bindings), 1))
}
