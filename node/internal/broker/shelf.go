package broker

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/store"
)

// The limits of one vhost. A tombstone is a cleared value, kept so that an older one that arrives late stays cleared.
const (
	maxRetained      = 250_000
	maxRetainedBytes = 256 << 20
	maxTombstones    = 100_000

	retainedPrefix  = "retained/"
	tombstonePrefix = "cleared/"
	forgottenPrefix = "broker/forgotten/" // the highest revision number of a vhost that has no slot any more
)

// shelf is one vhost's retained values. The messages stay in the store, each with its revision's number as its Mark.
type shelf struct {
	values, tombstones *store.List
	slots              []*slot // by exchange and key
	expiryAt           time.Duration
	sweptAt            time.Duration
	forgottenKey       string
	evictedKey         string

	awaited map[*slot]bool // the placeholders, and whether each value has been asked for again
}

type slot struct {
	exchange, key string
	revision      retained.Revision
	entryKey      uint64
	bytes         int
	awaitedBytes  int64 // not 0 in a placeholder
	expiresAt     time.Duration
	cleared       bool
	own           bool // published to this very process, and so later than any that the site has forgotten
}

const never = time.Duration(math.MaxInt64)

func (s *slot) live(now time.Duration) bool { return !s.cleared && now < s.expiresAt }

// has reports whether the slot holds that very revision, and not a placeholder for it.
func (s *slot) has(revision retained.Revision) bool {
	return s.revision == revision && s.awaitedBytes == 0
}

func (s *slot) compare(exchange, key string) int {
	return cmp.Or(strings.Compare(s.exchange, exchange), strings.Compare(s.key, key))
}

func (v *vhost) hasRetained(tx *store.Tx) bool {
	return tx.List(retainedPrefix+v.name).Len()+tx.List(tombstonePrefix+v.name).Len() > 0
}

// openShelf reads the keys from the store when they are first needed.
func (v *vhost) openShelf(tx *store.Tx) *shelf {
	if v.shelf != nil {
		return v.shelf
	}
	s := &shelf{values: tx.List(retainedPrefix + v.name), tombstones: tx.List(tombstonePrefix + v.name), expiryAt: never, forgottenKey: forgottenPrefix + v.name}
	v.shelf, s.evictedKey = s, evictedPrefix+v.name
	var r Plan
	for _, list := range []*store.List{s.values, s.tombstones} {
		for entry, ok := tx.Next(list, 0); ok; entry, ok = tx.Next(list, entry.Key) {
			r = Plan{Parsed: message.Parsed{Message: message.Message{Exchange: r.Message.Exchange}}, Born: entry.Born}
			if stored, err := tx.Read(entry.Body); err != nil || r.Message.Decode(stored) != nil {
				s.loseIfDamaged(tx, list, entry)
				continue
			}
			_ = r.Parse() // they were checked when it was routed
			r.Revision = retained.Revision{Number: entry.Mark, Site: v.broker.site}
			if origin, _, ok := message.CutField(r.Message.Path); ok {
				r.Revision.Site = string(origin)
			}
			loaded := s.newSlot(&r, entry)
			loaded.own = false // the store may be an old copy
			s.slots = append(s.slots, loaded)
		}
	}
	slices.SortFunc(s.slots, func(a, b *slot) int { return a.compare(b.exchange, b.key) })
	return s
}

func (s *shelf) newSlot(r *Plan, entry store.Entry) *slot {
	added := &slot{
		exchange: r.Message.Exchange, key: r.Message.Key, revision: r.Revision, entryKey: entry.Key, bytes: entry.Body.Size(),
		expiresAt: never, cleared: len(r.Message.Body) == 0, own: len(r.Message.Path) == 0,
	}
	if added.awaitedBytes = awaitedBytes(&r.Message); added.awaitedBytes > 0 {
		put(&s.awaited, added, false)
	}
	if r.Expires && !added.cleared {
		added.expiresAt = r.Born + r.Expiration
		s.expiryAt = min(s.expiryAt, added.expiresAt)
	}
	return added
}

// search finds a key's place, and its slot if it has one.
func (s *shelf) search(exchange, key string) (int, *slot) {
	at, found := slices.BinarySearchFunc(s.slots, key, func(each *slot, key string) int { return each.compare(exchange, key) })
	if !found {
		return at, nil
	}
	return at, s.slots[at]
}

func (s *shelf) listOf(cleared bool) *store.List {
	if cleared {
		return s.tombstones
	}
	return s.values
}

