package transform

import (
	"cmp"
	"container/list"
	"encoding/binary"
	"slices"

	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/store"
)

const (
	// maxLastBytes bounds one shovel's values of $last, which the store keeps in memory.
	maxLastBytes = 64 << 20
	// lastOverhead is about what a value costs beside its key and body.
	lastOverhead = 256
	// A stored value is a serial number, the digest of the program that made it, and the body.
	serialBytes, lastHeadBytes = 8, 8 + len(records.Digest{})
)

// lastOutputs stores $last for each routing key of a shovel. When it is full, it forgets the keys that have given no output for longest.
type lastOutputs struct {
	prefix       string
	bytes, limit int
	serial       uint64
	byAge        list.List // of names in the store
	places       map[string]*list.Element
}

func loadLast(tx *store.Tx, lane string) *lastOutputs {
	l := &lastOutputs{prefix: lastPrefix + records.Name(lane, ""), limit: maxLastBytes, places: map[string]*list.Element{}}
	serialOf := func(name string) uint64 {
		stored, _ := tx.Get(name)
		return binary.BigEndian.Uint64(stored)
	}
	names := tx.Keys(l.prefix)
	slices.SortFunc(names, func(a, b string) int { return cmp.Compare(serialOf(a), serialOf(b)) })
	for _, name := range names {
		l.places[name], l.bytes, l.serial = l.byAge.PushBack(name), l.bytes+sizeOf(tx, name), serialOf(name)
	}
	return l
}

func sizeOf(tx *store.Tx, name string) int {
	stored, _ := tx.Get(name)
	return lastOverhead + len(name) + len(stored)
}

// get gives a key's value, or nil, and the program that made it.
func (l *lastOutputs) get(tx *store.Tx, key string) (body []byte, by records.Digest) {
	stored, found := tx.Get(l.prefix + key)
	if !found {
		return nil, by
	}
	return stored[lastHeadBytes:], records.Digest(stored[serialBytes:lastHeadBytes])
}

// put returns how many other keys it forgot to make room.
func (l *lastOutputs) put(tx *store.Tx, key string, body []byte, by records.Digest) (forgotten int64) {
	name := l.prefix + key
	if place := l.places[name]; place != nil {
		l.bytes -= sizeOf(tx, name)
		l.byAge.MoveToBack(place)
	} else {
		l.places[name] = l.byAge.PushBack(name)
	}
	l.serial++
	tx.Put(name, slices.Concat(binary.BigEndian.AppendUint64(nil, l.serial), by[:], body))
	for l.bytes += sizeOf(tx, name); l.bytes > l.limit && l.byAge.Len() > 1; forgotten++ {
		l.forgetOldest(tx)
	}
	return forgotten
}

func (l *lastOutputs) forgetOldest(tx *store.Tx) {
	name := l.byAge.Remove(l.byAge.Front()).(string)
	l.bytes -= sizeOf(tx, name)
	delete(l.places, name)
	tx.Delete(name)
}

func (l *lastOutputs) clear(tx *store.Tx) {
	for l.byAge.Len() > 0 {
		l.forgetOldest(tx)
	}
}
