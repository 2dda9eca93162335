package vhosts

import (
	"strings"
	"sync/atomic"

	"github.com/ferrymq/ferry/node/internal/dedupe"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Exchange is an exchange of a vhost's table.
type Exchange = routing.Exchange[*Queue]

// Binding is a binding of a vhost's table.
type Binding = routing.Binding[*Queue]

// Vhost is a namespace of exchanges and queues. Others read its exported fields, and only its methods change them.
type Vhost struct {
	Name      string
	Table     *routing.Table[*Queue]
	Queues    map[string]*Queue
	Quota     *quota.Vhost
	IDs       *dedupe.IDs
	Producers *dedupe.Producers

	set           *Set
	retainedStore *retained.Store // nil until retained values are used

	shared         subscriptionIndex
	sharedSessions map[string]int // how many lasting sessions have each of them, by ID

	// What the topology declares here, whether or not a client has since deleted it.
	declaredQueues   map[string]routing.QueueSpec
	declaredBindings []routing.BindingSpec
	bound            map[*Binding]bool                         // those of them that have been made
	adopted          bool                                      // since the start
	clientArguments  atomic.Pointer[map[entryName]props.Table] // front ends read it without the lock
}

// FindExchange finds an exchange, or says that there is none.
func (v *Vhost) FindExchange(name string) (*Exchange, error) {
	if found := v.Table.Exchanges[name]; found != nil {
		return found, nil
	}
	return nil, v.NoExchange(name)
}

// NoExchange is the refusal of an exchange that does not exist.
func (v *Vhost) NoExchange(name string) error {
	return errs.Newf(errs.NotFound, "no exchange '%s' in vhost '%s'", name, v.Name)
}

// AddExchange makes an exchange, which the caller then stores.
func (v *Vhost) AddExchange(spec routing.ExchangeSpec) *Exchange {
	v.Quota.Count(quota.Exchanges, 1)
	return v.Table.PutExchange(spec)
}

// DeleteExchange removes an exchange with its bindings and retained values.
func (v *Vhost) DeleteExchange(tx *store.Tx, gone *Exchange) {
	if v.Table.Exchanges[gone.Spec.Name] != gone {
		return
	}
	v.Table.RemoveExchange(gone.Spec.Name)
	v.Quota.Count(quota.Exchanges, -1)
	gone.Forget(tx)
	if retained.Any(tx, v.Name) {
		v.Retained(tx).DropExchange(tx, gone.Spec.Name)
	}
	for _, each := range gone.Outgoing {
		v.Unbind(tx, each)
	}
	for each := range gone.Incoming {
		v.Unbind(tx, each)
	}
}

// AddQueue makes a queue, which the caller then stores.
func (v *Vhost) AddQueue(tx *store.Tx, spec routing.QueueSpec) *Queue {
	added := &Queue{Host: v, Bindings: map[*Binding]struct{}{}}
	added.Queue = v.set.engine.NewQueue(tx, v.Name, spec, queueOwner{added})
	v.Queues[spec.Name] = added
	v.Table.AddQueue(spec.Name, added)
	v.Quota.Count(quota.Queues, 1)
	v.set.observer.QueueChanged(tx)
	v.bindingsChanged(tx) // the default exchange now leads to it
	return added
}

// DeleteQueue removes a queue with its messages, consumers and bindings.
func (v *Vhost) DeleteQueue(tx *store.Tx, gone *Queue) {
	if gone.Deleted() {
		return
	}
	v.set.Inventory.totals.add(gone)
	delete(v.Queues, gone.Spec.Name)
	v.Table.RemoveQueue(gone.Spec.Name)
	v.Quota.Count(quota.Queues, -1)
	if gone.Owner != nil {
		delete(gone.Owner.Exclusive, gone)
	}
	if gone.subscription != nil {
		for owner := range gone.subscription.expected {
			delete(owner.expected, gone)
		}
	}
	for _, each := range gone.Delete(tx) {
		each.Receiver.(Consumer).QueueDeleted()
	}
	if gone.Durable() {
		tx.Delete(queuePrefix + gone.StoreName())
	}
	for each := range gone.Bindings {
		v.Unbind(tx, each)
	}
	gone.notify(tx)
}

// Bind finds or makes a binding whose ends exist.
func (v *Vhost) Bind(tx *store.Tx, spec routing.BindingSpec) *Binding {
	added, isNew := v.Table.Bind(spec, v.Queues[spec.Target])
	if isNew {
		if added.Queue != nil {
			added.Queue.Bindings[added] = struct{}{}
		}
		v.Quota.Count(quota.Bindings, weightOf(spec.Key, added.Identity))
		v.bindingsChanged(tx)
	}
	return added
}

func (v *Vhost) hasEnds(spec routing.BindingSpec) bool {
	if v.Table.Exchanges[spec.Source] == nil {
		return false
	}
	if spec.ToExchange {
		return v.Table.Exchanges[spec.Target] != nil
	}
	return v.Queues[spec.Target] != nil
}

// Unbind removes a binding, and an auto-delete exchange whose last it was.
func (v *Vhost) Unbind(tx *store.Tx, gone *Binding) {
	if v.Table.Unbind(gone) {
		v.Quota.Count(quota.Bindings, -weightOf(gone.Spec.Key, gone.Identity))
	}
	if gone.Queue != nil {
		delete(gone.Queue.Bindings, gone)
	}
	v.Disown(tx, gone)
	v.bindingsChanged(tx)
	if source := gone.Source; source.Spec.AutoDelete && len(source.Outgoing) == 0 {
		v.DeleteExchange(tx, source)
	}
}

func (v *Vhost) bindingsChanged(tx *store.Tx) {
	v.set.observer.BindingsChanged(tx)
}

// Disown withdraws the clients' claim on a binding. The topology may still have its own.
func (v *Vhost) Disown(tx *store.Tx, b *Binding) {
	b.Forget(tx)
	if disowned := v.set.hooks.Disowned; disowned != nil {
		disowned(tx, b)
	}
}

// weightOf is how many bindings one counts for, since each word of its key and each argument takes memory.
func weightOf(key, identity string) int64 {
	return int64(1 + strings.Count(key, ".")/16 + len(identity)/1024)
}

// AdmitBinding lets a binding that exists be made again.
func (v *Vhost) AdmitBinding(spec routing.BindingSpec) error {
	if v.Table.Exchanges[spec.Source].Outgoing[spec.Identity()] != nil {
		return nil
	}
	return v.Quota.Admit(quota.Bindings, weightOf(spec.Key, spec.Identity()))
}

// Site is the site's name, or "" if it stands alone.
func (v *Vhost) Site() string { return v.set.site }
