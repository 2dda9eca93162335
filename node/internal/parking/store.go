// Package parking keeps the messages that a site has confirmed and cannot place, until an operator
// replays or discards them. The broker and the forwarder park in a Store, and a Manager serves the operator.
//
// Each vhost has two spaces, which share one series of ids:
//
//   - The blocking space is for messages that were addressed to something that is not there, and whose
//     sender can be made to wait. Nothing is ever dropped from it: its callers ask HasRoom first.
//   - The unrouted space is for messages that no binding or rule wants, and for dead letters. Nobody
//     can or should wait for these, so when it is full its oldest messages are dropped and counted.
//
// All state belongs to the store's transaction lock.
package parking

import (
	"encoding/binary"
	"hash/crc32"
	"log/slog"
	"strings"
	"time"

	"github.com/ferrymq/ferry/store"
)

const (
	// BlockingBytes is the size of a vhost's blocking space.
	BlockingBytes = 1 << 30
	// MaxUnroutedBytes is the size of a vhost's unrouted space on a large disk. The largest message fits.
	MaxUnroutedBytes = 256 << 20
	// maxUnroutedMessages bounds the work of making room for one large message.
	maxUnroutedMessages = 1_000_000
)

// The names that start with "bridge/" are in existing data folders.
const (
	blockingList   = "bridge/parked"
	unroutedPrefix = "parking/unrouted/"
	lastIDKey      = "bridge/parked-id"
	discardedKey   = "bridge/discarded"
	unroutedKey    = "bridge/unrouted"
	overflowedKey  = "parking/overflowed"
	clearedKey     = "parking/overflowed-cleared" // the same count, when an operator last emptied the unrouted spaces
)

// Store is one site's parked messages.
type Store struct {
	logger     *slog.Logger
	blocking   *store.List
	blockingBy map[uint32]int64       // bytes by vhostTag; counted when first needed
	unrouted   map[string]*store.List // by vhost
	unsaved    uint64                 // calls of CountUnrouted since Save
	label      []byte                 // scratch
}

// Counts are a site's figures. All but Parked only grow, and outlast a restart.
type Counts struct {
	Parked     int64
	Discarded  int64 // by an operator
	Unrouted   int64 // never parked, since they were meant to go nowhere
	Overflowed int64 // dropped from a full unrouted space
	// OverflowedLately is the part of Overflowed since an operator last emptied the unrouted spaces.
	OverflowedLately int64
}

// Open finds the parked messages in a store.
func Open(tx *store.Tx, logger *slog.Logger) *Store {
	s := &Store{logger: logger, blocking: tx.List(blockingList), unrouted: map[string]*store.List{}}
	for _, name := range tx.Lists(unroutedPrefix) {
		s.unrouted[strings.TrimPrefix(name, unroutedPrefix)] = tx.List(name)
	}
	return s
}

// Park puts a message in the blocking space, even if that is full, and returns its id.
func (s *Store) Park(tx *store.Tx, label Label, born time.Duration, header, body []byte) uint64 {
	s.label = label.append(s.label[:0])
	entry := s.write(tx, label, born, header, body)
	tx.Append(s.blocking, entry)
	s.countBlocking(entry, 1)
	return entry.Key
}

// ParkUnrouted puts a message in its vhost's unrouted space, and drops the oldest to keep that within limitBytes.
// A message that is larger than the whole space is itself dropped, and displaces nothing.
func (s *Store) ParkUnrouted(tx *store.Tx, label Label, born time.Duration, header, body []byte, limitBytes int64) {
	s.label = label.append(s.label[:0])
	size := int64(len(s.label) + len(header) + len(body))
	if size > limitBytes {
		s.countOverflowed(tx, label.Vhost, 1)
		return
	}
	list := s.unrouted[label.Vhost]
	if list == nil {
		list = tx.List(unroutedPrefix + label.Vhost)
		s.unrouted[label.Vhost] = list
	}
	var through, dropped uint64
	for excess := list.Bytes() + size - limitBytes; excess > 0 || list.Len()-int(dropped) >= maxUnroutedMessages; dropped++ {
		oldest, ok := tx.Next(list, through)
		if !ok {
			break
		}
		through, excess = oldest.Key, excess-int64(oldest.Body.Size())
	}
	tx.Append(list, s.write(tx, label, born, header, body))
	if dropped > 0 {
		tx.Trim(list, through)
		s.countOverflowed(tx, label.Vhost, dropped)
	}
}

// write stores a message behind s.label, which is the encoded form of label.
func (s *Store) write(tx *store.Tx, label Label, born time.Duration, header, body []byte) store.Entry {
	if s.len() == 0 {
		s.logger.Warn(`parking messages that cannot be placed; see "ferry parked"`, "origin", label.Origin, "lane", label.Lane, "reason", label.Reason)
	}
	// Ids are never reused, so a command that names one cannot hit a newer message.
	id := add(tx, lastIDKey, 1)
	return store.Entry{Key: id, Mark: uint64(vhostTag(label.Vhost))<<32 | uint64(len(s.label)), Born: born, Body: tx.Write(s.label, header, body)}
}

