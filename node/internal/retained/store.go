package retained

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/store"
)

// The limits of one vhost. A tombstone is a cleared value, kept so that an older one that arrives late stays cleared.
const (
	MaxRetained      = 250_000
	maxRetainedBytes = 256 << 20
	MaxTombstones    = 100_000

	retainedPrefix  = "retained/"
	tombstonePrefix = "cleared/"
	forgottenPrefix = "broker/forgotten/" // the highest revision number of a vhost that has no slot any more
)

// Store is one vhost's retained values. The messages stay in the store, each with its revision's number as its Mark.
type Store struct {
	values, tombstones *store.List
	slots              []*Slot // by exchange and key
	expiryAt           time.Duration
	sweptAt            time.Duration
	forgottenKey       string
	evictedKey         string
	awaitedKey         string

	awaited map[*Slot]bool // the placeholders, and whether each value has been asked for again
}

// Slot is what is known of one key without reading its message. Only the Store changes it.
type Slot struct {
	exchange, key string
	Revision      Revision
	entryKey      uint64
	Bytes         int
	awaitedBytes  int64 // not 0 in a placeholder
	expiresAt     time.Duration
	Cleared       bool
	Own           bool // published to this very process, and so later than any that the site has forgotten
}

const never = time.Duration(math.MaxInt64)

// Placeholder reports whether the slot stands in for a value that found no room.
func (s *Slot) Placeholder() bool { return s.awaitedBytes > 0 }

// Live reports whether the slot has a value that has not expired.
func (s *Slot) Live(now time.Duration) bool { return !s.Cleared && now < s.expiresAt }

// Has reports whether the slot holds that very revision, and not a placeholder for it.
func (s *Slot) Has(revision Revision) bool {
	return s.Revision == revision && s.awaitedBytes == 0
}

func (s *Slot) compare(exchange, key string) int {
	return cmp.Or(strings.Compare(s.exchange, exchange), strings.Compare(s.key, key))
}

// Any reports whether a vhost has a value or a tombstone, without opening its Store.
func Any(tx *store.Tx, vhost string) bool {
	return tx.List(retainedPrefix+vhost).Len()+tx.List(tombstonePrefix+vhost).Len() > 0
}

// Open reads a vhost's keys from the store. A value that came through no other site is from the given one.
func Open(tx *store.Tx, vhost, site string) *Store {
	s := &Store{values: tx.List(retainedPrefix + vhost), tombstones: tx.List(tombstonePrefix + vhost), expiryAt: never, awaited: map[*Slot]bool{}, forgottenKey: forgottenPrefix + vhost}
	s.evictedKey, s.awaitedKey = evictedPrefix+vhost, awaitedPrefix+vhost
	var v Value
	for _, list := range []*store.List{s.values, s.tombstones} {
		for entry, ok := tx.Next(list, 0); ok; entry, ok = tx.Next(list, entry.Key) {
			v = Value{Message: message.Message{Exchange: v.Message.Exchange}, Born: entry.Born}
			if stored, err := tx.Read(entry.Body); err != nil || v.Message.Decode(stored) != nil {
				s.loseIfDamaged(tx, list, entry)
				continue
			}

			v.Revision = Revision{Number: entry.Mark, Site: site}
			if origin, _, ok := message.CutField(v.Message.Path); ok {
				v.Revision.Site = string(origin)
			}
			loaded := s.newSlot(&v, entry)
			loaded.Own = false // the store may be an old copy
			s.slots = append(s.slots, loaded)
		}
	}
	slices.SortFunc(s.slots, func(a, b *Slot) int { return a.compare(b.exchange, b.key) })
	return s
}

func (s *Store) newSlot(v *Value, entry store.Entry) *Slot {
	added := &Slot{
		exchange: v.Message.Exchange, key: v.Message.Key, Revision: v.Revision, entryKey: entry.Key, Bytes: entry.Body.Size(),
		expiresAt: never, Cleared: len(v.Message.Body) == 0, Own: len(v.Message.Path) == 0,
	}
	if added.awaitedBytes = awaitedBytes(&v.Message); added.awaitedBytes > 0 {
		s.awaited[added] = false
	}
	if parsed := (message.Parsed{Message: v.Message}); !added.Cleared && parsed.Parse() == nil && parsed.Expires {
		added.expiresAt = v.Born + parsed.Expiration
		s.expiryAt = min(s.expiryAt, added.expiresAt)
	}
	return added
}

// search finds a key's place, and its slot if it has one.
func (s *Store) search(exchange, key string) (int, *Slot) {
	at, found := slices.BinarySearchFunc(s.slots, key, func(each *Slot, key string) int { return each.compare(exchange, key) })
	if !found {
		return at, nil
	}
	return at, s.slots[at]
}

func (s *Store) listOf(cleared bool) *store.List {
	if cleared {
		return s.tombstones
	}
	return s.values
}

