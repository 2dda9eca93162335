package broker

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/session"
	"github.com/ferrymq/ferry/store"
)

// SessionTag is the consumer tag of deliveries from a session's own queue.
const SessionTag = "mailbox"

// ConnectSpec says which session a client wants, and on what terms.
type ConnectSpec struct {
	Name     string        // also its queue's; it must start with the reserved prefix, so that no client can declare it
	Fresh    bool          // end the session that is there, and start anew
	Lifetime time.Duration // how long it outlasts the connection; with 0, a new one is not stored
	Will     *session.Will
	Prefetch int
	Evict    func() // asks this connection to Disconnect for another; it runs under the store's lock, and must not wait
}

// Connection is one client's use of a session. Deliveries come to its Channel.
type Connection struct {
	Channel *Channel
	// What the connection found.
	Resumed       bool
	Narrowed      bool // it has lost subscriptions that its client may no longer have
	Subscriptions []session.Subscription
	PacketIDs     []session.PacketID // oldest first

	session      *liveSession
	evict        func()
	left         chan struct{} // made by whoever waits for it
	unsynced     bool
	syncsAwaited int
}

// Connect opens a session for a client, once an earlier connection has left, and returns when that is on disk.
func (h *Sessions) Connect(ctx context.Context, client *Client, spec ConnectSpec) (*Connection, error) {
	b := h.broker
	v := &Connection{Channel: client.NewChannel(0), evict: spec.Evict}
	for v.session == nil {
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
		v.Disconnect(Disconnection{Quietly: true})
		return nil, err
	}
	return v, nil
}

func (h *Sessions) enter(tx *store.Tx, v *Connection, spec ConnectSpec) (left chan struct{}, err error) {
	host := v.Channel.client.vhost
	if h.broker.stopped {
		return nil, errClosed
	}
	if spec.Will != nil {
		r := h.broker.Vhosts.SharedPlan()
		if err := v.Channel.routeLocked(tx, r, &Publication{Message: spec.Will.Message}); err != nil {
			return nil, err
		}
		spec.Will.Message = r.Message // as it was checked
		spec.Will.User, spec.Will.Grant = v.Channel.client.rights().Permit.User, v.Channel.client.rights().Permit.Grant
		noteContact(tx, spec.Will, h.broker, 0, false)
	}
	m := h.all[records.Name(host.Name, spec.Name)]
	if m != nil && m.conn != nil {
		if m.conn.left == nil {
			m.conn.left = make(chan struct{})
			m.conn.evict()
		}
		return m.conn.left, nil
	}
	if m == nil {
		if err := host.Quota.Admit(quota.Sessions, 1); err != nil {
			return nil, err
		}
	}
	if m != nil && spec.Fresh {
		m.end(tx)
		m, v.unsynced = nil, true
	}
	if v.Resumed = m != nil; !v.Resumed {
		m = h.add(host, &session.Session{Vhost: host.Name, Name: spec.Name, Durable: spec.Lifetime > 0})
	}
	v.Narrowed = m.dropForbidden(tx, v.Channel.client)
	m.home.broker.Vhosts.Alarms.Cancel(&m.alarm)
	m.conn, m.Connected, m.Lifetime, m.Will, v.session = v, true, spec.Lifetime, spec.Will, m
	v.unsynced = m.save(tx) || v.unsynced
	v.Channel.conn, v.Channel.sharedPrefetch = v, spec.Prefetch
	v.PacketIDs, v.Subscriptions = m.Sent(), m.Subscriptions()
	for i, each := range v.PacketIDs {
		v.PacketIDs[i].Settled = m.queue == nil || !m.queue.Has(tx, each.Position)
	}
	if m.queue != nil {
		v.ensureQueue(tx)
	}
	return nil, nil
}

// ensureQueue makes the queue and its one consumer, where they are missing.
func (conn *Connection) ensureQueue(tx *store.Tx) {
	m := conn.session
	if m.queue == nil || m.queue.Deleted() {
		m.queue = m.vhost.AddQueue(tx, routing.QueueSpec{Name: m.Name, Durable: m.Durable})
		m.adoptQueue()
		m.queue.Save(tx)
	}
	if conn.Channel.consumers[SessionTag] == nil {
		m.lock()
		conn.Channel.addConsumer(tx, m.queue, ConsumerSpec{Queue: m.Name, Tag: SessionTag}, 0)
	}
}

// Queue names the session's queue, which exists once there is a subscription that is not shared.
func (conn *Connection) Queue() string { return conn.session.Name }

func (conn *Connection) changed() { conn.unsynced = conn.unsynced || conn.session.Durable }

// Sync returns once the session and its subscriptions are on disk, if they are to last and the disk can be written.
func (conn *Connection) Sync(ctx context.Context) error {
	if !conn.unsynced {
		return nil
	}
	conn.unsynced = false
	return conn.Channel.client.SyncOrStall(ctx)
}

// Disconnection is how a connection ends.
type Disconnection struct {
	Quietly  bool           // withdraw the will
	Lifetime *time.Duration // replaces the connection's
	Silence  time.Duration  // since the client's last packet
	TimedOut bool           // the client did not close the connection, and may have left at any time in that silence
}

// Disconnect ends the connection, and requeues what it holds. Once the broker has stopped, the rest waits for the next start.
func (conn *Connection) Disconnect(how Disconnection) {
	m := conn.session
	m.home.broker.inSteps(func(tx *store.Tx, budget *quota.Step) (done bool) {
		if !conn.Channel.closeStep(tx, budget) {
			return false
		}
		if conn.left != nil {
			close(conn.left)
		}
		if how.Lifetime != nil {
			m.Lifetime = *how.Lifetime
		}
		// The client may have lost the right to its will, and that may be why it leaves.
		if f := m.Will; f != nil && (how.Quietly || !conn.Channel.client.rights().MayReach(f.Message.Exchange, f.Message.Key)) {
			m.Will = nil
		} else if f != nil {
			noteContact(tx, f, m.home.broker, how.Silence, how.TimedOut)
		}
		if m.home.broker.stopped {
			m.save(tx)
			return true
		}
		m.conn, m.Connected, m.LeftAt = nil, false, tx.Now()
		m.lock()
		if m.Lifetime > 0 {
			m.save(tx)
		}
		m.age(tx)
		return true
	})
}

// Now reads the clock on which an Event's Born is.
func (conn *Connection) Now() (now time.Duration) {
	conn.session.home.broker.store.Update(func(tx *store.Tx) { now = tx.Now() })
	return now
}
