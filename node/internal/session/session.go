package session

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology/match"
)

// Forever is the lifetime of a session that never expires.
const Forever = time.Duration(1<<63 - 1)

// Subscription is a topic pattern that a session is bound with, or its place in a shared subscription.
type Subscription struct {
	Name     string // unique within the session
	Exchange string
	Pattern  string
	Shared   string // the subscription's name; such a subscription is only remembered, and has no binding
	Lossy    bool   // its messages may be dropped while the client is far behind
	SkipsOwn bool   // it does not want what its own client publishes
	Options  int64  // the front end's
}

// PacketID is the id under which a client is given the message at a Position of its
// own queue. It outlives the message, until the client says that it has forgotten the id.
type PacketID struct {
	ID       uint16
	Position uint64
	Settled  bool // the message has left the queue
}

// Session is what a site knows of a client that comes back under the same name.
type Session struct {
	Vhost, Name string
	Durable     bool
	Connected   bool
	Lifetime    time.Duration // from LeftAt
	LeftAt      time.Duration
	Will        *Will

	subscriptions  map[string]Subscription
	lossy, skipOwn int                 // how many of them are Lossy, and SkipsOwn
	received       map[uint16]struct{} // the ids of QoS 2 messages from the client, until it releases them
	sent           map[uint16]uint64   // the ids of those to the client, with their positions in the queue
}

// StoreName tells the session from all others of the site.
func (s *Session) StoreName() string { return records.Name(s.Vhost, s.Name) }

// Subscription finds one by its name.
func (s *Session) Subscription(name string) (Subscription, bool) {
	found, ok := s.subscriptions[name]
	return found, ok
}

// SubscriptionCount is how many the session has.
func (s *Session) SubscriptionCount() int { return len(s.subscriptions) }

// Subscriptions lists them by name.
func (s *Session) Subscriptions() []Subscription {
	return slices.SortedFunc(maps.Values(s.subscriptions), func(a, b Subscription) int { return strings.Compare(a.Name, b.Name) })
}

// Subscribe adds a subscription whose name is free.
func (s *Session) Subscribe(tx *store.Tx, added Subscription) {
	if s.remember(added); s.Durable {
		tx.Put(s.subscriptionKey(added.Name), props.AppendTable(nil, props.Table{
			{Name: "name", Value: added.Name}, {Name: "exchange", Value: added.Exchange}, {Name: "pattern", Value: added.Pattern},
			{Name: "shared", Value: added.Shared}, {Name: "lossy", Value: added.Lossy}, {Name: "skips-own", Value: added.SkipsOwn},
			{Name: "options", Value: added.Options},
		}))
	}
}

// Unsubscribe removes one that the session has.
func (s *Session) Unsubscribe(tx *store.Tx, gone Subscription) {
	delete(s.subscriptions, gone.Name)
	if s.tally(gone, -1); s.Durable {
		tx.Delete(s.subscriptionKey(gone.Name))
	}
}

func (s *Session) remember(added Subscription) {
	put(&s.subscriptions, added.Name, added)
	s.tally(added, 1)
}

func (s *Session) tally(each Subscription, change int) {
	if each.Lossy {
		s.lossy += change
	}
	if each.SkipsOwn {
		s.skipOwn += change
	}
}

// matches reports whether a subscription that passes a test is bound for a routing key.
func (s *Session) matches(key string, test func(Subscription) bool) bool {
	for _, each := range s.subscriptions {
		if each.Shared == "" && test(each) && match.Topic(each.Pattern, key) {
			return true
		}
	}
	return false
}

// SkipsOwn reports whether some subscriptions do not want the client's own message with this key, and if so whether others do.
func (s *Session) SkipsOwn(key string) (skipped, wanted bool) {
	skipped = s.skipOwn > 0 && s.matches(key, func(each Subscription) bool { return each.SkipsOwn })
	return skipped, skipped && s.matches(key, func(each Subscription) bool { return !each.SkipsOwn })
}

// MustKeep reports whether a message may not be dropped, however far behind the client is.
func (s *Session) MustKeep(m *message.Message) bool {
	return m.Persistent && (s.lossy == 0 || s.matches(m.Key, func(each Subscription) bool { return !each.Lossy }))
}

// HasReceived reports whether a message with this packet id would be a resend.
func (s *Session) HasReceived(id uint16) bool {
	_, known := s.received[id]
	return known
}

// Receive remembers the packet id of a client's message. It belongs in the record of that message.
func (s *Session) Receive(tx *store.Tx, id uint16) {
	if put(&s.received, id, struct{}{}); s.Durable {
		tx.Put(s.partKey(receivedPrefix, id), nil)
	}
}

// Release undoes Receive.
func (s *Session) Release(tx *store.Tx, id uint16) {
	if delete(s.received, id); s.Durable {
		tx.Delete(s.partKey(receivedPrefix, id))
	}
}

// Send remembers the packet id under which the client is given a message.
func (s *Session) Send(tx *store.Tx, sent PacketID) {
	put(&s.sent, sent.ID, sent.Position)
	tx.Put(s.partKey(sentPrefix, sent.ID), binary.AppendUvarint(nil, sent.Position))
}

// Complete undoes Send.
func (s *Session) Complete(tx *store.Tx, id uint16) {
	if _, known := s.sent[id]; known {
		delete(s.sent, id)
		tx.Delete(s.partKey(sentPrefix, id))
	}
}

// Sent lists the packet ids that are not complete, oldest first. It leaves Settled to the caller.
func (s *Session) Sent() (all []PacketID) {
	for id, position := range s.sent {
		all = append(all, PacketID{ID: id, Position: position})
	}
	slices.SortFunc(all, func(a, b PacketID) int { return cmp.Compare(a.Position, b.Position) })
	return all
}

// put makes the map if need be, since most sessions need none.
func put[K comparable, V any](into *map[K]V, key K, value V) {
	if *into == nil {
		*into = map[K]V{}
	}
	(*into)[key] = value
}
