package broker

import (
	"cmp"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/quota"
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
func (b *Broker) SetSharing(_ *store.Tx, sharing Sharing) { b.sharing = sharing }

// subscription is what makes a queue one site's part of a shared subscription.
type subscription struct {
	spec     routing.SubscriptionSpec
	expected int // clients that have subscribed, and are yet to consume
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
	if s == nil || q.deleted {
		return status, false
	}
	messages, _ := q.size()
	return SubscriptionStatus{
		SubscriptionSpec: s.spec, Vhost: q.vhost.name, Members: len(q.consumers), Pending: messages + len(q.delays.due),
		Attended: len(q.consumers) > 0 || s.expected > 0 && !s.spec.Durable, Sessions: q.vhost.sharedSessions[s.spec.Name],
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
func (b *Broker) Subscriptions(*store.Tx) (all []SubscriptionStatus) {
	for _, host := range b.vhosts {
		if host.subscriptions == 0 {
			continue
		}
		for _, queue := range host.queues {
			if status, ok := queue.Subscription(); ok {
				all = append(all, status)
			}
		}
	}
	slices.SortFunc(all, func(a, b SubscriptionStatus) int {
		return cmp.Or(cmp.Compare(a.Vhost, b.Vhost), cmp.Compare(a.Name, b.Name))
	})
	return all
}

// Subscriptions lists those of the client's vhost.
func (c *Client) Subscriptions() (all []SubscriptionStatus) {
	c.broker.store.Update(func(tx *store.Tx) { all = c.broker.Subscriptions(tx) })
	return slices.DeleteFunc(all, func(each SubscriptionStatus) bool { return each.Vhost != c.vhost.name })
}

// SubscriptionQueue finds a subscription's queue, or returns nil.
func (b *Broker) SubscriptionQueue(_ *store.Tx, vhostName, name string) *Queue {
	if host := b.vhosts[vhostName]; host != nil {
		if queue := host.queues[routing.SubscriptionQueue(name)]; queue != nil && queue.subscription != nil {
			return queue
		}
	}
	return nil
}

// Install sets up a subscription that another site has made, or brings one with the same topic up to date.
// It returns nil if the vhost is missing, or an ordinary queue has the name.
func (b *Broker) Install(tx *store.Tx, vhostName string, spec routing.SubscriptionSpec) *Queue {
	host := b.vhosts[vhostName]
	if host == nil || spec.Check() != nil {
		return nil
	}
	if queue := host.queues[routing.SubscriptionQueue(spec.Name)]; queue != nil && queue.subscription == nil {
		return nil
	}
	return host.install(tx, spec)
}

func (v *vhost) install(tx *store.Tx, spec routing.SubscriptionSpec) *Queue {
	queue, key := v.queues[routing.SubscriptionQueue(spec.Name)], subscriptionPrefix+records.Name(v.name, routing.SubscriptionQueue(spec.Name))
	if queue == nil {
		queue = v.addQueue(tx, spec.QueueSpec())
	}
	encoded := props.AppendTable(nil, spec.Table().Set("vhost", v.name))
	if stored, _ := tx.Get(key); string(stored) != string(encoded) {
		tx.Put(key, encoded)
		queue.spec = spec.QueueSpec()
		queue.save(tx)
		queue.measure(tx)
	}
	queue.becomeSubscription(tx, spec)
	queue.touch()
	return queue
}

func (q *Queue) becomeSubscription(tx *store.Tx, spec routing.SubscriptionSpec) {
	if q.subscription == nil {
		q.subscription = &subscription{}
		q.vhost.subscriptions++
	}
	q.subscription.spec = spec
	if binding := (routing.BindingSpec{Source: spec.Exchange, Target: q.spec.Name, Key: spec.Topic}); q.vhost.hasEnds(binding) {
		q.vhost.bind(tx, binding)
	}
}

func (v *vhost) restoreSubscription(tx *store.Tx, t props.Table) {
	spec := routing.ReadSubscription(t)
	if queue := v.queues[routing.SubscriptionQueue(spec.Name)]; queue != nil {
		queue.becomeSubscription(tx, spec)
	}
}

// Evict ends this site's part of a subscription, and cancels its members. If into is not nil, all the
// messages go there without being copied, each with a Mark of 1 if a member may have seen it.
func (q *Queue) Evict(tx *store.Tx, into *store.List) {
	var lists []*store.List
	for _, b := range q.bands {
		lists = append(lists, b.list)
	}
	if q.delays.list != nil {
		lists = append(lists, q.delays.list)
	}
	for i := 0; into != nil && i < len(lists); i++ {
		for entry, ok := tx.Next(lists[i], 0); ok; entry, ok = tx.Next(lists[i], entry.Key) {
			moved := store.Entry{Key: into.Last() + 1, Born: entry.Born, Transient: entry.Transient, Body: entry.Body}
			if lists[i] != q.delays.list && entry.Key <= max(q.seenKey, q.handedKey) {
				moved.Mark = 1
			}
			tx.Append(into, moved)
		}
	}
	q.vhost.deleteQueue(tx, q)
}

func (q *Queue) subscriptionChanged(tx *store.Tx) {
	switch b := q.vhost.broker; {
	case q.deleted:
		q.vhost.subscriptions--
		q.subscription = nil
		tx.Delete(subscriptionPrefix + q.storeName())
	case b.stopped:
	case b.sharing != nil:
		b.sharing.SubscriptionChanged(tx, q)
	case !q.subscription.spec.Durable && len(q.consumers)+q.subscription.expected == 0:
		q.vhost.deleteQueue(tx, q)
	}
}

// expect keeps a subscription that is not durable until the client has had its chance to consume.
func (c *Client) expect(queue *Queue) {
	v := c.vhost
	consuming := slices.ContainsFunc(queue.consumers, func(each *consumer) bool { return each.channel.client == c })
	if queue.subscription.spec.Durable || consuming || slices.Contains(v.expected[c], queue) {
		return
	}
	if v.expected == nil {
		v.expected = map[*Client][]*Queue{}
	}
	v.expected[c] = append(v.expected[c], queue)
	queue.subscription.expected++
}

// stopExpecting undoes expect for one queue or, given nil, for all.
func (c *Client) stopExpecting(only *Queue) {
	v := c.vhost
	rest := slices.DeleteFunc(v.expected[c], func(queue *Queue) bool {
		if !queue.deleted && (only == nil || queue == only) {
			queue.subscription.expected--
			queue.touch()
			return true
		}
		return queue.deleted
	})
	if len(rest) == 0 {
		delete(v.expected, c)
	} else {
		v.expected[c] = rest
	}
}

// Search is how far one taker has looked through a queue for messages that it may have.
type Search struct {
	scans        []scan
	requeuesSeen uint64
}

// MoveNext is Move for a taker that may have only some messages. It passes over the
// others, for good, and says to try again if it gave up after a long run of them.
func (q *Queue) MoveNext(tx *store.Tx, search *Search, eligible func(*message.Message) bool, take func(message.Message, time.Duration) bool) (moved, again bool) {
	search.scans = append(search.scans, make([]scan, len(q.bands)-len(search.scans))...)
	for i := 0; search.requeuesSeen != q.requeues && i < len(search.scans); i++ {
		search.scans[i].requeuedKey = 0
	}
	search.requeuesSeen = q.requeues
	var budget quota.Budget
	for level, b := range slices.Backward(q.bands) {
		s := &search.scans[level]
		for next, ok := s.peek(tx, b, q.visibleKey); ok; next, ok = s.peek(tx, b, q.visibleKey) {
			message, readable := q.read(tx, next.Entry)
			if !readable && q.dropIfDamaged(tx, next) {
				return false, true
			}
			if !readable || expired(next.Entry, tx.Now()) || !eligible(&message) {
				if s.pass(next); !budget.Spend(next.Entry, quota.StepScans) {
					return false, true
				}
				continue
			}
			message.Seen, message.Returns = message.Seen || q.seen(next), q.returns[next.Key]
			if !take(message, next.Born) {
				return false, false
			}
			q.pass(next)
			q.remove(tx, b, next.Key)
			q.touch()
			return true, false
		}
	}
	return false, false
}
