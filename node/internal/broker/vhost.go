package broker

import (
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/node/internal/dedupe"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// vhost is a namespace of exchanges and queues.
type vhost struct {
	name          string
	broker        *Broker
	exchanges     map[string]*exchange
	queues        map[string]*Queue
	retainedStore *retained.Store // nil until retained values are used
	binders       binders

	ids       *dedupe.IDs
	producers *dedupe.Producers

	quota   *quota.Vhost
	stalled stalled // by the rate of deliveries, or by memory
	resumer *time.Timer

	subscriptions  int
	sharedSessions map[string]int       // how many lasting sessions have each of them, by name
	expected       map[*Client][]*Queue // see Client.expect

	// What the topology declares here, whether or not a client has since deleted it.
	declaredQueues   map[string]routing.QueueSpec
	declaredBindings []routing.BindingSpec
	clientArguments  atomic.Pointer[map[entryName]props.Table] // front ends read it without the lock
}

func (b *Broker) ensureVhost(name string) *vhost {
	host := b.vhosts[name]
	if host == nil {
		host = &vhost{name: name, broker: b, exchanges: map[string]*exchange{}, queues: map[string]*Queue{}, quota: b.quota.AddVhost(name)}
		b.vhosts[name] = host
		idList := "resends"
		if name != DefaultVhost {
			idList += "/" + name
		}
		host.ids, host.producers = dedupe.NewIDs(idList), dedupe.NewProducers(name)
		for _, name := range routing.StandardExchanges() {
			host.addExchange(routing.ExchangeSpec{Name: name, Type: routing.StandardType(name), Durable: true})
		}
	}
	return host
}

func (v *vhost) findExchange(name string) (*exchange, error) {
	if found := v.exchanges[name]; found != nil {
		return found, nil
	}
	return nil, errs.Newf(errs.NotFound, "no exchange '%s' in vhost '%s'", name, v.name)
}

func (v *vhost) addExchange(spec routing.ExchangeSpec) *exchange {
	added := &exchange{spec: spec, vhost: v, outgoing: map[string]*binding{}, incoming: map[*binding]struct{}{}}
	added.reindex()
	if routing.StandardType(spec.Name) == "" {
		v.quota.Count(quota.Exchanges, 1)
	}
	v.exchanges[spec.Name] = added
	return added
}

func (v *vhost) deleteExchange(tx *store.Tx, gone *exchange) {
	if v.exchanges[gone.spec.Name] != gone {
		return
	}
	delete(v.exchanges, gone.spec.Name)
	v.quota.Count(quota.Exchanges, -1)
	gone.forget(tx)
	if retained.Any(tx, v.name) {
		v.retained(tx).DropExchange(tx, gone.spec.Name)
	}
	for _, each := range gone.outgoing {
		v.unbind(tx, each)
	}
	for each := range gone.incoming {
		v.unbind(tx, each)
	}
}

func (v *vhost) addQueue(tx *store.Tx, spec routing.QueueSpec) *Queue {
	added := &Queue{vhost: v, bindings: map[*binding]struct{}{}}
	added.Queue = v.broker.engine.NewQueue(tx, v.name, spec, queueOwner{added})
	v.queues[spec.Name] = added
	v.quota.Count(quota.Queues, 1)
	v.broker.observer.QueueChanged(tx)
	v.bindingsChanged(tx) // the default exchange now leads to it
	return added
}

func (v *vhost) deleteQueue(tx *store.Tx, gone *Queue) {
	if gone.Deleted() {
		return
	}
	v.broker.totals.add(gone)
	delete(v.queues, gone.Spec.Name)
	v.quota.Count(quota.Queues, -1)
	if gone.owner != nil {
		delete(gone.owner.exclusive, gone)
	}
	for _, each := range gone.Consumers() {
		c := consumerOf(each)
		delete(c.channel.consumers, c.spec.Tag)
		c.announceCancel()
	}
	v.quota.Count(quota.Consumers, -int64(len(gone.Consumers())))
	if gone.Delete(tx); gone.Durable() {
		tx.Delete(queuePrefix + gone.StoreName())
	}
	for each := range gone.bindings {
		v.unbind(tx, each)
	}
	gone.notify(tx)
}

// bind finds or makes a binding whose ends exist.
func (v *vhost) bind(tx *store.Tx, spec routing.BindingSpec) *binding {
	source, identity := v.exchanges[spec.Source], spec.Identity()
	if existing := source.outgoing[identity]; existing != nil {
		return existing
	}
	added := &binding{spec: spec, identity: identity, source: source}
	if spec.ToExchange {
		added.exchange = v.exchanges[spec.Target]
		added.exchange.incoming[added] = struct{}{}
	} else {
		added.queue = v.queues[spec.Target]
		added.queue.bindings[added] = struct{}{}
	}
	source.outgoing[identity] = added
	v.quota.Count(quota.Bindings, weightOf(spec.Key, identity))
	source.index.Add(&added.spec, added)
	v.bindingsChanged(tx)
	return added
}

func (v *vhost) hasEnds(spec routing.BindingSpec) bool {
	if v.exchanges[spec.Source] == nil {
		return false
	}
	if spec.ToExchange {
		return v.exchanges[spec.Target] != nil
	}
	return v.queues[spec.Target] != nil
}

func (v *vhost) unbind(tx *store.Tx, gone *binding) {
	source := gone.source
	if source.outgoing[gone.identity] == gone {
		v.quota.Count(quota.Bindings, -weightOf(gone.spec.Key, gone.identity))
	}
	delete(source.outgoing, gone.identity)
	source.index.Remove(&gone.spec, gone)
	if gone.queue != nil {
		delete(gone.queue.bindings, gone)
	} else {
		delete(gone.exchange.incoming, gone)
	}
	gone.forget(tx)
	v.bindingsChanged(tx)
	if source.spec.AutoDelete && len(source.outgoing) == 0 {
		v.deleteExchange(tx, source)
	}
}

func (v *vhost) bindingsChanged(tx *store.Tx) {
	v.broker.observer.BindingsChanged(tx)
}
