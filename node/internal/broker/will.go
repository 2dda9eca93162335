package broker

import (
	"time"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
)

// lastContact says when a will's client was last known to be at this site. A will is published
// late: after a keep-alive timeout, its own delay or a restart. By then the client may have failed
// over to another site and set the same retained value there, so the will ranks as of its last contact.
type lastContact struct {
	heardAt     time.Duration // its last packet, on the store's clock
	heardMillis uint64        // the same, on the wall clock
	goneAt      time.Duration // when its connection closed; heardAt if that only fell silent
}

// noteContact records that the client, whose last packet came some time ago, is connected or has only now hung up.
func (f *Farewell) noteContact(tx *store.Tx, b *Broker, silence time.Duration, timedOut bool) {
	millis := b.wallMillis()
	f.contact = lastContact{heardAt: tx.Now() - silence, heardMillis: millis - min(millis, uint64(silence.Milliseconds())), goneAt: tx.Now()}
	if timedOut {
		f.contact.goneAt = f.contact.heardAt
	}
}

// noteRestart is for a client that was connected when the node stopped. It was there for whatever value the node then had.
func (f *Farewell) noteRestart(tx *store.Tx, host *vhost) {
	if !f.Message.Retain {
		return
	}
	s := host.openShelf(tx)
	if _, current := s.search(f.Message.Exchange, f.Message.Key); current != nil {
		if _, entry, ok := s.read(tx, current); ok {
			f.contact.goneAt = max(f.contact.goneAt, entry.Born)
		}
	}
}

// replacedBy reports whether a client's message sets the value that its will would.
func (f *Farewell) replacedBy(m *Message) bool {
	return m.Retain && f != nil && f.Message.Retain && f.Message.Key == m.Key && f.Message.Exchange == m.Exchange
}

// revise gives a retained will its revision: next above the key's current value, or next below
// one that another site has set since the last contact. Routing.revise leaves room for both.
func (c lastContact) revise(tx *store.Tx, r *Routing) {
	s, site := r.vhost.openShelf(tx), r.vhost.broker.site
	s.tidy(tx)
	earlier := s.forgotten(tx)
	if _, current := s.search(r.Message.Exchange, r.Message.Key); current != nil {
		if earlier = current.revision.Number; current.revision.Site != site && earlier > 1 && c.precedes(tx, s, current) {
			r.Revision = Revision{Number: earlier - 1, Site: site}
			return
		}
	}
	r.Revision = Revision{Number: max(earlier+1, c.heardMillis), Site: site}
}

// precedes reports whether a value was set after the client had left. If a client with the same
// will set it, the old connection was dead from its last packet, however much later it closed.
func (c lastContact) precedes(tx *store.Tx, s *shelf, value *slot) bool {
	message, entry, ok := s.read(tx, value)
	left := c.goneAt
	if message.presence {
		left = c.heardAt
	}
	return ok && entry.Born.Milliseconds() > left.Milliseconds()
}

func (c lastContact) appendTo(t props.Table) props.Table {
	return t.Set("heard", c.heardAt.Milliseconds()).Set("heard-wall", int64(c.heardMillis)).Set("gone", c.goneAt.Milliseconds())
}

func readLastContact(t props.Table) lastContact {
	return lastContact{heardAt: valueOf(givenMillis(t, "heard")), heardMillis: uint64(number(t, "heard-wall")), goneAt: valueOf(givenMillis(t, "gone"))}
}
