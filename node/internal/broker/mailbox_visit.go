package broker

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/ferrymq/ferry/store"
)

// MailboxTag is the consumer tag of deliveries from a mailbox's own queue.
const MailboxTag = "mailbox"

// VisitSpec says which mailbox a client wants, and on what terms.
type VisitSpec struct {
	Name     string        // also its queue's; it must start with the reserved prefix, so that no client can declare it
	Fresh    bool          // end the mailbox that is there, and start anew
	Lifetime time.Duration // how long it outlasts the visit; with 0, a new one is not stored
	Farewell *Farewell
	Prefetch int
	Evict    func() // asks this visit to Leave for another; it runs under the store's lock, and must not wait
}

// Visit is one client's use of a mailbox. Deliveries come to its Session.
type Visit struct {
	Session *Session
	// What the visit found.
	Resumed   bool
	Narrowed  bool // it has lost interests that its client may no longer have
	Interests []Interest
	Claims    []Claim // oldest first

	mailbox      *mailbox
	evict        func()
	left         chan struct{} // made by whoever waits for it
	unsynced     bool
	syncsAwaited int
}

// Visit opens a mailbox for a client, once an earlier visitor has left, and returns when that is on disk.
func (h *Mailboxes) Visit(ctx context.Context, client *Client, spec VisitSpec) (*Visit, error) {
	b := h.broker
	v := &Visit{Session: client.NewSession(0), evict: spec.Evict}
	for v.mailbox == nil {
		var left chan struct{}
		var err error
		b.store.Update(func(tx *store.Tx) { left, err = h.enter(tx, v, spec) })
		if left != nil {
			err = b.wait(ctx, left)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := v.Sync(ctx); err != nil {
		v.Leave(Parting{Quietly: true})
		return nil, err
	}
	return v, nil
}

func (h *Mailboxes) enter(tx *store.Tx, v *Visit, spec VisitSpec) (left chan struct{}, err error) {
	host := v.Session.client.vhost
	if h.broker.stopped {
		return nil, errClosed
	}
	if spec.Farewell != nil {
		r, err := v.Session.route(tx, spec.Farewell.Message, FromClient, tx.Now())
		if err != nil {
			return nil, err
		}
		spec.Farewell.Message = r.Message // as it was checked
		spec.Farewell.user, spec.Farewell.grant = v.Session.client.permit.User, v.Session.client.permit.Grant
		spec.Farewell.noteContact(tx, h.broker, 0, false)
	}
	m := h.all[storeName(host.name, spec.Name)]
	if m != nil && m.visit != nil {
		if m.visit.left == nil {
			m.visit.left = make(chan struct{})
			m.visit.evict()
		}
		return m.visit.left, nil
	}
	if m == nil {
		if err := host.admit(Sessions, 1); err != nil {
			return nil, err
		}
	}
	if m != nil && spec.Fresh {
		m.end(tx)
		m, v.unsynced = nil, true
	}
	if v.Resumed = m != nil; !v.Resumed {
		m = h.add(host, spec.Name, spec.Lifetime > 0)
	}
	v.Narrowed = m.dropForbidden(tx, v.Session.client)
	m.stopTimer()
	m.visit, m.lifetime, m.farewell, v.mailbox = v, spec.Lifetime, spec.Farewell, m
	v.unsynced = m.save(tx) || v.unsynced
	v.Session.sharedPrefetch = spec.Prefetch
	v.Claims = m.listClaims(tx)
	for _, name := range slices.Sorted(maps.Keys(m.interests)) {
		v.Interests = append(v.Interests, *m.interests[name])
	}
	if m.queue != nil {
		v.ensureQueue(tx)
	}
	return nil, nil
}

// ensureQueue makes the queue and its one consumer, where they are missing.
func (v *Visit) ensureQueue(tx *store.Tx) {
	m, s := v.mailbox, v.Session
	if m.queue == nil || m.queue.deleted {
		m.queue = m.vhost.addQueue(tx, QueueSpec{Name: m.name, Durable: m.durable})
		m.queue.mailbox = m
		m.queue.save(tx)
	}
	if s.consumers[MailboxTag] == nil {
		m.lock()
		taker := &consumer{spec: ConsumerSpec{Queue: m.name, Tag: MailboxTag}, session: s, queue: m.queue}
		s.consumers[MailboxTag] = taker
		m.queue.enlist(taker)
		m.queue.tally(taker, 1)
		m.queue.startServing(tx)
	}
}

// Queue names the mailbox's queue, which exists once there is an interest that is not shared.
func (v *Visit) Queue() string { return v.mailbox.name }

func (v *Visit) changed() { v.unsynced = v.unsynced || v.mailbox.durable }

// Sync returns once the mailbox and its interests are on disk, if they are to last and the disk can be written.
func (v *Visit) Sync(ctx context.Context) error {
	if !v.unsynced {
		return nil
	}
	v.unsynced = false
	return v.Session.client.SyncOrStall(ctx)
}

// Parting is how a visit ends.
type Parting struct {
	Quietly  bool           // withdraw the farewell
	Lifetime *time.Duration // replaces the visit's
	Silence  time.Duration  // since the client's last packet
	TimedOut bool           // the client did not close the connection, and may have left at any time in that silence
}

// Leave ends the visit, and requeues what it holds. Once the broker has stopped, the rest waits for the next start.
func (v *Visit) Leave(parting Parting) {
	m := v.mailbox
	m.home.broker.store.Update(func(tx *store.Tx) {
		v.Session.close(tx)
		if v.left != nil {
			close(v.left)
		}
		if parting.Lifetime != nil {
			m.lifetime = *parting.Lifetime
		}
		// The client may have lost the right to its farewell, and that may be why it leaves.
		if f := m.farewell; f != nil && (parting.Quietly || !v.Session.client.mayReach(f.Message.Exchange, f.Message.Key)) {
			m.farewell = nil
		} else if f != nil {
			f.noteContact(tx, m.home.broker, parting.Silence, parting.TimedOut)
		}
		if m.home.broker.stopped {
			m.save(tx)
			return
		}
		m.visit, m.leftAt = nil, tx.Now()
		m.lock()
		if m.lifetime > 0 {
			m.save(tx)
		}
		m.age(tx)
	})
}

// Now reads the clock on which an Event's Born is.
func (v *Visit) Now() (now time.Duration) {
	v.mailbox.home.broker.store.Update(func(tx *store.Tx) { now = tx.Now() })
	return now
}
