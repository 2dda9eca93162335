package broker

import (
	"time"

	"github.com/ferrymq/ferry/node/internal/acl"
	"github.com/ferrymq/ferry/node/internal/alarm"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/session"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// Sessions keeps what a site knows of clients that come back under the same name.
type Sessions struct {
	broker  *Broker
	all     map[string]*liveSession // by store name
	longest time.Duration           // lifetime that any has, whatever it asked for
	permits acl.Permits
}

// liveSession joins a session to its private queue, and to its client while that is connected.
type liveSession struct {
	*session.Session
	home  *Sessions
	vhost *vhosts.Vhost
	queue *vhosts.Queue // nil until there is a subscription
	conn  *Connection   // nil while the client is away
	alarm alarm.Alarm

	unsafe     int  // changes to its subscriptions that are not on disk yet
	publishing bool // its own message is being committed
}

// OpenSessions loads the sessions. Call it once routing is complete, because wills may be due.
// A client that was there when the node stopped has left now.
func (b *Broker) OpenSessions(longest time.Duration, permits acl.Permits) (*Sessions, error) {
	home := &Sessions{broker: b, all: map[string]*liveSession{}, longest: longest, permits: permits}
	var err error
	b.store.Update(func(tx *store.Tx) {
		if err = home.load(tx); err != nil {
			return
		}
		for _, m := range home.all {
			m.age(tx)
		}
	})
	return home, err
}

// Longest is the lifetime that no session exceeds. It may be Forever.
func (h *Sessions) Longest() time.Duration { return h.longest }

func (h *Sessions) add(host *vhosts.Vhost, state *session.Session) *liveSession {
	m := &liveSession{Session: state, home: h, vhost: host}
	h.all[m.StoreName()] = m
	host.Quota.Count(quota.Sessions, 1)
	return m
}

// lock keeps the queue from every client but its client. While there is none, an owner that nobody has holds it.
func (m *liveSession) lock() {
	switch {
	case m.queue == nil:
	case m.conn != nil:
		m.queue.Owner = m.conn.Channel.client.owner
	default:
		m.queue.Owner = m.vhost.NewOwner()
	}
}

// age does what has become due since the client left, and waits for the rest.
func (m *liveSession) age(tx *store.Tx) {
	away, next := tx.Now()-m.LeftAt, min(m.Lifetime, m.home.longest)
	if away >= next {
		m.end(tx)
		return
	}
	if m.Will != nil && away >= m.Will.Delay {
		m.sendWill(tx)
		m.save(tx)
	}
	if m.Will != nil {
		next = min(next, m.Will.Delay)
	}
	if next == session.Forever {
		return
	}
	m.home.broker.Vhosts.Alarms.Set(&m.alarm, next-away, m.age)
}

func (m *liveSession) end(tx *store.Tx) {
	m.home.broker.Vhosts.Alarms.Cancel(&m.alarm)
	if q := m.queue; q != nil && !q.Deleted() {
		if messages, _ := q.Size(); messages > 0 && m.Durable {
			m.home.broker.logger.Info("a client's session has ended with messages in it", "vhost", m.vhost.Name, "queue", m.Name, "messages", messages)
		}
		m.vhost.DeleteQueue(tx, q)
	}
	m.sendWill(tx)
	m.Forget(tx)
	for _, each := range m.Subscriptions() {
		m.tally(each, -1)
	}
	delete(m.home.all, m.StoreName())
	m.vhost.Quota.Count(quota.Sessions, -1)
}

func (h *Sessions) load(tx *store.Tx) error {
	all, err := session.Load(tx)
	for _, state := range all {
		m := h.add(h.broker.Vhosts.Ensure(state.Vhost), state)
		if m.queue = m.vhost.Queues[m.Name]; m.queue != nil {
			m.adoptQueue()
			m.lock()
			for _, sent := range m.Sent() { // its message may have gone, and no other may take its place
				m.queue.SkipTo(sent.Position)
			}
		}
		for _, each := range m.Subscriptions() {
			m.tally(each, 1)
		}
		if m.Connected {
			if m.Connected, m.LeftAt = false, tx.Now(); m.Will != nil {
				noteRestart(tx, m.Will, m.vhost)
			}
			m.save(tx)
		}
	}
	return err
}

func (m *liveSession) save(tx *store.Tx) (stored bool) { return m.Save(tx, m.home.broker.Vhosts.Quota) }

// adoptQueue makes the queue take only what the client has subscribed to.
func (m *liveSession) adoptQueue() {
	m.queue.Session = m
	m.vhost.Table.RemoveQueue(m.Name)
}

// Close keeps the sessions from aging any further.
func (h *Sessions) Close() {
	h.broker.store.Update(func(*store.Tx) {
		for _, m := range h.all {
			h.broker.Vhosts.Alarms.Cancel(&m.alarm)
		}
	})
}
