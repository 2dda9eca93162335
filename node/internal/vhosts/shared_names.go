package vhosts

import (
	"slices"
	"strings"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// A subscription can always be reached as $share/ID, and as $share/NAME while that name has one filter. Its queue is stored
// under one of the two: the shorter if it was its name's first at this site. So that may differ between sites, and only the ID travels.

// maxListed bounds the subscriptions that an error names.
const maxListed = 8

// subscriptionIndex finds the queues of one vhost's shared subscriptions.
type subscriptionIndex struct {
	byID   map[string]*Queue
	byName map[string][]*Queue
}

func (x *subscriptionIndex) add(q *Queue) {
	s := q.subscription
	put(&x.byID, s.id, q)
	put(&x.byName, s.spec.Name, append(x.byName[s.spec.Name], q))
}

func (x *subscriptionIndex) remove(q *Queue) {
	s := q.subscription
	delete(x.byID, s.id)
	if x.byName[s.spec.Name] = slices.DeleteFunc(x.byName[s.spec.Name], func(other *Queue) bool { return other == q }); len(x.byName[s.spec.Name]) == 0 {
		delete(x.byName, s.spec.Name)
	}
}

// Resolve gives the name under which a queue is stored. It leaves alone a name that stands for no subscription, or for several.
func (v *Vhost) Resolve(queueName string) (stored string, ambiguous error) {
	name, shared := routing.SubscriptionOf(queueName)
	if !shared || v.isOrdinaryQueue(queueName) {
		return queueName, nil
	}
	if q := v.shared.byID[name]; q != nil {
		return q.Spec.Name, nil
	}
	named := v.shared.byName[name]
	switch len(named) {
	case 0:
		return queueName, nil
	case 1:
		return named[0].Spec.Name, nil
	}
	var ids []string
	for _, q := range named[:min(len(named), maxListed)] {
		ids = append(ids, "'"+routing.SubscriptionQueue(q.subscription.id)+"'")
	}
	if slices.Sort(ids); len(named) > maxListed {
		ids = append(ids, "...")
	}
	return queueName, errs.Newf(errs.PreconditionFailed, "subscription '%s' has %d filters; name one of %s", name, len(named), strings.Join(ids, ", "))
}

func (v *Vhost) isOrdinaryQueue(name string) bool {
	q := v.Queues[name]
	return q != nil && q.subscription == nil
}

// LookUp finds a queue by any of its names, or returns nil.
func (v *Vhost) LookUp(name string) *Queue {
	stored, _ := v.Resolve(name)
	return v.Queues[stored]
}

// nameForQueue chooses where a new subscription is stored. It gives "" if other queues have the names that it needs.
func (v *Vhost) nameForQueue(spec *routing.SubscriptionSpec) string {
	short, full := routing.SubscriptionQueue(spec.Name), spec.Queue()
	switch {
	case v.isOrdinaryQueue(short) || v.Queues[full] != nil:
		return ""
	case len(v.shared.byName[spec.Name]) == 0 && v.LookUp(short) == nil:
		return short
	}
	return full
}

// PermissionName is the name that permissions match for a stored queue.
func (v *Vhost) PermissionName(stored string) string {
	if q := v.Queues[stored]; q != nil && q.subscription != nil {
		return routing.SubscriptionQueue(q.subscription.spec.Name)
	}
	return stored
}

// ResolveQueue gives the name under which a vhost stores a queue. It fails if the name stands for several subscriptions.
func (set *Set) ResolveQueue(_ *store.Tx, vhostName, name string) (stored string, err error) {
	if host := set.vhosts[vhostName]; host != nil {
		return host.Resolve(name)
	}
	return name, nil
}

// SharedName is a name by which other sites know a queue.
func (q *Queue) SharedName() string {
	if q.subscription == nil {
		return q.Spec.Name
	}
	return routing.SubscriptionQueue(q.subscription.id)
}

// Info describes a queue, under the shortest name that leads to it alone.
func (q *Queue) Info() QueueInfo {
	name := q.SharedName()
	if s := q.subscription; s != nil && len(q.Host.shared.byName[s.spec.Name]) == 1 {
		name = routing.SubscriptionQueue(s.spec.Name)
	}
	return QueueInfo{Name: name, Ready: q.Limit.Admitted(), Consumers: q.ConsumerCount()}
}