// Fits reports whether the limits leave room for a message. Clearing always has room.
func (s *Store) Fits(m *message.Message) bool {
	count, bytes := s.values.Len()+1, s.values.Bytes()+valueBytes(m)
	if _, old := s.search(m.Exchange, m.Key); old != nil && !old.Cleared {
		count, bytes = count-1, bytes-int64(old.Bytes)
	}
	return len(m.Body) == 0 || count <= MaxRetained && bytes <= maxRetainedBytes
}

func valueBytes(m *message.Message) int64 {
	return int64(len(m.Key) + len(m.Properties) + len(m.Body))
}

// Put makes a message its key's value or, if it has no body, its tombstone.
func (s *Store) Put(tx *store.Tx, v *Value, body store.Body, transient bool) {
	at, old := s.search(v.Message.Exchange, v.Message.Key)
	list := s.listOf(len(v.Message.Body) == 0)
	entry := store.Entry{Key: list.Last() + 1, Mark: v.Revision.Number, Born: v.Born, Transient: transient, Body: body}
	tx.Append(list, entry)
	if old == nil {
		s.slots = slices.Insert(s.slots, at, s.newSlot(v, entry))
		return
	}
	delete(s.awaited, old)
	tx.Remove(s.listOf(old.Cleared), old.entryKey)
	s.slots[at] = s.newSlot(v, entry)
}

// bury puts a tombstone in a message's place.
func (s *Store) bury(tx *store.Tx, msg message.Message, revision Revision, born time.Duration, transient bool) {
	msg.Body = nil
	s.Put(tx, &Value{Message: msg, Revision: revision, Born: born}, tx.Write(msg.AppendHeader(nil)), transient)
}

func (s *Store) read(tx *store.Tx, each *Slot) (message message.Message, entry store.Entry, ok bool) {
	entry, _ = tx.Next(s.listOf(each.Cleared), each.entryKey-1)
	stored, err := tx.Read(entry.Body)
	message.Exchange, message.Key = each.exchange, each.key
	ok = err == nil && message.Decode(stored) == nil
	if !ok && s.loseIfDamaged(tx, s.listOf(each.Cleared), entry) {
		each.entryKey = 0 // no entry has it
	}
	return message, entry, ok
}

// tidy takes one step towards having no expired value and no spare tombstone. Use pays for it, so there is no timer.
func (s *Store) tidy(tx *store.Tx) {
	now := tx.Now()
	if now >= s.expiryAt && now-s.sweptAt >= time.Second {
		s.sweptAt, s.expiryAt = now, never
		var budget quota.Budget
		for _, each := range s.slots {
			switch {
			case each.Cleared:
			case each.Live(now) || !budget.Within(quota.StepScans):
				s.expiryAt = min(s.expiryAt, each.expiresAt)
			default:
				if msg, entry, ok := s.read(tx, each); ok {
					budget.Spend(entry, quota.StepScans)
					s.bury(tx, msg, each.Revision, now, entry.Transient)
				}
			}
		}
	}
	for range 16 {
		oldest, ok := tx.Next(s.tombstones, 0)
		if !ok || s.tombstones.Len() <= MaxTombstones && s.tombstones.Bytes() <= maxRetainedBytes {
			return
		}
		var message message.Message
		if stored, err := tx.Read(oldest.Body); err == nil && message.Decode(stored) == nil {
			if at, found := s.search(message.Exchange, message.Key); found != nil {
				delete(s.awaited, found)
				s.slots = slices.Delete(s.slots, at, at+1)
			}
		} else {
			s.slots = slices.DeleteFunc(s.slots, func(each *Slot) bool { return each.Cleared && each.entryKey == oldest.Key })
		}
		s.forget(tx, oldest.Mark)
		records.RaiseCounter(tx, s.evictedKey, oldest.Mark)
		tx.Remove(s.tombstones, oldest.Key)
	}
}

// forget notes a revision that this site lets go of. Another may still have it, so new ones must pass it.
func (s *Store) forget(tx *store.Tx, number uint64) {
	records.RaiseCounter(tx, s.forgottenKey, number)
}

func (s *Store) forgotten(tx *store.Tx) uint64 { return records.Counter(tx, s.forgottenKey) }

// DropExchange forgets the values of an exchange that has been deleted.
func (s *Store) DropExchange(tx *store.Tx, exchange string) {
	first, _ := s.search(exchange, "")
	end := first
	for ; end < len(s.slots) && s.slots[end].exchange == exchange; end++ {
		s.forget(tx, s.slots[end].Revision.Number)
		delete(s.awaited, s.slots[end])
		tx.Remove(s.listOf(s.slots[end].Cleared), s.slots[end].entryKey)
	}
	s.slots = slices.Delete(s.slots, first, end)
}

// evictedPrefix files, by vhost, the highest revision number of a tombstone that went for lack of room.
const evictedPrefix = "broker/evicted/"

// loseIfDamaged lets go of a retained value or a tombstone that could not be read.
func (s *Store) loseIfDamaged(tx *store.Tx, list *store.List, entry store.Entry) bool {
	if !records.IsDamaged(tx, entry) {
		return false
	}
	s.forget(tx, entry.Mark)
	if tx.Remove(list, entry.Key); list == s.values {
		records.CountDamaged(tx, records.InRetained, 1)
	}
	return true
}
