package vhosts

import (
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Outcome is what became of a message.
type Outcome int

// The outcomes.
const (
	Unrouted Outcome = iota // nothing wants it
	Placed                  // it is in a queue, or on its way to another site
	Rejected                // a limit turned it away
	MustWait                // nothing was done; offer it again when there is room
)

// Source is where a message enters routing, which decides what a limit may do to it.
type Source int

// The sources.
const (
	FromClient     Source = iota // may wait or be rejected
	FromSite                     // already confirmed, so it may only wait
	FromDeadLetter               // already out of its queue, so it goes over a queue's or a backlog's limit
	FromCommit                   // its transaction was judged as a whole, so it goes over them too
)

// Forced reports whether a message from this source must be placed whatever the limits.
func (s Source) Forced() bool { return s == FromDeadLetter || s == FromCommit }

// Plan is where one message goes: what routing has found, and what the commit adds to that.
type Plan struct {
	routing.Plan[*Queue]
	Tx      *store.Tx // nil until the commit
	Arrival any       // the forwarder's notes on a message from a link; nil for any other
	Source  Source
	Born    time.Duration // on the store's age clock

	Departure any  // the forwarder's memory for this plan, which is kept from one message to the next
	Prepared  bool // Departure is about this message

	ReplySite string            // the site that it answers, if it was published to a reply address
	HomeQueue string            // with ReplySite, the queue there that a dead letter returns to
	Copies    int               // at most how many times the forwarder would write it; 0 if it stays here
	Revision  retained.Revision // set if the message is to be retained
	Refusal   error             // why the forwarder rejected it, unless for a limit

	Host *Vhost

	// These are about a client's message.
	RoutedFor any    // the client's rights, if it was routed outside the lock and has not been tried yet
	Sender    string // whose dedupe id and producer these are
	Mandatory bool   // it goes back to its publisher if nothing wants it
	Replaces  bool   // its transaction acknowledges at least as much as it publishes

	// The commit sets these.
	MustSync bool // its confirm waits for the disk
	Lasting  bool // some copy of it will outlast a restart
	Resent   bool // some queue, or every one, has had it before
	Parked   bool

	undecided bool // routing outside the lock met a choice that only the forwarder can make
	written   bool
	stored    store.Body
}

// Start makes the plan ready for a message, which is yet to be parsed. It needs no lock.
func (r *Plan) Start(host *Vhost, m message.Message) {
	r.Reset(host.Table.Snapshot(), m)
	r.Host, r.Tx, r.Arrival, r.RoutedFor, r.Source = host, nil, nil, nil, FromClient
	r.Prepared, r.undecided, r.Refusal = false, false, nil
	r.ReplySite, r.HomeQueue, r.Sender, r.Copies, r.Revision = "", "", "", 0, retained.Revision{}
	r.Mandatory, r.Replaces, r.MustSync, r.Lasting, r.Resent, r.Parked, r.written = false, false, false, false, false, false, false
}

// newPlan starts the set's own plan, which is valid until the next one starts.
func (set *Set) newPlan(tx *store.Tx, host *Vhost, m message.Message, born time.Duration) *Plan {
	set.plan.Start(host, m)
	set.plan.Tx, set.plan.Born = tx, born
	return &set.plan
}

// SharedPlan is the plan for whatever is routed inside a transaction.
func (set *Set) SharedPlan() *Plan { return &set.plan }

// Route starts the shared plan for a message that comes out of the store, such as a dead letter, a will or a replay.
// That must leave its old place in the record that gives it a new one, so it cannot be routed before the lock is taken.
func (v *Vhost) Route(tx *store.Tx, m message.Message, born time.Duration, source Source) (*Plan, error) {
	r := v.set.newPlan(tx, v, m, born)
	r.Source = source
	return r, r.Parse()
}

// Prepare lets the forwarder do what it can for a client's routed message before the lock is taken.
func (r *Plan) Prepare() {
	if prepare := r.Host.set.preparer.Load(); prepare != nil {
		(*prepare)(r)
	}
}

// Vhost names the vhost that the message is in.
func (r *Plan) Vhost() string { return r.Host.Name }

// Enter routes the message through an exchange and those bound to it, and reports whether it exists.
func (r *Plan) Enter(name string) bool {
	if r.Tx != nil && name == "" && strings.HasPrefix(r.Message.Key, routing.SubscriptionQueuePrefix) {
		if q := r.Host.LookUp(r.Message.Key); q != nil { // such as a dead letter, which may use any of the subscription's names
			r.EnterQueue(q.Spec.Name)
		}
	}
	return r.Follow(name, func(exchange string) bool {
		if r.Tx == nil {
			r.undecided = true
			return true
		}
		forwarder := r.Host.set.forwarder
		return forwarder != nil && forwarder.LeadsOn(r, exchange)
	})
}

// Join brings a plan that was started with no lock into a transaction. It reports false if what
// the plan has found so far cannot be used, and the message must be routed again.
func (r *Plan) Join(tx *store.Tx, born time.Duration) (current bool) {
	r.Tx, r.Born = tx, born
	return !r.undecided && r.Snapshot() == r.Host.Table.Snapshot()
}

// HasBindings reports whether any queue or exchange is bound to an exchange that the message has reached.
func (r *Plan) HasBindings(exchange string) bool {
	return len(r.Host.Table.Exchanges[exchange].Outgoing) > 0
}

// StepBindings bounds the bindings that the plans of one step have examined, and so their memory.
const StepBindings = 16_384
