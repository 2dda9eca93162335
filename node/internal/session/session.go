package session

import "time"

// Forever is the lifetime of a mailbox that never expires.
const Forever = time.Duration(1<<63 - 1)

// Subscription is a topic pattern that a mailbox is bound with, or its place in a shared subscription.
type Subscription struct {
	Name     string // unique within the mailbox
	Exchange string
	Pattern  string
	Shared   string // the subscription's name; such an interest is only remembered, and has no binding
	Lossy    bool   // its messages may be dropped while the client is far behind
	SkipsOwn bool   // it does not want what its own client publishes
	Options  int64  // the front end's
}

// PacketID is the id under which a visitor is given the message at a Position of its
// own queue. It outlives the message, until the client says that it has forgotten the id.
type PacketID struct {
	ID       uint16
	Position uint64
	Settled  bool // the message has left the queue
}
