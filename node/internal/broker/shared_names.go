package broker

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

// resolve gives the name under which a queue is stored. It leaves alone a name that stands for no subscription, or for several.
func (v *vhost) resolve(queueName string) (stored string, ambiguous error) {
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

func (v *vhost) isOrdinaryQueue(name string) bool {
	q := v.queues[name]
	return q != nil && q.subscription == nil
}

// lookUp finds a queue by any of its names, or returns nil.
func (v *vhost) lookUp(name string) *Queue {
	stored, _ := v.resolve(name)
	return v.queues[stored]
}

// nameForQueue chooses where a new subscription is stored. It gives "" if other queues have the names that it needs.
func (v *vhost) nameForQueue(spec *routing.SubscriptionSpec) string {
	short, full := routing.SubscriptionQueue(spec.Name), spec.Queue()
	switch {
	case v.isOrdinaryQueue(short) || v.queues[full] != nil:
		return ""
	case len(v.shared.byName[spec.Name]) == 0 && v.lookUp(short) == nil:
		return short
	}
	return full
}

// permissionName is the name that permissions match for a stored queue.
func (v *vhost) permissionName(stored string) string {
	if q := v.queues[stored]; q != nil && q.subscription != nil {
		return routing.SubscriptionQueue(q.subscription.spec.Name)
	}
	return stored
}

// resolve is the vhost's, except that a client which has declared just one of a name's filters means that one.
func (c *Client) resolve(queueName string) (stored string, ambiguous error) {
	stored, ambiguous = c.vhost.resolve(queueName)
	if q := c.vhost.shared.byID[c.declaredFilters[queueName]]; ambiguous != nil && q != nil {
		return q.Spec.Name, nil
	}
	return stored, ambiguous
}

// noteDeclared remembers which filter the client has declared a queue name with, or "" once it has used several.
func (c *Client) noteDeclared(queueName, id string) {
	if earlier, known := c.declaredFilters[queueName]; known && earlier != id {
		c.declaredFilters[queueName] = ""
	} else if len(c.declaredFilters) < maxSubscriptions {
		put(&c.declaredFilters, queueName, id)
	}
}

// ResolveQueue gives the name under which a vhost stores a queue. It fails if the name stands for several subscriptions.
func (b *Broker) ResolveQueue(_ *store.Tx, vhostName, name string) (stored string, err error) {
	if host := b.vhosts[vhostName]; host != nil {
		return host.resolve(name)
	}
	return name, nil
}

// sharedName is a name by which other sites know a queue.
func (q *Queue) sharedName() string {
	if q.subscription == nil {
		return q.Spec.Name
	}
	return routing.SubscriptionQueue(q.subscription.id)
}

// info describes a queue, under the shortest name that leads to it alone.
func (q *Queue) info() QueueInfo {
	name := q.sharedName()
	if s := q.subscription; s != nil && len(q.vhost.shared.byName[s.spec.Name]) == 1 {
		name = routing.SubscriptionQueue(s.spec.Name)
	}
	return QueueInfo{Name: name, Ready: q.Admitted(), Consumers: q.ConsumerCount()}
}
