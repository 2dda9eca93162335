package broker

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
	// A placeholder has this in place of a journey, followed by the size of its value. No journey starts so.
	placeholderMark = "\x00\x00awaited"
)

// awaitedBytes is the size of the value that a stored message stands in for, or 0.
func awaitedBytes(m *message.Message) int64 {
	if len(m.Body) > 0 || len(m.Journey) <= len(placeholderMark) || string(m.Journey[:len(placeholderMark)]) != placeholderMark {
		return 0
	}
	size, _ := binary.Uvarint(m.Journey[len(placeholderMark):])
	return int64(size)
}

func (r *Plan) leavePlaceholder(tx *store.Tx, transient bool) {
	message := r.Message
	message.Journey = binary.AppendUvarint([]byte(placeholderMark), uint64(valueBytes(&message)))
	r.vhost.shelf.bury(tx, message, r.Revision, r.Born, transient)
	tx.Put(awaitedPrefix+r.vhost.name, []byte{1})
	r.vhost.broker.observer.QueueChanged(tx) // the forwarder then starts to watch for room
}

// awaiting gives the vhost's values if any are awaited, or else nil.
func (v *vhost) awaiting(tx *store.Tx) *shelf {
	if _, marked := tx.Get(awaitedPrefix + v.name); !marked {
		return nil
	}
	s := v.openShelf(tx)
	if s.tidy(tx); len(s.awaited) == 0 {
		tx.Delete(awaitedPrefix + v.name)
		return nil
	}
	return s
}

// shortfall counts the values that were turned away and have not been asked for again, unless there is room for them all.
func (s *shelf) shortfall() (count int64) {
	var bytes int64
	for each, asked := range s.awaited {
		if !asked {
			count, bytes = count+1, bytes+each.awaitedBytes
		}
	}
	if s.values.Len()+int(count) <= maxRetained && s.values.Bytes()+bytes <= maxRetainedBytes {
		return 0
	}
	return count
}

// FetchAwaited calls fetch, once in each process, with the placeholder of each value that there is now room for.
// It does one step of that, and reports whether any value has yet to be asked for.
func (b *Broker) FetchAwaited(tx *store.Tx, fetch func(*Plan)) (more bool) {
	for _, host := range b.vhosts {
		s := host.awaiting(tx)
		if s == nil {
			continue
		}
		// Values that are on their way are not counted, or an origin that is away would hold up the rest. One that finds no room is awaited anew.
		count, bytes, steps := s.values.Len(), s.values.Bytes(), 0
		for each, asked := range s.awaited {
			if asked {
				continue
			}
			if count >= maxRetained || bytes+each.awaitedBytes > maxRetainedBytes || steps == 4*scansPerStep {
				more = true
				continue
			}
			s.awaited[each], count, bytes, steps = true, count+1, bytes+each.awaitedBytes, steps+1
			if message, entry, ok := s.read(tx, each); ok {
				r := b.newPlan(tx, host, message, entry.Born)
				r.Revision = each.revision
				fetch(r)
			}
		}
	}
	return more
}
