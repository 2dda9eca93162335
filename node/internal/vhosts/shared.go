package vhosts

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Sharing keeps subscriptions in step with the other sites. Its methods run inside a transaction.
type Sharing interface {
	// Subscribed says that a client has made a subscription, or made it durable.
	Subscribed(tx *store.Tx, queue *Queue)
	// SubscriptionChanged says that its members or messages have. The sharing ends one that is not durable.
	SubscriptionChanged(tx *store.Tx, queue *Queue)
	// Unsubscribe removes it at the other sites, or else names one that has an active member.
	Unsubscribe(tx *store.Tx, queue *Queue) (activeSite string)
	// Park sets aside a message that is leaving the queue, so that it can be replayed to the subscription alone.
	Park(tx *store.Tx, queue *Queue, entry store.Entry, reason string)
	// HasSessionsElsewhere reports whether another site has said that a lasting session there has it.
	HasSessionsElsewhere(tx *store.Tx, queue *Queue) bool
}

// SetSharing connects the subscriptions to the other sites.
func (set *Set) SetSharing(_ *store.Tx, sharing Sharing) { set.sharing = sharing }

// subscription is what makes a queue one site's part of a shared subscription.
type subscription struct {
	spec     routing.SubscriptionSpec
	id       string              // of the spec
	expected map[*Owner]struct{} // clients that have subscribed, and are yet to consume
}

// SubscriptionStatus is one site's part of a subscription at one moment.
type SubscriptionStatus struct {
	routing.SubscriptionSpec
	Vhost    string
	Members  int
	Sessions int  // lasting ones that have it, whether or not their clients are connected
	Pending  int  // ready, delayed or unacknowledged
	Attended bool // it has a member or, if it is not durable, is about to
}

// Subscription describes the subscription that a queue serves, if it serves one.
func (q *Queue) Subscription() (status SubscriptionStatus, ok bool) {
	s := q.subscription
	if s == nil || q.Deleted() {
		return status, false
	}
	messages, _ := q.Size()
	return SubscriptionStatus{
		SubscriptionSpec: s.spec, Vhost: q.Host.Name, Members: q.ConsumerCount(), Pending: messages + q.Status().Delayed,
		Attended: q.ConsumerCount() > 0 || len(s.expected) > 0 && !s.spec.Durable, Sessions: q.Host.sharedSessions[s.id],
	}, true
}

// SubscribedTo names the exchange of the queue's subscription, or gives "" for an ordinary queue.
func (q *Queue) SubscribedTo() string {
	if q.subscription == nil {
		return ""
	}
	return q.subscription.spec.Exchange
}

// Subscriptions lists this site's part of every subscription, by vhost and name.
func (set *Set) Subscriptions(*store.Tx) (all []SubscriptionStatus) {
	for _, host := range set.vhosts {
		for _, queue := range host.shared.byID {
			if status, ok := queue.Subscription(); ok {
				all = append(all, status)
			}
		}
	}
	slices.SortFunc(all, func(x, y SubscriptionStatus) int {
		return cmp.Or(cmp.Compare(x.Vhost, y.Vhost), cmp.Compare(x.Name, y.Name), cmp.Compare(x.Topic, y.Topic), cmp.Compare(x.Exchange, y.Exchange))
	})
	return all
}

// SubscriptionQueue finds a subscription's queue by its ID, or returns nil.
func (set *Set) SubscriptionQueue(_ *store.Tx, vhostName, id string) *Queue {
	if host := set.vhosts[vhostName]; host != nil {
		return host.shared.byID[id]
	}
	return nil
}

// Install sets up a subscription that another site has made, or brings one with the same topic up to date.
// It returns nil if the vhost is missing, or another queue has the name.
func (set *Set) Install(tx *store.Tx, vhostName string, spec routing.SubscriptionSpec) *Queue {
	host := set.vhosts[vhostName]
	if host == nil || spec.Check() != nil {
		return nil
	}
	if host.shared.byID[spec.ID()] == nil && host.nameForQueue(&spec) == "" {
		return nil
	}
	return host.install(tx, spec)
}

func (v *Vhost) install(tx *store.Tx, spec routing.SubscriptionSpec) *Queue {
	queue, options := v.shared.byID[spec.ID()], spec.QueueSpec()
	if queue == nil {
		options.Name = v.nameForQueue(&spec)
		queue = v.AddQueue(tx, options)
	}
	key, table := subscriptionPrefix+records.Name(v.Name, queue.Spec.Name), spec.Table().Set("vhost", v.Name)
	if options.Name = queue.Spec.Name; options.Name != routing.SubscriptionQueue(spec.Name) {
		table = table.Set("queue", options.Name)
	}
	encoded := props.AppendTable(nil, table)
	if stored, _ := tx.Get(key); string(stored) != string(encoded) {
		tx.Put(key, encoded)
		queue.Respecify(tx, options)
		queue.Save(tx)
	}
	queue.becomeSubscription(tx, spec)
	queue.Touch()
	return queue
}

func (q *Queue) becomeSubscription(tx *store.Tx, spec routing.SubscriptionSpec) {
	if q.subscription == nil {
		q.subscription = &subscription{spec: spec, id: spec.ID()}
		q.Host.shared.add(q)
	}
	q.subscription.spec = spec
	if binding := (routing.BindingSpec{Source: spec.Exchange, Target: q.Spec.Name, Key: spec.Topic, Where: spec.Where}); q.Host.hasEnds(binding) {
		q.Host.Bind(tx, binding)
	}
}

func (v *Vhost) restoreSubscription(tx *store.Tx, t props.Table) {
	spec := routing.ReadSubscription(t)
	if queue := v.Queues[cmp.Or(t.Text("queue"), routing.SubscriptionQueue(spec.Name))]; queue != nil {
		queue.becomeSubscription(tx, spec)
	}
}

func (q *Queue) subscriptionChanged(tx *store.Tx) {
	switch set := q.Host.set; {
	case q.Deleted():
		q.Host.shared.remove(q)
		q.subscription = nil
		tx.Delete(subscriptionPrefix + q.StoreName())
	case set.stopped:
	case set.sharing != nil:
		set.sharing.SubscriptionChanged(tx, q)
	case !q.subscription.spec.Durable && q.ConsumerCount()+len(q.subscription.expected) == 0:
		q.Host.DeleteQueue(tx, q)
	}
}

// Evict ends this site's part of a subscription, and cancels its members. If into is not nil, all the messages go there as in ShareAll.
func (q *Queue) Evict(tx *store.Tx, into *store.List) {
	if into != nil {
		q.ShareAll(tx, into)
	}
	q.Host.DeleteQueue(tx, q)
}
