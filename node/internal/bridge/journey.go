package bridge

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"strconv"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/topology"
)

// journey is what a message on a lane says about where it goes and where it has
// been. A plain federated message in the default vhost has an empty one.
type journey struct {
	vhost string
	queue string // enter this queue, and no exchange
	moved bool   // a shovel or a shared queue sent it, so it is parked if it cannot be placed

	returns int64 // how often consumers of that queue have given it back, at any site

	// With no entries, a federated message enters its own exchange wherever it arrives.
	entries []stop // the exchanges to enter, at each site
	past    []stop // those that an earlier copy has entered
	homes   []stop // the one site that feeds each shared queue
	unfed   []stop // the other sites of those queues, named since their topology may have changed by the time it arrives
	shovels []stop // the shovels that have carried it

	// Only a message that clients' bindings could copy has these: see merger.
	id       uint64
	arbiters []stop // sites, with no name
	delayed  bool   // it is work for an arbiter, and has passed a delayed exchange

	claim    stop              // for a subscription's work: the site where it entered, and the claim's id
	revision retained.Revision // of a retained value
}

// stop is an exchange, a queue or a shovel at one site.
type stop struct{ site, name string }

// A journey is stored as notes of three names each: a letter, a site and a name. Unknown letters are skipped.
const (
	noteVhost    = "v"
	noteQueue    = "q"
	noteMoved    = "m"
	noteEntry    = "e"
	notePast     = "p"
	noteHome     = "h"
	noteUnfed    = "u"
	noteShovel   = "s"
	noteClaim    = "c"
	noteRevision = "r"
	noteReturns  = "d"
	noteArbiter  = "a"
	noteDelayed  = "w"

	// idNote is the letter i, no site, and the length of an id. It comes first, so
	// that journeys which differ in nothing else can be compared without decoding.
	idNote = "\x01i\x00\x08"
)

// cutID gives a journey's id, or 0, and its other notes.
func cutID(encoded []byte) (id uint64, rest []byte) {
	if rest, found := bytes.CutPrefix(encoded, []byte(idNote)); found && len(rest) >= 8 {
		return binary.BigEndian.Uint64(rest), rest[8:]
	}
	return 0, encoded
}

func (j *journey) hasHome(shared *topology.SharedQueue) bool {
	return slices.ContainsFunc(j.homes, func(home stop) bool { return home.name == shared.Name && takesPart(shared, home.site) })
}

// asWork is the journey of the same message when it is bound for one queue alone.
func (j *journey) asWork(queue string) *journey {
	return &journey{vhost: j.vhost, queue: queue, moved: true, shovels: j.shovels}
}

func (j *journey) append(dst []byte) []byte {
	if j.id != 0 {
		dst = binary.BigEndian.AppendUint64(append(dst, idNote...), j.id)
	}
	if j.delayed {
		dst = message.AppendNames(dst, noteDelayed, "", "")
	}
	if j.vhost != broker.DefaultVhost {
		dst = message.AppendNames(dst, noteVhost, "", j.vhost)
	}
	if j.queue != "" {
		dst = message.AppendNames(dst, noteQueue, "", j.queue)
	}
	if j.moved {
		dst = message.AppendNames(dst, noteMoved, "", "")
	}
	if j.returns > 0 {
		dst = message.AppendNames(dst, noteReturns, "", strconv.FormatInt(j.returns, 10))
	}
	if j.claim != (stop{}) {
		dst = message.AppendNames(dst, noteClaim, j.claim.site, j.claim.name)
	}
	if j.revision.Number != 0 {
		dst = message.AppendNames(dst, noteRevision, j.revision.Site, strconv.FormatUint(j.revision.Number, 10))
	}
	notes := func(letter string, stops []stop) {
		for _, each := range stops {
			dst = message.AppendNames(dst, letter, each.site, each.name)
		}
	}
	notes(noteEntry, j.entries)
	notes(notePast, j.past)
	notes(noteHome, j.homes)
	notes(noteUnfed, j.unfed)
	notes(noteArbiter, j.arbiters)
	notes(noteShovel, j.shovels)
	return dst
}

func decodeJourney(encoded []byte) (journey, error) {
	j := journey{vhost: broker.DefaultVhost}
	j.id, encoded = cutID(encoded)
	for note := range slices.Chunk(message.Names(encoded), 3) {
		if len(note) < 3 {
			return j, errors.New("the message's routing notes are cut short")
		}
		at := stop{note[1], note[2]}
		switch note[0] {
		case noteVhost:
			j.vhost = at.name
		case noteQueue:
			j.queue = at.name
		case noteMoved:
			j.moved = true
		case noteEntry:
			j.entries = append(j.entries, at)
		case notePast:
			j.past = append(j.past, at)
		case noteHome:
			j.homes = append(j.homes, at)
		case noteUnfed:
			j.unfed = append(j.unfed, at)
		case noteArbiter:
			j.arbiters = append(j.arbiters, at)
		case noteDelayed:
			j.delayed = true
		case noteClaim:
			j.claim = at
		case noteRevision:
			number, err := strconv.ParseUint(at.name, 10, 63)
			if err != nil {
				return j, errors.New("the message's revision is not a number")
			}
			j.revision = retained.Revision{Number: number, Site: at.site}
		case noteReturns:
			returns, err := strconv.ParseUint(at.name, 10, 62)
			if err != nil {
				return j, errors.New("the message's delivery count is not a number")
			}
			j.returns = int64(returns)
		case noteShovel:
			j.shovels = append(j.shovels, at)
		}
	}
	return j, nil
}
