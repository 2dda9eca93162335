// Package header is what sites say to each other about a message: the routing header that travels with it,
// the names of the lanes that every site has, and a decoded arrival. It keeps no state.
//
// The encoding is stored and sent between releases, so notes may be added but never changed, and a reader skips those
// that it does not know.
//
// The packages under forward use these words for what a header says:
//
//   - A federated message is a copy, and each of its destinations gets one.
//   - Work is a message that was moved, by a shovel, a shared queue or a subscription. There is only one of it.
//   - A home is the one site where a federated message enters a queue that several of its destinations share.
//   - An arbiter is the site that picks one copy for a shared queue when the origin could not name a home.
package header

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"strconv"

	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/topology"
)

// Header is the routing header: what a message on a lane says about where it goes and where it has
// been. A plain federated message in the default vhost has an empty one.
type Header struct {
	Vhost string
	Queue string // enter this queue, and no exchange
	Moved bool   // a shovel or a shared queue sent it, so it is parked if it cannot be placed
	Input bool   // it has yet to pass its shovel's program; such a message never leaves its site

	Returns int64 // how often consumers of that queue have given it back, at any site

	// With no entries, a federated message enters its own exchange wherever it arrives.
	Entries []Stop // the exchanges to enter, at each site
	Past    []Stop // those that an earlier copy has entered
	Homes   []Stop // the one site that feeds each shared queue
	Unfed   []Stop // the other sites of those queues, named since their topology may have changed by the time it arrives
	Shovels []Stop // the shovels that have carried it

	// Only a message that clients' bindings could copy has these: see the planner.
	ID       uint64
	Arbiters []Stop // sites, with no name
	Delayed  bool   // it is work for an arbiter, and has passed a delayed exchange

	Record   Stop              // for a subscription's work: the site where it entered, and the id of the subscription record
	Revision retained.Revision // of a retained value
}

// Stop is an exchange, a queue or a shovel at one site.
type Stop struct{ Site, Name string }

// A routing header is stored as notes of three names each: a letter, a site and a name. Unknown letters are skipped.
const (
	noteVhost    = "v"
	noteQueue    = "q"
	noteMoved    = "m"
	noteEntry    = "e"
	notePast     = "p"
	noteHome     = "h"
	noteUnfed    = "u"
	noteShovel   = "s"
	noteRecord   = "c"
	noteRevision = "r"
	noteReturns  = "d"
	noteArbiter  = "a"
	noteDelayed  = "w"
	noteInput    = "j"

	// idNote is the letter i, no site, and the length of an id. It comes first, so
	// that routing headers which differ in nothing else can be compared without decoding.
	idNote = "\x01i\x00\x08"
)

// cutID gives a routing header's id, or 0, and its other notes.
func cutID(encoded []byte) (id uint64, rest []byte) {
	if rest, found := bytes.CutPrefix(encoded, []byte(idNote)); found && len(rest) >= 8 {
		return binary.BigEndian.Uint64(rest), rest[8:]
	}
	return 0, encoded
}

// HasHome reports whether one site has been chosen to feed a shared queue.
func (hdr *Header) HasHome(shared *topology.SharedQueue) bool {
	return slices.ContainsFunc(hdr.Homes, func(home Stop) bool { return home.Name == shared.Name && graph.TakesPart(shared, home.Site) })
}

// AsWork is the routing header of the same message when it is bound for one queue alone.
func (hdr *Header) AsWork(queue string) *Header {
	return &Header{Vhost: hdr.Vhost, Queue: queue, Moved: true, Shovels: hdr.Shovels}
}

// Append encodes the header.
func (hdr *Header) Append(dst []byte) []byte {
	if hdr.ID != 0 {
		dst = binary.BigEndian.AppendUint64(append(dst, idNote...), hdr.ID)
	}
	if hdr.Delayed {
		dst = message.AppendNames(dst, noteDelayed, "", "")
	}
	if hdr.Vhost != vhosts.Default {
		dst = message.AppendNames(dst, noteVhost, "", hdr.Vhost)
	}
	if hdr.Queue != "" {
		dst = message.AppendNames(dst, noteQueue, "", hdr.Queue)
	}
	if hdr.Moved {
		dst = message.AppendNames(dst, noteMoved, "", "")
	}
	if hdr.Input {
		dst = message.AppendNames(dst, noteInput, "", "")
	}
	if hdr.Returns > 0 {
		dst = message.AppendNames(dst, noteReturns, "", strconv.FormatInt(hdr.Returns, 10))
	}
	if hdr.Record != (Stop{}) {
		dst = message.AppendNames(dst, noteRecord, hdr.Record.Site, hdr.Record.Name)
	}
	if hdr.Revision.Number != 0 {
		dst = message.AppendNames(dst, noteRevision, hdr.Revision.Site, strconv.FormatUint(hdr.Revision.Number, 10))
	}
	notes := func(letter string, stops []Stop) {
		for _, each := range stops {
			dst = message.AppendNames(dst, letter, each.Site, each.Name)
		}
	}
	notes(noteEntry, hdr.Entries)
	notes(notePast, hdr.Past)
	notes(noteHome, hdr.Homes)
	notes(noteUnfed, hdr.Unfed)
	notes(noteArbiter, hdr.Arbiters)
	notes(noteShovel, hdr.Shovels)
	return dst
}

// Decode reads what Append wrote. With an error, it still returns the notes that came before the bad one.
func Decode(encoded []byte) (Header, error) {
	hdr := Header{Vhost: vhosts.Default}
	hdr.ID, encoded = cutID(encoded)
	for note := range slices.Chunk(message.Names(encoded), 3) {
		if len(note) < 3 {
			return hdr, errors.New("the message's routing notes are cut short")
		}
		at := Stop{Site: note[1], Name: note[2]}
		switch note[0] {
		case noteVhost:
			hdr.Vhost = at.Name
		case noteQueue:
			hdr.Queue = at.Name
		case noteMoved:
			hdr.Moved = true
		case noteInput:
			hdr.Input = true
		case noteEntry:
			hdr.Entries = append(hdr.Entries, at)
		case notePast:
			hdr.Past = append(hdr.Past, at)
		case noteHome:
			hdr.Homes = append(hdr.Homes, at)
		case noteUnfed:
			hdr.Unfed = append(hdr.Unfed, at)
		case noteArbiter:
			hdr.Arbiters = append(hdr.Arbiters, at)
		case noteDelayed:
			hdr.Delayed = true
		case noteRecord:
			hdr.Record = at
		case noteRevision:
			number, err := strconv.ParseUint(at.Name, 10, 63)
			if err != nil {
				return hdr, errors.New("the message's revision is not a number")
			}
			hdr.Revision = retained.Revision{Number: number, Site: at.Site}
		case noteReturns:
			returns, err := strconv.ParseUint(at.Name, 10, 62)
			if err != nil {
				return hdr, errors.New("the message's delivery count is not a number")
			}
			hdr.Returns = int64(returns)
		case noteShovel:
			hdr.Shovels = append(hdr.Shovels, at)
		}
	}
	return hdr, nil
}

// CarriedBy reports whether a site's shovel has carried the message before. The header may be nil.
func (hdr *Header) CarriedBy(site string, rule *topology.Shovel) bool {
	return hdr != nil && slices.Contains(hdr.Shovels, Stop{Site: site, Name: rule.Lane})
}

// IsBareWork reports whether a message was moved, and has none of a federated one's notes.
func (hdr *Header) IsBareWork() bool {
	return hdr.Moved && len(hdr.Entries) == 0 && len(hdr.Homes) == 0 && hdr.Revision.Number == 0
}
