package rpc

import (
	"errors"
	"slices"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store/varint"
)

const (
	// MaxBodyBytes bounds a request or a reply, and leaves room in a control frame for its path.
	MaxBodyBytes = 1<<20 - 64<<10
	maxHops      = 32
)

// The kinds of message. All but the first travel back along the request's path.
const (
	kindRequest = iota + 1
	kindReply
	kindFailure    // its body says why there is no reply
	kindOverBudget // a metered link would not carry a routine request
)

// message is a request, or what came of it.
type message struct {
	kind, id  uint64
	routine   bool
	metered   bool // it has crossed a metered link
	prepaid   bool // its challenge has passed the metered links' budgets
	topic, to string
	// path lists the sites that a request has left, the caller first. A reply loses one at each hop.
	path []string
	// route lists the sites that a request has yet to reach, if its caller chose them.
	route []string
	body  []byte
}

func (msg *message) encode() []byte {
	out := varint.Append(nil, msg.kind, msg.id, wire.Bit(msg.routine)|wire.Bit(msg.metered)<<1|wire.Bit(msg.prepaid)<<2|wire.Bit(len(msg.route) > 0)<<3)
	out = varint.Append(varint.AppendStrings(out, msg.topic, msg.to), uint64(len(msg.path)))
	if out = varint.AppendStrings(out, msg.path...); len(msg.route) > 0 {
		out = varint.AppendStrings(varint.Append(out, uint64(len(msg.route))), msg.route...)
	}
	return append(out, msg.body...)
}

func decodeMessage(data []byte) (message, error) {
	r := varint.NewReader(data)
	msg := message{kind: r.Uint(), id: r.Uint()}
	flags := r.Uint()
	msg.routine, msg.metered, msg.prepaid = flags&1 != 0, flags&2 != 0, flags&4 != 0
	msg.topic, msg.to, msg.path = wire.ReadName(r), wire.ReadName(r), wire.ReadNames(r, maxHops)
	if flags&8 != 0 {
		msg.route = wire.ReadNames(r, maxHops)
	}
	if msg.body = r.Rest(); r.Err() == nil && (len(msg.path) == 0 || len(msg.body) > MaxBodyBytes+envelopeBytes) {
		return msg, errors.New("it has no path, or is too long")
	}
	return msg, r.Err()
}

func (msg *message) reply(kind uint64, body []byte) message {
	return message{kind: kind, id: msg.id, routine: msg.routine, metered: msg.metered, to: msg.to, path: slices.Clone(msg.path), body: body}
}
