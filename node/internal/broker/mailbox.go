package broker

import (
	"time"

	"github.com/ferrymq/ferry/store"
)

// Forever is the lifetime of a mailbox that never expires.
const Forever = time.Duration(1<<63 - 1)

// Mailboxes keeps what a site knows of clients that come back under the same name.
type Mailboxes struct {
	broker  *Broker
	all     map[string]*mailbox // by store name
	longest time.Duration       // lifetime that any has, whatever it asked for
	permits Permits
}

// Permits says what a user who has no connection may do now. The grant is that of its last Permit. It runs under the store's lock.
type Permits func(user, vhost string, grant []byte) Permit

// mailbox is a private queue with its bindings, and the little that its client must not lose with a connection.
type mailbox struct {
	home    *Mailboxes
	vhost   *vhost
	name    string
	durable bool
	queue   *Queue // nil until there is an interest
	visit   *Visit // nil while the client is away

	lifetime time.Duration // from leftAt
	leftAt   time.Duration
	farewell *Farewell
	timer    *time.Timer

	interests    map[string]*Interest
	lossy, aloof int // how many of them are Lossy, and SkipsOwn
	unsafe       int // changes to them that are not on disk yet
	receipts     map[uint16]struct{}
	claims       map[uint16]uint64
	speaking     bool // its own message is being placed
}

// Farewell is published for a client that has gone and not withdrawn it: after
// the delay, or when the mailbox ends if that is sooner. Coming back in time cancels it.
type Farewell struct {
	Message Message
	Delay   time.Duration

	user    string // whose permit is asked for again when it is due; empty if nobody can give that
	grant   []byte // as in that user's Permit
	contact lastContact
}

// OpenMailboxes loads the mailboxes. Call it once routing is complete, because farewells may be due.
// A client that was there when the node stopped has left now.
func (b *Broker) OpenMailboxes(longest time.Duration, permits Permits) (*Mailboxes, error) {
	home := &Mailboxes{broker: b, all: map[string]*mailbox{}, longest: longest, permits: permits}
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
func (h *Mailboxes) Longest() time.Duration { return h.longest }

// Close stops the timers. Call it after the broker's Close.
func (h *Mailboxes) Close() {
	h.broker.store.Update(func(*store.Tx) {
		for _, m := range h.all {
			m.stopTimer()
		}
	})
}

func (h *Mailboxes) add(host *vhost, name string, durable bool) *mailbox {
	m := &mailbox{home: h, vhost: host, name: name, durable: durable}
	h.all[m.storeName()] = m
	host.quota.counts[Sessions]++
	return m
}

func (m *mailbox) storeName() string { return storeName(m.vhost.name, m.name) }

// lock keeps the queue from every client but the visitor. While there is none, a client that nobody has owns it.
func (m *mailbox) lock() {
	switch {
	case m.queue == nil:
	case m.visit != nil:
		m.queue.owner = m.visit.Session.client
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
	if next == Forever {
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
	m.vhost.quota.counts[Sessions]--
}

// sayFarewell goes over the limits, as a dead letter does, since nobody is there to wait or to hear a refusal.
func (m *mailbox) sayFarewell(tx *store.Tx) {
	if m.farewell == nil {
		return
	}
	b := m.home.broker
	if f := m.farewell; f.user != "" && m.home.permits != nil {
		sender := Client{vhost: m.vhost, permit: m.home.permits(f.user, m.vhost.name, f.grant)}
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

func (m *mailbox) publishFarewell(tx *store.Tx, will *Farewell) Outcome {
	b := m.home.broker
	r := b.startRouting(tx, m.vhost, will.Message, tx.Now())
	r.Source = FromDeadLetter
	_ = r.readProperties() // checked when the client came
	if r.Message.Retain = r.Message.Retain && m.vhost.openShelf(tx).fits(&r.Message); r.Message.Retain {
		will.contact.revise(tx, r)
	}
	r.Enter(r.Message.Exchange)
	m.speaking = true
	outcome := b.place(tx, r)
	if m.speaking = false; outcome == Rejected {
		b.logger.Warn("the last message of a client that has gone was refused", "vhost", m.vhost.name, "queue", m.name, "key", r.Message.Key)
	}
	return outcome
}
