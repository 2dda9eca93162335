package broker

import (
	"cmp"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/session"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

const (
	maxSessionSubscriptions = 10_000

	// A session with this much in it takes only what it has promised not to lose.
	shedMessages = 100_000
	shedBytes    = 64 << 20
)

// ErrTooManySubscriptions is Want's refusal of one more.
var ErrTooManySubscriptions = errs.Newf(errs.PreconditionFailed, "a session holds at most %d subscriptions", maxSessionSubscriptions)

// Subscribe adds a subscription, or replaces the one of that name. Sync makes it safe.
func (conn *Connection) Subscribe(wanted session.Subscription) (isNew bool, err error) {
	m, client := conn.session, conn.Channel.client
	m.home.broker.store.Update(func(tx *store.Tx) {
		before, known := m.Subscription(wanted.Name)
		isNew = !known
		var source *vhosts.Exchange
		if err = client.rights().MayListen(wanted.Exchange, wanted.Pattern); err == nil {
			source, err = m.vhost.FindExchange(wanted.Exchange)
		}
		switch {
		case err != nil:
			return
		case source.Spec.Type != routing.Topic:
			err = errs.Newf(errs.PreconditionFailed, "exchange '%s' in vhost '%s' is not a topic exchange", wanted.Exchange, m.vhost.Name)
			return
		case isNew && m.SubscriptionCount() >= maxSessionSubscriptions:
			err = ErrTooManySubscriptions
			return
		}
		if wanted.Shared == "" {
			if err = m.vhost.AdmitBinding(m.bindingOf(wanted)); err == nil && (m.queue == nil || m.queue.Deleted()) {
				err = cmp.Or(m.vhost.Quota.Admit(quota.Queues, 1), m.vhost.Quota.Admit(quota.Consumers, 1))
			}
			if err != nil {
				return
			}
			conn.ensureQueue(tx)
			if bound := m.vhost.Bind(tx, m.bindingOf(wanted)); !bound.ByClient {
				bound.ByClient = true
				bound.Save(tx)
				conn.changed()
			}
		}
		if known && before == wanted {
			conn.holdAnswers(tx, wanted, false)
			return
		}
		if known {
			m.removeSubscription(tx, before, m.bindingOf(before).Identity() != m.bindingOf(wanted).Identity())
		}
		m.Subscribe(tx, wanted)
		m.tally(wanted, 1)
		conn.changed()
		conn.holdAnswers(tx, wanted, true)
	})
	return isNew, err
}

// holdAnswers keeps later answers back until a subscription is on disk, which Sync does not wait for if the
// disk has stalled. One that is shared holds none: its messages do not depend on it, and it may drain the disk.
func (conn *Connection) holdAnswers(tx *store.Tx, wanted session.Subscription, changed bool) {
	m := conn.session
	if !m.Durable || wanted.Shared != "" || !changed && m.unsafe == 0 {
		return
	}
	m.unsafe++
	conn.syncsAwaited++
	tx.AfterSync(func(*store.Tx) {
		m.unsafe--
		conn.syncsAwaited--
	})
}

// Unsubscribe removes a subscription, if there is one of that name. Sync makes it safe.
func (conn *Connection) Unsubscribe(name string) (found bool) {
	m := conn.session
	m.home.broker.store.Update(func(tx *store.Tx) {
		var gone session.Subscription
		if gone, found = m.Subscription(name); found {
			m.removeSubscription(tx, gone, true)
			conn.changed()
		}
	})
	return found
}

// Awaited reports whether a lasting session at any site has the shared subscription with that ID, with its client there or not.
func (conn *Connection) Awaited(subscription string) (awaited bool) {
	m := conn.session
	m.home.broker.store.Update(func(tx *store.Tx) { awaited = m.vhost.Awaited(tx, subscription) })
	return awaited
}

func (m *liveSession) bindingOf(i session.Subscription) routing.BindingSpec {
	return routing.BindingSpec{Source: i.Exchange, Target: m.Name, Key: i.Pattern}
}

func (m *liveSession) removeSubscription(tx *store.Tx, i session.Subscription, unbind bool) {
	m.Unsubscribe(tx, i)
	m.tally(i, -1)
	if source := m.vhost.Table.Exchanges[i.Exchange]; unbind && i.Shared == "" && source != nil {
		if bound := source.Outgoing[m.bindingOf(i).Identity()]; bound != nil {
			m.vhost.Unbind(tx, bound)
		}
	}
}

// tally counts the lasting sessions that have each shared subscription.
func (m *liveSession) tally(i session.Subscription, change int) {
	if i.Shared != "" && m.Durable {
		m.vhost.CountSession((&routing.SubscriptionSpec{Name: i.Shared, Exchange: i.Exchange, Topic: i.Pattern}).ID(), change)
	}
}

// Intercept reports whether it has dealt with a message that was about to enter the session's queue.
func (m *liveSession) Intercept(tx *store.Tx, r *vhosts.Plan) bool {
	if m.publishing {
		skipped, wanted := m.SkipsOwn(r.Message.Key)
		if wanted {
			m.publishing = false
			m.queue.AddVariant(tx, r, props.AppendWithHeaders(nil, r.Message.Properties, props.AppendFields(nil, props.Table{{Name: message.HeaderOwn, Value: true}})))
			m.publishing = true
		}
		if skipped {
			return true
		}
	}
	if messages, bytes := m.queue.Size(); messages < shedMessages && bytes < shedBytes || m.MustKeep(&r.Message) {
		return false
	}
	m.queue.CountOverflow()
	return true
}

// dropForbidden removes the subscriptions that a returning client has lost the right to.
func (m *liveSession) dropForbidden(tx *store.Tx, c *Client) (dropped bool) {
	for _, each := range m.Subscriptions() {
		if c.rights().MayListen(each.Exchange, each.Pattern) != nil {
			m.removeSubscription(tx, each, true)
			dropped = true
		}
	}
	return dropped
}
