package broker

import (
	"time"

	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/node/internal/session"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// noteContact records that the client, whose last packet came some time ago, is connected or has only now hung up.
func noteContact(tx *store.Tx, f *session.Will, b *Broker, silence time.Duration, timedOut bool) {
	millis := b.Vhosts.WallMillis()
	f.Contact = session.LastContact{HeardAt: tx.Now() - silence, HeardMillis: millis - min(millis, uint64(silence.Milliseconds())), GoneAt: tx.Now()}
	if timedOut {
		f.Contact.GoneAt = f.Contact.HeardAt
	}
}

// noteRestart is for a client that was connected when the node stopped. It was there for whatever value the node then had.
func noteRestart(tx *store.Tx, f *session.Will, host *vhosts.Vhost) {
	if !f.Message.Retain {
		return
	}
	if current := host.Retained(tx).Find(f.Message.Exchange, f.Message.Key); current != nil {
		if value, ok := host.Retained(tx).Value(tx, current); ok {
			f.Contact.GoneAt = max(f.Contact.GoneAt, value.Born)
		}
	}
}

// reviseWill gives a retained will its revision: next above the key's current value, or next below
// one that another site has set since the last contact. Plan.revise leaves room for both.
func reviseWill(tx *store.Tx, contact session.LastContact, r *vhosts.Plan) {
	s, site := r.Host.Retained(tx), r.Host.Site()
	current, earlier := s.Latest(tx, r.Message.Exchange, r.Message.Key)
	r.Revision = retained.Revision{Number: max(earlier+1, contact.HeardMillis), Site: site}
	if current != nil && current.Revision.Site != site && earlier > 1 {
		if value, ok := s.Value(tx, current); ok && contact.Precedes(&value.Message, value.Born) {
			r.Revision.Number = earlier - 1
		}
	}
}

// sendWill goes over the limits, as a dead letter does, since nobody is there to wait or to hear a refusal.
func (m *liveSession) sendWill(tx *store.Tx) {
	if m.Will == nil {
		return
	}
	b := m.home.broker
	if f := m.Will; f.User != "" && m.home.permits != nil {
		sender := b.Binders.Rights(m.vhost, m.home.permits(f.User, m.vhost.Name, f.Grant))
		if !sender.MayReach(f.Message.Exchange, f.Message.Key) {
			m.Will = nil
			b.logger.Info("dropping the last message of a client whose user may no longer send it", "vhost", m.vhost.Name, "queue", m.Name)
			return
		}
	}
	will := m.Will
	m.Will = nil
	if !b.lateWills.Offer(tx, will, func(tx *store.Tx) bool { return m.publishWill(tx, will) != MustWait }) {
		b.logger.Error("dropping the will of a client that has gone: the disk is full, and too many wait for it", "vhost", m.vhost.Name, "queue", m.Name, "key", will.Message.Key)
	}
}

func (m *liveSession) publishWill(tx *store.Tx, will *session.Will) Outcome {
	b := m.home.broker
	r, _ := m.vhost.Route(tx, will.Message, tx.Now(), vhosts.FromDeadLetter) // checked when the client came
	if r.Message.Retain = r.Message.Retain && m.vhost.Retained(tx).Fits(&r.Message); r.Message.Retain {
		reviseWill(tx, will.Contact, r)
	}
	r.Enter(r.Message.Exchange)
	m.publishing = true
	outcome := b.Vhosts.Commit(tx, r)
	if m.publishing = false; outcome == Rejected {
		b.logger.Warn("the last message of a client that has gone was refused", "vhost", m.vhost.Name, "queue", m.Name, "key", r.Message.Key)
	}
	return outcome
}
