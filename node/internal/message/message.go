package message

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/ferrymq/ferry/store/varint"
)

// MaxBodyBytes is the largest message body that a site accepts.
const MaxBodyBytes = 128 << 20

// MaxRecordBytes bounds all the copies of one message, or of one commit. They share a record, and one over 1 GiB would fail the store.
const MaxRecordBytes = 768 << 20

// Message is one message. Its slices are borrowed: the broker copies what it
// keeps, and nobody may change those that it hands out.
type Message struct {
	Exchange   string
	Key        string
	Persistent bool
	Retain     bool   // its publisher made it the value of its key, or with no body cleared that
	Properties []byte // as the props package encodes them
	Body       []byte

	Seen          bool   // a consumer may have had it before it was moved to this queue
	Returns       int64  // how often consumers gave it back before that; it is not part of the stored form
	Path          []byte // the sites that it came through, from AppendNames; empty if published here
	RoutingHeader []byte // the forwarder's notes, which the broker only carries

	Instructed   bool // it has headers that are for brokers only
	Unanswerable bool // its sender had no right to the queue in its reply_to
	Presence     bool // its sender had a retained will for the same key

	HasSections bool   // its headers include HeaderSections
	Sections    []byte // the value of that header, once DropInstructions has taken it out
}

// A stored message is a format byte, a flags byte, five length-prefixed fields
// and the body. The same bytes travel between sites.
const (
	messageFormat    = 1
	flagPersistent   = 1 << 0
	flagSeen         = 1 << 1
	flagInstructed   = 1 << 2
	flagRetain       = 1 << 3
	flagUnanswerable = 1 << 4
	flagPresence     = 1 << 5
	flagSections     = 1 << 6
)

// Size is about the bytes of the stored form.
func (m *Message) Size() int {
	return len(m.Exchange) + len(m.Key) + len(m.Path) + len(m.RoutingHeader) + len(m.Properties) + len(m.Body)
}

// AppendHeader appends the stored form of everything but the body.
func (m *Message) AppendHeader(dst []byte) []byte {
	var flags byte
	if m.Instructed {
		flags |= flagInstructed
	}
	if m.Persistent {
		flags |= flagPersistent
	}
	if m.Retain {
		flags |= flagRetain
	}
	if m.Unanswerable {
		flags |= flagUnanswerable
	}
	if m.Presence {
		flags |= flagPresence
	}
	if m.Seen {
		flags |= flagSeen
	}
	if m.HasSections || m.Sections != nil {
		flags |= flagSections
	}
	dst = append(dst, messageFormat, flags)
	dst = varint.AppendBytes(dst, m.Exchange)
	dst = varint.AppendBytes(dst, m.Key)
	dst = varint.AppendBytes(dst, m.Path)
	dst = varint.AppendBytes(dst, m.RoutingHeader)
	return varint.AppendBytes(dst, m.storedProperties())
}

// Decode reads a stored message into m. It keeps m's strings where they are
// unchanged, so decoding a run of similar messages allocates nothing.
func (m *Message) Decode(stored []byte) error {
	if len(stored) < 2 {
		return errTruncated
	}
	if stored[0] != messageFormat {
		return fmt.Errorf("the message is in format %d, and this release reads format %d", stored[0], messageFormat)
	}
	m.Persistent, m.Seen = stored[1]&flagPersistent != 0, stored[1]&flagSeen != 0
	m.Instructed, m.Retain = stored[1]&flagInstructed != 0, stored[1]&flagRetain != 0
	m.Unanswerable, m.Presence = stored[1]&flagUnanswerable != 0, stored[1]&flagPresence != 0
	m.HasSections, m.Sections = stored[1]&flagSections != 0, nil
	rest := stored[2:]
	var fields [5][]byte
	for i := range fields {
		var ok bool
		if fields[i], rest, ok = CutField(rest); !ok {
			return errTruncated
		}
	}
	if m.Exchange != string(fields[0]) {
		m.Exchange = string(fields[0])
	}
	if m.Key != string(fields[1]) {
		m.Key = string(fields[1])
	}
	m.Path, m.RoutingHeader, m.Properties, m.Body = fields[2], fields[3], fields[4], rest
	return nil
}

// DecodeAddress reads what it can of the exchange, key and routing header from the first bytes of a stored message.
func DecodeAddress(start []byte) (exchange, key string, routingHeader []byte) {
	rest := start[min(2, len(start)):]
	var fields [3][]byte
	for i := range fields {
		fields[i], rest, _ = CutField(rest)
	}
	if length, n := binary.Uvarint(rest); n > 0 {
		routingHeader = rest[n:][:min(length, uint64(len(rest)-n))]
	}
	return string(fields[0]), string(fields[1]), routingHeader
}

var errTruncated = errors.New("the message is cut short")

// CutField reads one field that has its length in front.
func CutField(src []byte) (field, rest []byte, ok bool) {
	// Each message is decoded several times on its way, and nearly every length fits one byte.
	if len(src) > 0 && src[0] < 0x80 && int(src[0]) < len(src) {
		end := 1 + int(src[0])
		return src[1:end:end], src[end:], true
	}
	r := varint.NewReader(src)
	field = r.Bytes(varint.NoLimit)
	return field, r.Rest(), r.Err() == nil
}

// AppendNames appends each name behind its length. A path is its sites in this form, origin first.
func AppendNames(dst []byte, names ...string) []byte {
	return varint.AppendStrings(dst, names...)
}

// Names reads what AppendNames wrote.
func Names(encoded []byte) (names []string) {
	for {
		name, rest, ok := CutField(encoded)
		if !ok {
			return names
		}
		names, encoded = append(names, string(name)), rest
	}
}

// Durability says when a message is confirmed, and whether it outlasts a restart.
type Durability string

// The durabilities.
const (
	Sync      Durability = "sync"      // confirmed once it is on disk
	Relaxed   Durability = "relaxed"   // confirmed at once, and synced soon
	Transient Durability = "transient" // confirmed at once, and gone after a restart
)

// Known reports whether d is one of the durabilities.
func (d Durability) Known() bool { return d == Sync || d == Relaxed || d == Transient }

// HeaderOwn marks a client's own message in its session, if only some of the subscriptions that match it skip those.
const HeaderOwn = "x-ferry-own"

// HeaderRetained marks the copy of a retained value. A subscriber asks for those by the same name.
const HeaderRetained = "x-ferry-retained"
