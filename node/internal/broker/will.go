package broker

import (
	"time"

	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/node/internal/session"
	"github.com/ferrymq/ferry/store"
)

// noteContact records that the client, whose last packet came some time ago, is connected or has only now hung up.
func noteContact(tx *store.Tx, f *session.Will, b *Broker, silence time.Duration, timedOut bool) {
	millis := b.wallMillis()
	f.Contact = session.LastContact{HeardAt: tx.Now() - silence, HeardMillis: millis - min(millis, uint64(silence.Milliseconds())), GoneAt: tx.Now()}
	if timedOut {
		f.Contact.GoneAt = f.Contact.HeardAt
	}
}

// noteRestart is for a client that was connected when the node stopped. It was there for whatever value the node then had.
func noteRestart(tx *store.Tx, f *session.Will, host *vhost) {
	if !f.Message.Retain {
		return
	}
	if current := host.retained(tx).Find(f.Message.Exchange, f.Message.Key); current != nil {
		if value, ok := host.retained(tx).Value(tx, current); ok {
			f.Contact.GoneAt = max(f.Contact.GoneAt, value.Born)
		}
	}
}

// reviseWill gives a retained will its revision: next above the key's current value, or next below
// one that another site has set since the last contact. Plan.revise leaves room for both.
func reviseWill(tx *store.Tx, contact session.LastContact, r *Plan) {
	s, site := r.vhost.retained(tx), r.vhost.broker.site
	current, earlier := s.Latest(tx, r.Message.Exchange, r.Message.Key)
	r.Revision = retained.Revision{Number: max(earlier+1, contact.HeardMillis), Site: site}
	if current != nil && current.Revision.Site != site && earlier > 1 {
		if value, ok := s.Value(tx, current); ok && contact.Precedes(&value.Message, value.Born) {
			r.Revision.Number = earlier - 1
		}
	}
}
