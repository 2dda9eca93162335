package vhosts

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Forwarder carries messages on from exchanges to other sites. Its methods run inside a transaction.
type Forwarder interface {
	// Plan decides where else a routed message goes, and changes nothing that lasts unless it rejects.
	// It may set the message's RoutingHeader and Copies, and take out queues that another site will feed.
	Plan(tx *store.Tx, plan *Plan) Outcome
	// LeadsOn reports whether a rule takes the message on from an exchange, which then needs no alternate.
	LeadsOn(plan *Plan, exchange string) bool
	// UnroutedRule says what becomes of a message that has reached no queue and no site.
	UnroutedRule(plan *Plan) UnroutedRule
	// Send carries out the latest plan, which said Placed.
	Send(tx *store.Tx, plan *Plan)
}

// Observer hears of changes that may give the forwarder work. Its functions run inside a transaction, and may be nil.
type Observer struct {
	// BindingsChanged says that messages may now be routed differently.
	BindingsChanged func(tx *store.Tx)
	// QueueChanged says that a watched queue's messages or consumers have changed, or that any queue was made.
	QueueChanged func(tx *store.Tx)
	// QueueHasRoom says that a message from a link which had to wait may now be taken.
	QueueHasRoom func(tx *store.Tx)
}

// Observe sets the broker's one observer.
func (set *Set) Observe(_ *store.Tx, observer Observer) {
	for _, fn := range []*func(*store.Tx){&observer.BindingsChanged, &observer.QueueChanged, &observer.QueueHasRoom} {
		if *fn == nil {
			*fn = func(*store.Tx) {}
		}
	}
	set.observer = observer
}

// SetForwarder connects the broker to the other sites.
func (set *Set) SetForwarder(_ *store.Tx, forwarder Forwarder) { set.forwarder = forwarder }

// SetJournal shows a function each message that is accepted, even if nothing wants it. A confirm covers
// the message if the function reports that it has kept it. Nil ends that.
func (set *Set) SetJournal(_ *store.Tx, keep func(*store.Tx, *Plan) bool) { set.journal = keep }

// SetPreparer gives the function with which the forwarder does what it can for a client's routed message before the lock is taken.
func (set *Set) SetPreparer(_ *store.Tx, prepare func(*Plan)) { set.preparer.Store(&prepare) }

// StartPlan parses a message from another site into a plan of the caller's, with no lock. The caller
// then says where the message enters, has the plan Join a transaction, and calls Commit.
func (set *Set) StartPlan(r *Plan, vhostName string, m message.Message) error {
	host := r.Host
	if host == nil || host.Name != vhostName {
		if host = set.Find(vhostName); host == nil {
			return errs.Newf(errs.NotFound, "no vhost '%s'", vhostName)
		}
	}
	r.Start(host, m)
	r.Source = FromSite
	return r.Parse()
}

// Route is StartPlan and Join for a message that was found in the store. The plan is valid until the next one starts.
func (set *Set) Route(tx *store.Tx, vhostName string, m message.Message, born time.Duration) (*Plan, error) {
	if err := set.StartPlan(&set.plan, vhostName, m); err != nil {
		return nil, err
	}
	set.plan.Join(tx, born)
	return &set.plan, nil
}

// StartProbe routes a message as if a client had published it, and places it nowhere.
func (set *Set) StartProbe(tx *store.Tx, vhostName string, message message.Message) (*Plan, error) {
	r, err := set.Route(tx, vhostName, message, tx.Now())
	if err != nil {
		return nil, err
	}
	if message.Exchange == "" && r.Host.Queues[message.Key] == nil {
		return nil, errs.Newf(errs.NotFound, "no queue '%s' in vhost '%s'", message.Key, vhostName)
	}
	if !r.Enter(message.Exchange) {
		return nil, errs.Newf(errs.NotFound, "no exchange '%s' in vhost '%s'", message.Exchange, vhostName)
	}
	return r, nil
}

// Bindings lists the bindings from an exchange that only clients have made. They must not be changed.
func (set *Set) Bindings(_ *store.Tx, vhostName, name string) (bindings []*routing.BindingSpec) {
	host := set.vhosts[vhostName]
	if host == nil || host.Table.Exchanges[name] == nil {
		return nil
	}
	outgoing := host.Table.Exchanges[name].Outgoing
	bindings = slices.Grow(bindings, len(outgoing))
	for _, each := range outgoing {
		if each.ByClient && !each.Declared {
			bindings = append(bindings, &each.Spec)
		}
	}
	return bindings
}

// Watch finds a queue, or returns nil. Until the next Adopt, the observer hears of every change to it.
func (set *Set) Watch(_ *store.Tx, vhostName, name string) *Queue {
	host := set.vhosts[vhostName]
	if host == nil || host.Queues[name] == nil || host.Queues[name].Spec.Is(routing.Stream) {
		return nil
	}
	queue := host.Queues[name]
	queue.watched = true
	return queue
}

// Prospect says what a routed message would find in the queue.
func (q *Queue) Prospect(r *Plan) (ready, consumers int, full bool) {
	return q.Ready(), q.ConsumerCount(), q.Limit.WouldOverflow(len(r.Message.Body))
}
