package session

import (
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
)

// Will is published for a client that has gone and not withdrawn it: after
// the delay, or when the session ends if that is sooner. Coming back in time cancels it.
type Will struct {
	Message message.Message
	Delay   time.Duration

	User    string // whose permit is asked for again when it is due; empty if nobody can give that
	Grant   []byte // as in that user's Permit
	Contact LastContact
}

// Bytes is the size of its message.
func (f *Will) Bytes() int {
	return len(f.Message.Key) + len(f.Message.Properties) + len(f.Message.Body)
}

// ReplacedBy reports whether a client's message sets the value that its will would.
func (f *Will) ReplacedBy(m *message.Message) bool {
	return m.Retain && f != nil && f.Message.Retain && f.Message.Key == m.Key && f.Message.Exchange == m.Exchange
}

// LastContact says when a will's client was last known to be at this site. A will is published
// late: after a keep-alive timeout, its own delay or a restart. By then the client may have failed
// over to another site and set the same retained value there, so the will ranks as of its last contact.
type LastContact struct {
	HeardAt     time.Duration // its last packet, on the store's clock
	HeardMillis uint64        // the same, on the wall clock
	GoneAt      time.Duration // when its connection closed; heardAt if that only fell silent
}

func (c LastContact) appendTo(t props.Table) props.Table {
	return t.Set("heard", c.HeardAt.Milliseconds()).Set("heard-wall", int64(c.HeardMillis)).Set("gone", c.GoneAt.Milliseconds())
}

func readLastContact(t props.Table) LastContact {
	return LastContact{HeardAt: routing.ValueOf(t.Millis("heard")), HeardMillis: uint64(t.Number("heard-wall")), GoneAt: routing.ValueOf(t.Millis("gone"))}
}

// Precedes reports whether a retained value was set after the client had left. If a client with the same
// will set it, the old connection was dead from its last packet, however much later it closed.
func (c LastContact) Precedes(value *message.Message, born time.Duration) bool {
	left := c.GoneAt
	if value.Presence {
		left = c.HeardAt
	}
	return born.Milliseconds() > left.Milliseconds()
}
