package retained

import (
	"encoding/binary"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/store"
)

// A value from another site that finds no room leaves a placeholder, since no value is better than a stale one.
// That is a tombstone with the value's revision, which is never shown to another site as a clear, and which gives way to the value itself.
const (
	// awaitedPrefix marks a vhost that may have placeholders, so that a start need not read the others' values.
	awaitedPrefix = "broker/awaited/"
	// A placeholder has this in place of a routing header, followed by the size of its value. No routing header starts so.
	placeholderMark = "\x00\x00awaited"
)

// awaitedBytes is the size of the value that a stored message stands in for, or 0.
func awaitedBytes(m *message.Message) int64 {
	if len(m.Body) > 0 || len(m.RoutingHeader) <= len(placeholderMark) || string(m.RoutingHeader[:len(placeholderMark)]) != placeholderMark {
		return 0
	}
	size, _ := binary.Uvarint(m.RoutingHeader[len(placeholderMark):])
	return int64(size)
}

// Shortfall counts the values that were turned away and have not been asked for again, unless there is room for them all.
func (s *Store) Shortfall() (count int64) {
	var bytes int64
	for each, asked := range s.awaited {
		if !asked {
			count, bytes = count+1, bytes+each.awaitedBytes
		}
	}
	if s.values.Len()+int(count) <= MaxRetained && s.values.Bytes()+bytes <= maxRetainedBytes {
		return 0
	}
	return count
}

// MayAwait reports whether a vhost may have placeholders, without opening its Store.
func MayAwait(tx *store.Tx, vhost string) bool {
	_, marked := tx.Get(awaitedPrefix + vhost)
	return marked
}

// Awaits reports whether there are placeholders.
func (s *Store) Awaits(tx *store.Tx) bool {
	if s.tidy(tx); len(s.awaited) == 0 {
		tx.Delete(s.awaitedKey)
	}
	return len(s.awaited) > 0
}

// PutPlaceholder stands in for a value that does not fit.
func (s *Store) PutPlaceholder(tx *store.Tx, value Value, transient bool) {
	value.Message.RoutingHeader = binary.AppendUvarint([]byte(placeholderMark), uint64(valueBytes(&value.Message)))
	s.bury(tx, value.Message, value.Revision, value.Born, transient)
	tx.Put(s.awaitedKey, []byte{1})
}

// FetchAwaited calls fetch, once in each process, with the placeholder of each value that there is now room for.
// It does one step of that, and reports whether any value has yet to be asked for.
func (s *Store) FetchAwaited(tx *store.Tx, fetch func(Value)) (more bool) {
	// Values that are on their way are not counted, or an origin that is away would hold up the rest. One that finds no room is awaited anew.
	count, bytes, steps := s.values.Len(), s.values.Bytes(), 0
	for each, asked := range s.awaited {
		if asked {
			continue
		}
		if count >= MaxRetained || bytes+each.awaitedBytes > maxRetainedBytes || steps == slotsPerStep {
			more = true
			continue
		}
		s.awaited[each], count, bytes, steps = true, count+1, bytes+each.awaitedBytes, steps+1
		if value, ok := s.Value(tx, each); ok {
			fetch(value)
		}
	}
	return more
}
