package retained

import (
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology/match"
)

// slotsPerStep bounds the keys that one step of a search looks at.
const slotsPerStep = 4 * quota.StepScans

// Value is a retained message, or with no body a tombstone.
type Value struct {
	Message  message.Message
	Revision Revision
	Born     time.Duration // on the store's age clock
}

// Size counts a vhost's values and their bytes, without opening its Store.
func Size(tx *store.Tx, vhost string) (values, bytes int64) {
	list := tx.List(retainedPrefix + vhost)
	return int64(list.Len()), list.Bytes()
}

// EvictedThrough is the highest revision number of a tombstone that a vhost has had no room for, or 0.
func EvictedThrough(tx *store.Tx, vhost string) uint64 {
	return records.Counter(tx, evictedPrefix+vhost)
}

// Tombstones counts the keys that are known to be cleared.
func (s *Store) Tombstones() int { return s.tombstones.Len() }

// Find returns what is known of a key, or nil.
func (s *Store) Find(exchange, key string) *Slot {
	_, found := s.search(exchange, key)
	return found
}

// Latest is Find before a change. It also gives the revision number that the change must pass, which a key has even without a slot.
func (s *Store) Latest(tx *store.Tx, exchange, key string) (*Slot, uint64) {
	s.tidy(tx)
	if found := s.Find(exchange, key); found != nil {
		return found, found.Revision.Number
	}
	return nil, s.forgotten(tx)
}

// Value reads a slot's message. It reports false if the disk has damaged that.
func (s *Store) Value(tx *store.Tx, each *Slot) (Value, bool) {
	stored, entry, ok := s.read(tx, each)
	return Value{stored, each.Revision, entry.Born}, ok
}

// Renumber gives a slot's value another revision, without copying it.
func (s *Store) Renumber(tx *store.Tx, each *Slot, revision Revision) (Value, bool) {
	stored, entry, ok := s.read(tx, each)
	value := Value{stored, revision, entry.Born}
	if ok {
		s.Put(tx, &value, entry.Body, entry.Transient)
	}
	return value, ok
}

// Disown says that the values published to this process may be older than some that it has forgotten.
func (s *Store) Disown() {
	for _, each := range s.slots {
		each.Own = false
	}
}

// HasExchange reports whether an exchange has any value or tombstone.
func (s *Store) HasExchange(exchange string) bool {
	at, _ := s.search(exchange, "")
	return at < len(s.slots) && s.slots[at].exchange == exchange
}

// Match visits one step of the live values whose keys match a topic pattern, from a key onwards, and says where to go on.
func (s *Store) Match(tx *store.Tx, exchange, pattern, from string, visit func(Value)) (next string, more bool) {
	s.tidy(tx)
	prefix, wild := pattern, strings.IndexAny(pattern, "*#")
	if wild >= 0 {
		prefix = strings.TrimSuffix(pattern[:wild], ".") // "a.#" matches "a"
	}
	within := func(key string) bool { return strings.HasPrefix(key, prefix) && (wild >= 0 || key == pattern) }
	return s.scan(tx, exchange, max(from, prefix), within, func(each *Slot) bool { return each.Live(tx.Now()) && match.Topic(pattern, each.key) }, visit)
}

// Each is Match for the values and tombstones whose revision pleases wanted.
func (s *Store) Each(tx *store.Tx, exchange, from string, wanted func(Revision) bool, visit func(Value)) (next string, more bool) {
	return s.scan(tx, exchange, from, func(string) bool { return true }, func(each *Slot) bool { return !each.Placeholder() && wanted(each.Revision) }, visit)
}

func (s *Store) scan(tx *store.Tx, exchange, from string, within func(key string) bool, wanted func(*Slot) bool, visit func(Value)) (next string, more bool) {
	at, _ := s.search(exchange, from)
	var budget quota.Budget
	for looked, each := range s.slots[at:] {
		if each.exchange != exchange || !within(each.key) {
			break
		}
		if !budget.Within(quota.StepMessages) || looked == slotsPerStep {
			return each.key, true
		}
		if !wanted(each) {
			continue
		}
		if stored, entry, ok := s.read(tx, each); ok {
			budget.Spend(entry, quota.StepMessages)
			visit(Value{stored, each.Revision, entry.Born})
		}
	}
	return "", false
}
