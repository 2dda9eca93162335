package planner

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/store"
)

// The origin's walk sends a message to each site once, but it cannot see the bindings that clients make elsewhere.
// Two destinations that each bind it on to another federated exchange both pass it on. So a message that could fork
// like this carries an id, and a site that gets it by way of such a binding remembers where it has put it.
const (
	copiesList = "bridge/copies"
	// Past either bound the oldest records go. Age is no bound, since the second copy may wait out any partition.
	maxCopyRecords = 250_000
	maxCopyBytes   = 64 << 20
)

// messageIDs makes the ids. They follow the clock, so that a node restored from a VM snapshot does not repeat
// them, and so that neighbours differ in few bytes and compress well.
type messageIDs struct{ offset, last uint64 }

func (m *messageIDs) next(now time.Time) uint64 {
	if m.offset == 0 {
		m.offset = rand.Uint64()
	}
	m.last = max(m.last+1, uint64(now.UnixNano()))
	return max(m.offset+m.last, 1)
}

// copyKey is the same for all copies of a message. It covers the content, so a reused id hides no other message.
type copyKey [16]byte

func keyOfCopy(hdr *header.Header, m *message.Message) copyKey {
	hash := sha256.New()
	hash.Write(message.AppendNames(binary.BigEndian.AppendUint64(nil, hdr.ID), hdr.Vhost, m.Key))
	hash.Write(m.Body)
	return copyKey(hash.Sum(nil))
}

func (k copyKey) mark() uint64 { return binary.BigEndian.Uint64(k[:]) }

// places is where at this site a message has been: each is one of these letters and a name.
type places map[string]bool

const (
	inQueue    = "q"
	inExchange = "e"
	// passedOn is an exchange that a binding here led it to, and whose federations therefore took it from here.
	passedOn = "p"
)

// copyLog remembers the places of messages. A record is written with the message that it is about, so the two
// survive a crash together. Its body is the key and then the places, and its Mark is the start of the key.
type copyLog struct {
	list   *store.List
	byMark map[uint64]uint64 // the entry's key; read from the list when first needed
}

func (l *copyLog) open(tx *store.Tx) {
	if l.list != nil {
		return
	}
	l.list, l.byMark = tx.List(copiesList), map[uint64]uint64{}
	for entry, ok := tx.Next(l.list, 0); ok; entry, ok = tx.Next(l.list, entry.Key) {
		l.byMark[entry.Mark] = entry.Key
	}
}

// find returns nil for a message that is new. A damaged record counts as none, since a duplicate is better than a loss.
func (l *copyLog) find(tx *store.Tx, key copyKey) places {
	l.open(tx)
	at := l.byMark[key.mark()]
	if at == 0 {
		return nil
	}
	entry, _ := tx.Next(l.list, at-1)
	stored, err := tx.Read(entry.Body)
	names, same := bytes.CutPrefix(stored, key[:])
	if err != nil || !same {
		return nil
	}
	found := places{}
	for _, name := range message.Names(names) {
		found[name] = true
	}
	return found
}

// add records the places of a copy, together with the earlier ones.
func (l *copyLog) add(tx *store.Tx, key copyKey, earlier places, now []string) {
	if now = slices.DeleteFunc(now, func(place string) bool { return earlier[place] }); len(now) == 0 {
		return
	}
	names := message.AppendNames(nil, now...)
	for place := range earlier {
		names = message.AppendNames(names, place)
	}
	l.open(tx)
	entry := store.Entry{Key: l.list.Last() + 1, Mark: key.mark(), Born: tx.Now(), Body: tx.Write(key[:], names)}
	tx.Append(l.list, entry)
	l.byMark[entry.Mark] = entry.Key
	for l.list.Len() > maxCopyRecords || l.list.Bytes() > maxCopyBytes && l.list.Len() > 1 {
		oldest, _ := tx.Next(l.list, 0)
		if l.byMark[oldest.Mark] == oldest.Key {
			delete(l.byMark, oldest.Mark)
		}
		tx.Trim(l.list, oldest.Key)
	}
}
