package broker

import (
	"cmp"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology/match"
)

const (
	maxInterests = 10_000

	// A mailbox with this much in it takes only what it has promised not to lose.
	shedMessages = 100_000
	shedBytes    = 64 << 20
)

// HeaderOwn marks a client's own message in its mailbox, if only some of the interests that match it skip those.
const HeaderOwn = "x-ferry-own"

// Interest is a topic pattern that a mailbox is bound with, or its place in a shared subscription.
type Interest struct {
	Name     string // unique within the mailbox
	Exchange string
	Pattern  string
	Shared   string // the subscription's name; such an interest is only remembered, and has no binding
	Lossy    bool   // its messages may be dropped while the client is far behind
	SkipsOwn bool   // it does not want what its own client publishes
	Options  int64  // the front end's
}

// ErrTooManyInterests is Want's refusal of one more.
var ErrTooManyInterests = errorf(PreconditionFailed, "a session holds at most %d subscriptions", maxInterests)

// Want adds an interest, or replaces the one of that name. Sync makes it safe.
func (v *Visit) Want(wanted Interest) (isNew bool, err error) {
	m, client := v.mailbox, v.Session.client
	m.home.broker.store.Update(func(tx *store.Tx) {
		before, known := m.interests[wanted.Name]
		isNew = !known
		var source *exchange
		if err = client.mayListen(wanted.Exchange, wanted.Pattern); err == nil {
			source, err = m.vhost.findExchange(wanted.Exchange)
		}
		switch {
		case err != nil:
			return
		case source.spec.Type != Topic:
			err = errorf(PreconditionFailed, "exchange '%s' in vhost '%s' is not a topic exchange", wanted.Exchange, m.vhost.name)
			return
		case isNew && len(m.interests) >= maxInterests:
			err = ErrTooManyInterests
			return
		}
		if wanted.Shared == "" {
			if err = m.vhost.admitBinding(m.bindingOf(wanted)); err == nil && (m.queue == nil || m.queue.deleted) {
				err = cmp.Or(m.vhost.admit(Queues, 1), m.vhost.admit(Consumers, 1))
			}
			if err != nil {
				return
			}
			v.ensureQueue(tx)
			if bound := m.vhost.bind(tx, m.bindingOf(wanted)); !bound.byClient {
				bound.byClient = true
				bound.save(tx)
				v.changed()
			}
		}
		if known && *before == wanted {
			v.holdAnswers(tx, wanted, false)
			return
		}
		if known {
			m.removeInterest(tx, *before, m.bindingOf(*before).identity() != m.bindingOf(wanted).identity())
		}
		m.addInterest(wanted)
		m.saveInterest(tx, wanted)
		v.changed()
		v.holdAnswers(tx, wanted, true)
	})
	return isNew, err
}

// holdAnswers keeps later answers back until an interest is on disk, which Sync does not wait for if the
// disk has stalled. One that is shared holds none: its messages do not depend on it, and it may drain the disk.
func (v *Visit) holdAnswers(tx *store.Tx, wanted Interest, changed bool) {
	m := v.mailbox
	if !m.durable || wanted.Shared != "" || !changed && m.unsafe == 0 {
		return
	}
	m.unsafe++
	v.syncsAwaited++
	tx.AfterSync(func(*store.Tx) {
		m.unsafe--
		v.syncsAwaited--
	})
}

// Unwant removes an interest, if there is one of that name. Sync makes it safe.
func (v *Visit) Unwant(name string) (found bool) {
	m := v.mailbox
	m.home.broker.store.Update(func(tx *store.Tx) {
		var gone *Interest
		if gone, found = m.interests[name]; found {
			m.removeInterest(tx, *gone, true)
			v.changed()
		}
	})
	return found
}

// Awaited reports whether a lasting session at any site has a shared subscription, with its client there or not.
func (v *Visit) Awaited(subscription string) (awaited bool) {
	host := v.mailbox.vhost
	b := host.broker
	b.store.Update(func(tx *store.Tx) {
		queue := b.SubscriptionQueue(tx, host.name, subscription)
		awaited = host.sharedSessions[subscription] > 0 || queue != nil && b.sharing != nil && b.sharing.HasSessionsElsewhere(tx, queue)
	})
	return awaited
}

func (m *mailbox) bindingOf(i Interest) BindingSpec {
	return BindingSpec{Source: i.Exchange, Target: m.name, Key: i.Pattern}
}

func (m *mailbox) addInterest(i Interest) {
	put(&m.interests, i.Name, &i)
	m.tally(i, 1)
}

func (m *mailbox) removeInterest(tx *store.Tx, i Interest, unbind bool) {
	delete(m.interests, i.Name)
	m.tally(i, -1)
	if m.durable {
		tx.Delete(m.interestKey(i.Name))
	}
	if source := m.vhost.exchanges[i.Exchange]; unbind && i.Shared == "" && source != nil {
		if bound := source.outgoing[m.bindingOf(i).identity()]; bound != nil {
			m.vhost.unbind(tx, bound)
		}
	}
}

func (m *mailbox) tally(i Interest, change int) {
	if i.Lossy {
		m.lossy += change
	}
	if i.SkipsOwn {
		m.aloof += change
	}
	if host := m.vhost; i.Shared != "" && m.durable {
		if put(&host.sharedSessions, i.Shared, host.sharedSessions[i.Shared]+change); host.sharedSessions[i.Shared] == 0 {
			delete(host.sharedSessions, i.Shared)
		}
		if queue := host.queues[SubscriptionQueue(i.Shared)]; queue != nil {
			queue.touch() // so that the other sites hear of it
		}
	}
}

// matches reports whether an interest that passes a test is bound for the message.
func (m *mailbox) matches(r *Routing, test func(Interest) bool) bool {
	for _, i := range m.interests {
		if i.Shared == "" && test(*i) && match.Topic(i.Pattern, r.Message.Key) {
			return true
		}
	}
	return false
}

// intercept reports whether it has dealt with a message that was about to enter the mailbox's queue.
func (m *mailbox) intercept(tx *store.Tx, r *Routing) bool {
	q := m.queue
	if m.speaking && m.aloof > 0 && m.matches(r, func(i Interest) bool { return i.SkipsOwn }) {
		if m.matches(r, func(i Interest) bool { return !i.SkipsOwn }) {
			marked := *r
			marked.written, m.speaking = false, false
			marked.Message.Properties = props.AppendWithHeaders(nil, r.Message.Properties, props.AppendFields(nil, props.Table{{Name: HeaderOwn, Value: true}}))
			q.enqueue(tx, &marked)
			r.mustSync, r.lasting, m.speaking = marked.mustSync, marked.lasting, true
		}
		return true
	}
	if messages, bytes := q.size(); messages < shedMessages && bytes < shedBytes {
		return false
	}
	if r.Message.Persistent && (m.lossy == 0 || m.matches(r, func(i Interest) bool { return !i.Lossy })) {
		return false
	}
	q.counts.overflowed++
	q.unsaved = true
	return true
}
