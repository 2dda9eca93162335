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
	s := host.openShelf(tx)
	if _, current := s.search(f.Message.Exchange, f.Message.Key); current != nil {
		if _, entry, ok := s.read(tx, current); ok {
			f.Contact.GoneAt = max(f.Contact.GoneAt, entry.Born)
		}
	}
}

// reviseWill gives a retained will its revision: next above the key's current value, or next below
// one that another site has set since the last contact. Routing.revise leaves room for both.
func reviseWill(tx *store.Tx, c session.LastContact, r *Plan) {
	s, site := r.vhost.openShelf(tx), r.vhost.broker.site
	s.tidy(tx)
	earlier := s.forgotten(tx)
	if _, current := s.search(r.Message.Exchange, r.Message.Key); current != nil {
		if earlier = current.revision.Number; current.revision.Site != site && earlier > 1 && leftBefore(tx, c, s, current) {
			r.Revision = retained.Revision{Number: earlier - 1, Site: site}
			return
		}
	}
	r.Revision = retained.Revision{Number: max(earlier+1, c.HeardMillis), Site: site}
}

// leftBefore reports whether a value was set after the client had left. If a client with the same
// will set it, the old connection was dead from its last packet, however much later it closed.
func leftBefore(tx *store.Tx, c session.LastContact, s *shelf, value *slot) bool {
	message, entry, ok := s.read(tx, value)
	left := c.GoneAt
	if message.Presence {
		left = c.HeardAt
	}
	return ok && entry.Born.Milliseconds() > left.Milliseconds()
}
