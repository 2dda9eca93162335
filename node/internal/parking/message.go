package parking

import (
	"fmt"
	"time"

	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/varint"
)

// Label says why a message was parked, and what a replay needs beside the message itself.
type Label struct {
	Reason string
	Origin string // the site that it came from
	Lane   string // the lane that it came on
	Vhost  string

	// Local marks a message that was published or dead-lettered here, and has been on no lane since.
	Local bool
	// DeadEnd marks a federated arrival that nothing here wanted. Its routing header names every site that it was sent to.
	DeadEnd bool
	// DiedIn names a dead letter's queue, and OwnKey is the routing key that it had there.
	DiedIn, OwnKey string
}

// Message is one parked message.
type Message struct {
	Label
	ID      uint64
	Born    time.Duration // on the store's age clock
	Payload []byte        // in the broker's stored form
}

// An entry's body is the label's fields, each behind its length, and then the payload. Its Mark has the
// label's length in the lower half and vhostTag in the upper. A label may end early, or have more fields.
const (
	localKind   = "local"
	deadEndKind = "dead-end"
)

func (l *Label) append(dst []byte) []byte {
	kind := ""
	if l.Local {
		kind = localKind
	} else if l.DeadEnd {
		kind = deadEndKind
	}
	for _, field := range [...]string{l.Reason, l.Origin, l.Lane, l.Vhost, kind, l.DiedIn, l.OwnKey} {
		dst = varint.AppendBytes(dst, field)
	}
	return dst
}

func decodeLabel(src []byte) (l Label) {
	r, kind := varint.NewReader(src), ""
	for _, field := range [...]*string{&l.Reason, &l.Origin, &l.Lane, &l.Vhost, &kind, &l.DiedIn, &l.OwnKey} {
		*field = r.Text(len(src)) // empty once the label has ended
	}
	l.Local, l.DeadEnd = kind == localKind, kind == deadEndKind
	return l
}

func read(tx *store.Tx, entry store.Entry) (Message, error) {
	body, err := tx.Read(entry.Body)
	if err != nil {
		return Message{}, err
	}
	split := int(uint32(entry.Mark))
	if split > len(body) {
		return Message{}, fmt.Errorf("parked message %d is shorter than its label: %w", entry.Key, store.ErrDamaged)
	}
	return Message{Label: decodeLabel(body[:split]), ID: entry.Key, Born: entry.Born, Payload: body[split:]}, nil
}