// fits reports whether the limits leave room for a message. Clearing always has room.
func (s *shelf) fits(m *message.Message) bool {
	count, bytes := s.values.Len()+1, s.values.Bytes()+valueBytes(m)
	if _, old := s.search(m.Exchange, m.Key); old != nil && !old.cleared {
		count, bytes = count-1, bytes-int64(old.bytes)
	}
	return len(m.Body) == 0 || count <= maxRetained && bytes <= maxRetainedBytes
}

func valueBytes(m *message.Message) int64 {
	return int64(len(m.Key) + len(m.Properties) + len(m.Body))
}

// put makes a message its key's value or, if it has no body, its tombstone.
func (s *shelf) put(tx *store.Tx, r *Plan, body store.Body, transient bool) {
	at, old := s.search(r.Message.Exchange, r.Message.Key)
	list := s.listOf(len(r.Message.Body) == 0)
	entry := store.Entry{Key: list.Last() + 1, Mark: r.Revision.Number, Born: r.Born, Transient: transient, Body: body}
	tx.Append(list, entry)
	if old == nil {
		s.slots = slices.Insert(s.slots, at, s.newSlot(r, entry))
		return
	}
	delete(s.awaited, old)
	tx.Remove(s.listOf(old.cleared), old.entryKey)
	s.slots[at] = s.newSlot(r, entry)
}

// bury puts a tombstone in a message's place.
func (s *shelf) bury(tx *store.Tx, msg message.Message, revision retained.Revision, born time.Duration, transient bool) {
	msg.Body = nil
	s.put(tx, &Plan{Parsed: message.Parsed{Message: msg}, Revision: revision, Born: born}, tx.Write(msg.AppendHeader(nil)), transient)
}

func (s *shelf) read(tx *store.Tx, each *slot) (message message.Message, entry store.Entry, ok bool) {
	entry, _ = tx.Next(s.listOf(each.cleared), each.entryKey-1)
	stored, err := tx.Read(entry.Body)
	message.Exchange, message.Key = each.exchange, each.key
	ok = err == nil && message.Decode(stored) == nil
	if !ok && s.loseIfDamaged(tx, s.listOf(each.cleared), entry) {
		each.entryKey = 0 // no entry has it
	}
	return message, entry, ok
}

// tidy takes one step towards having no expired value and no spare tombstone. Use pays for it, so there is no timer.
func (s *shelf) tidy(tx *store.Tx) {
	now := tx.Now()
	if now >= s.expiryAt && now-s.sweptAt >= time.Second {
		s.sweptAt, s.expiryAt = now, never
		var budget effort
		for _, each := range s.slots {
			switch {
			case each.cleared:
			case each.live(now) || !budget.within(scansPerStep):
				s.expiryAt = min(s.expiryAt, each.expiresAt)
			default:
				if msg, entry, ok := s.read(tx, each); ok {
					budget.spend(entry, scansPerStep)
					s.bury(tx, msg, each.revision, now, entry.Transient)
				}
			}
		}
	}
	for range 16 {
		oldest, ok := tx.Next(s.tombstones, 0)
		if !ok || s.tombstones.Len() <= maxTombstones && s.tombstones.Bytes() <= maxRetainedBytes {
			return
		}
		var message message.Message
		if stored, err := tx.Read(oldest.Body); err == nil && message.Decode(stored) == nil {
			if at, found := s.search(message.Exchange, message.Key); found != nil {
				delete(s.awaited, found)
				s.slots = slices.Delete(s.slots, at, at+1)
			}
		} else {
			s.slots = slices.DeleteFunc(s.slots, func(each *slot) bool { return each.cleared && each.entryKey == oldest.Key })
		}
		s.forget(tx, oldest.Mark)
		records.RaiseCounter(tx, s.evictedKey, oldest.Mark)
		tx.Remove(s.tombstones, oldest.Key)
	}
}

// forget notes a revision that this site lets go of. Another may still have it, so new ones must pass it.
func (s *shelf) forget(tx *store.Tx, number uint64) {
	records.RaiseCounter(tx, s.forgottenKey, number)
}

func (s *shelf) forgotten(tx *store.Tx) uint64 { return records.Counter(tx, s.forgottenKey) }

// dropRetained forgets the values of an exchange that has been deleted.
func (v *vhost) dropRetained(tx *store.Tx, exchange string) {
	if !v.hasRetained(tx) {
		return
	}
	s := v.openShelf(tx)
	first, _ := s.search(exchange, "")
	end := first
	for ; end < len(s.slots) && s.slots[end].exchange == exchange; end++ {
		s.forget(tx, s.slots[end].revision.Number)
		delete(s.awaited, s.slots[end])
		tx.Remove(s.listOf(s.slots[end].cleared), s.slots[end].entryKey)
	}
	s.slots = slices.Delete(s.slots, first, end)
}
