package broker

import (
	"time"

	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/node/internal/session"
	"github.com/ferrymq/ferry/store"
)

// Sessions keeps what a site knows of clients that come back under the same name.
type Sessions struct {
	broker  *Broker
	all     map[string]*mailbox // by store name
	longest time.Duration       // lifetime that any has, whatever it asked for
	permits Permits
}

// Permits says what a user who has no connection may do now. The grant is that of its last Permit. It runs under the store's lock.
type Permits func(user, vhost string, grant []byte) Permit

// mailbox is a private queue with its bindings, and the little that its client must not lose with a connection.
type mailbox struct {
	home    *Sessions
	vhost   *vhost
	name    string
	durable bool
	queue   *Queue      // nil until there is an interest
	visit   *Connection // nil while the client is away

	lifetime time.Duration // from leftAt
	leftAt   time.Duration
	farewell *session.Will
	timer    *time.Timer

	interests    map[string]*session.Subscription
	lossy, aloof int // how many of them are Lossy, and SkipsOwn
	unsafe       int // changes to them that are not on disk yet
	receipts     map[uint16]struct{}
	claims       map[uint16]uint64
	speaking     bool // its own message is being placed
}

// OpenSessions loads the mailboxes. Call it once routing is complete, because farewells may be due.
// A client that was there when the node stopped has left now.
func (b *Broker) OpenSessions(longest time.Duration, permits Permits) (*Sessions, error) {
	home := &Sessions{broker: b, all: map[string]*mailbox{}, longest: longest, permits: permits}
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

// Longest is the lifetime that no mailbox exceeds. It may be Forever.
func (h *Sessions) Longest() time.Duration { return h.longest }

// Close stops the timers. Call it after the broker's Close.
func (h *Sessions) Close() {
	h.broker.store.Update(func(*store.Tx) {
		for _, m := range h.all {
			m.stopTimer()
		}
	})
}

func (h *Sessions) add(host *vhost, name string, durable bool) *mailbox {
	m := &mailbox{home: h, vhost: host, name: name, durable: durable}
	h.all[m.storeName()] = m
	host.quota.Count(quota.Sessions, 1)
	return m
}

func (m *mailbox) storeName() string { return records.Name(m.vhost.name, m.name) }

// lock keeps the queue from every client but the visitor. While there is none, a client that nobody has owns it.
func (m *mailbox) lock() {
	switch {
	case m.queue == nil:
	case m.visit != nil:
		m.queue.owner = m.visit.Channel.client
	default:
		m.queue.owner = &Client{}
	}
}

// age does what has become due since the client left, and waits for the rest.
func (m *mailbox) age(tx *store.Tx) {
	away, next := tx.Now()-m.leftAt, min(m.lifetime, m.home.longest)
	if away >= next {
		m.end(tx)
		return
	}
	if m.farewell != nil && away >= m.farewell.Delay {
		m.sayFarewell(tx)
		m.save(tx)
	}
	if m.farewell != nil {
		next = min(next, m.farewell.Delay)
	}
	if next == session.Forever {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(next-away, func() {
		b := m.home.broker
		b.store.Update(func(tx *store.Tx) {
			if m.timer == timer && !b.stopped {
				m.age(tx)
			}
		})
	})
	m.timer = timer
}

func (m *mailbox) stopTimer() {
	if m.timer != nil {
		m.timer.Stop()
		m.timer = nil
	}
}

func (m *mailbox) end(tx *store.Tx) {
	m.stopTimer()
	if q := m.queue; q != nil && !q.deleted {
		if messages, _ := q.size(); messages > 0 && m.durable {
			m.home.broker.logger.Info("a client's session has ended with messages in it", "vhost", m.vhost.name, "queue", m.name, "messages", messages)
		}
		m.vhost.deleteQueue(tx, q)
	}
	m.sayFarewell(tx)
	m.forget(tx)
	for _, each := range m.interests {
		m.tally(*each, -1)
	}
	delete(m.home.all, m.storeName())
	m.vhost.quota.Count(quota.Sessions, -1)
}

// sayFarewell goes over the limits, as a dead letter does, since nobody is there to wait or to hear a refusal.
func (m *mailbox) sayFarewell(tx *store.Tx) {
	if m.farewell == nil {
		return
	}
	b := m.home.broker
	if f := m.farewell; f.User != "" && m.home.permits != nil {
		sender := Client{vhost: m.vhost, permit: m.home.permits(f.User, m.vhost.name, f.Grant)}
		if !sender.mayReach(f.Message.Exchange, f.Message.Key) {
			m.farewell = nil
			b.logger.Info("dropping the last message of a client whose user may no longer send it", "vhost", m.vhost.name, "queue", m.name)
			return
		}
	}
	will := m.farewell
	m.farewell = nil
	if !b.lateWills.offer(tx, will, func(tx *store.Tx) Outcome { return m.publishFarewell(tx, will) }) {
		b.logger.Error("dropping the will of a client that has gone: the disk is full, and too many wait for it", "vhost", m.vhost.name, "queue", m.name, "key", will.Message.Key)
	}
}

func (m *mailbox) publishFarewell(tx *store.Tx, will *session.Will) Outcome {
	b := m.home.broker
	r := b.newPlan(tx, m.vhost, will.Message, tx.Now())
	r.Source = FromDeadLetter
	_ = r.Parse() // checked when the client came
	if r.Message.Retain = r.Message.Retain && m.vhost.retained(tx).Fits(&r.Message); r.Message.Retain {
		reviseWill(tx, will.Contact, r)
	}
	r.Enter(r.Message.Exchange)
	m.speaking = true
	outcome := b.Commit(tx, r)
	if m.speaking = false; outcome == Rejected {
		b.logger.Warn("the last message of a client that has gone was refused", "vhost", m.vhost.name, "queue", m.name, "key", r.Message.Key)
	}
	return outcome
}