func (s *Store) countOverflowed(tx *store.Tx, vhost string, count uint64) {
	if add(tx, overflowedKey, count) == number(tx, clearedKey)+count {
		s.logger.Error("the space for parked messages is full, so the oldest are dropped", "vhost", vhost)
	}
}

// HasRoom reports whether a vhost's blocking space can take another message.
func (s *Store) HasRoom(tx *store.Tx, vhost string) bool {
	return s.blocking.Bytes() < BlockingBytes || s.VhostBytes(tx, vhost) < BlockingBytes
}

// Bytes is the size of what the blocking spaces of all vhosts hold.
func (s *Store) Bytes(*store.Tx) int64 { return s.blocking.Bytes() }

// VhostBytes is the size of what one vhost's blocking space holds.
func (s *Store) VhostBytes(tx *store.Tx, vhost string) int64 {
	if s.blockingBy == nil || s.blocking.Len() == 0 {
		s.blockingBy = map[uint32]int64{}
		for entry, ok := tx.Next(s.blocking, 0); ok; entry, ok = tx.Next(s.blocking, entry.Key) {
			s.countBlocking(entry, 1)
		}
	}
	return s.blockingBy[vhostTag(vhost)]
}

func (s *Store) countBlocking(entry store.Entry, sign int64) {
	if s.blockingBy != nil {
		s.blockingBy[uint32(entry.Mark>>32)] += sign * int64(entry.Body.Size())
	}
}

// vhostTag lets a vhost's messages be counted without reading them.
func vhostTag(vhost string) uint32 {
	if vhost == "/" {
		return 0
	}
	return crc32.ChecksumIEEE([]byte(vhost))
}

// CountUnrouted counts a message that goes nowhere and is not parked. Save must follow in the same transaction.
func (s *Store) CountUnrouted() { s.unsaved++ }

// Save writes what CountUnrouted has counted.
func (s *Store) Save(tx *store.Tx) {
	if s.unsaved > 0 {
		add(tx, unroutedKey, s.unsaved)
		s.unsaved = 0
	}
}

// Counts returns the site's figures.
func (s *Store) Counts(tx *store.Tx) Counts {
	overflowed := number(tx, overflowedKey)
	return Counts{
		Parked: int64(s.len()), Discarded: int64(number(tx, discardedKey)), Unrouted: int64(number(tx, unroutedKey) + s.unsaved),
		Overflowed: int64(overflowed), OverflowedLately: int64(overflowed - number(tx, clearedKey)),
	}
}

// clearOverflow ends the report of an overflow, once an operator has dealt with all that was left.
func (s *Store) clearOverflow(tx *store.Tx) {
	if lately := s.Counts(tx).OverflowedLately; lately > 0 && s.len() == s.blocking.Len() {
		add(tx, clearedKey, uint64(lately))
	}
}

// Get reads a message, if it is still parked and can be read.
func (s *Store) Get(tx *store.Tx, id uint64) (Message, bool) {
	entry, _ := s.next(tx, id-1)
	if entry.Key != id || id == 0 {
		return Message{}, false
	}
	message, err := read(tx, entry)
	return message, err == nil
}

// Remove deletes a message, if it is still parked.
func (s *Store) Remove(tx *store.Tx, id uint64) {
	if entry, list := s.next(tx, id-1); list != nil && entry.Key == id {
		if list == s.blocking {
			s.countBlocking(entry, -1)
		}
		tx.Remove(list, id)
	}
}

// next finds the oldest entry of any space whose id is above after. The list is nil if there is none.
func (s *Store) next(tx *store.Tx, after uint64) (oldest store.Entry, in *store.List) {
	if entry, ok := tx.Next(s.blocking, after); ok {
		oldest, in = entry, s.blocking
	}
	for _, list := range s.unrouted {
		if entry, ok := tx.Next(list, after); ok && (in == nil || entry.Key < oldest.Key) {
			oldest, in = entry, list
		}
	}
	return oldest, in
}

// last is the id of the newest message, or 0.
func (s *Store) last() uint64 {
	id := s.blocking.Last()
	for _, list := range s.unrouted {
		id = max(id, list.Last())
	}
	return id
}

func (s *Store) len() int {
	count := s.blocking.Len()
	for _, list := range s.unrouted {
		count += list.Len()
	}
	return count
}

func number(tx *store.Tx, key string) uint64 {
	value, _ := tx.Get(key)
	n, _ := binary.Uvarint(value)
	return n
}

func add(tx *store.Tx, key string, more uint64) uint64 {
	n := number(tx, key) + more
	tx.Put(key, binary.AppendUvarint(nil, n))
	return n
}
