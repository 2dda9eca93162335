package vhosts

import (
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Owner is what one client has of a vhost: its exclusive queues, and its part in shared subscriptions.
type Owner struct {
	Exclusive map[*Queue]struct{} // others only read it

	vhost           *Vhost
	declaredFilters map[string]string   // see NoteDeclared
	expected        map[*Queue]struct{} // see expect
	consumes        map[*Queue]int      // its consumers of each shared subscription
}

// NewOwner makes an owner that has nothing.
func (v *Vhost) NewOwner() *Owner { return &Owner{vhost: v} }

// AddQueue makes and stores a queue.
func (o *Owner) AddQueue(tx *store.Tx, spec routing.QueueSpec) *Queue {
	queue := o.vhost.AddQueue(tx, spec)
	if spec.Exclusive {
		queue.Owner = o
		put(&o.Exclusive, queue, struct{}{})
	}
	queue.Save(tx)
	return queue
}

// FindQueue finds a queue by the name under which it is stored, unless it is another owner's.
func (o *Owner) FindQueue(name string) (*Queue, error) {
	queue := o.vhost.Queues[name]
	switch {
	case queue == nil:
		return nil, errs.Newf(errs.NotFound, "no queue '%s' in vhost '%s'", name, o.vhost.Name)
	case queue.Owner != nil && queue.Owner != o:
		return nil, o.vhost.Locked(name)
	}
	return queue, nil
}

// Locked is the refusal of another owner's queue.
func (v *Vhost) Locked(name string) error {
	return errs.Newf(errs.Locked, "cannot obtain exclusive access to locked queue '%s' in vhost '%s'. "+
		"It could be originally declared on another connection or the exclusive property value does not match that of the original declaration.",
		name, v.Name)
}

// Resolve is the vhost's, except that a client which has declared just one of a name's filters means that one.
func (o *Owner) Resolve(queueName string) (stored string, ambiguous error) {
	stored, ambiguous = o.vhost.Resolve(queueName)
	if q := o.vhost.shared.byID[o.declaredFilters[queueName]]; ambiguous != nil && q != nil {
		return q.Spec.Name, nil
	}
	return stored, ambiguous
}

// NoteDeclared remembers which filter the client has declared a queue name with, or "" once it has used several.
func (o *Owner) NoteDeclared(queueName, id string) {
	if earlier, known := o.declaredFilters[queueName]; known && earlier != id {
		o.declaredFilters[queueName] = ""
	} else if len(o.declaredFilters) < maxSubscriptions {
		put(&o.declaredFilters, queueName, id)
	}
}

// expect keeps a subscription that is not durable until the client has had its chance to consume.
func (o *Owner) expect(q *Queue) {
	if _, already := o.expected[q]; already || q.subscription.spec.Durable || o.consumes[q] > 0 {
		return
	}
	put(&o.expected, q, struct{}{})
	put(&q.subscription.expected, o, struct{}{})
}

// stopExpecting undoes expect.
func (o *Owner) stopExpecting(q *Queue) {
	if _, expected := o.expected[q]; expected {
		delete(o.expected, q)
		delete(q.subscription.expected, o)
		q.Touch()
	}
}

// CountConsumer notes that one of the owner's consumers has come to a queue, or gone.
func (o *Owner) CountConsumer(q *Queue, change int) {
	o.vhost.Quota.Count(quota.Consumers, int64(change))
	if q.subscription == nil {
		return
	}
	if change > 0 {
		o.stopExpecting(q)
	}
	if put(&o.consumes, q, o.consumes[q]+change); o.consumes[q] <= 0 {
		delete(o.consumes, q)
	}
}

// Release gives up a step of what the owner has, and reports whether that was all.
func (o *Owner) Release(tx *store.Tx, budget *quota.Step) (done bool) {
	for queue := range o.expected {
		if !budget.Take(quota.OneDefinition) {
			return false
		}
		o.stopExpecting(queue)
	}
	for queue := range o.Exclusive {
		if !o.vhost.strip(tx, queue, budget) {
			return false
		}
		o.vhost.DeleteQueue(tx, queue)
	}
	return true
}

// put makes the map if need be.
func put[K comparable, V any](into *map[K]V, key K, value V) {
	if *into == nil {
		*into = map[K]V{}
	}
	(*into)[key] = value
}
