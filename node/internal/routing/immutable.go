package routing

import (
	"hash/maphash"
	"slices"
)

// hashMap is an immutable map. A change copies only the path to one small bucket, so it is cheap however large the map is.
// A nil map is empty.
type hashMap[V any] struct {
	children *[mapWidth]*hashMap[V] // nil in a bucket
	entries  []mapEntry[V]
}

type mapEntry[V any] struct {
	key   string
	value V
}

const (
	mapBits       = 4
	mapWidth      = 1 << mapBits
	bucketEntries = 8
)

var mapSeed = maphash.MakeSeed()

func (m *hashMap[V]) empty() bool { return m == nil }

func (m *hashMap[V]) get(key string) (value V, ok bool) {
	if m != nil && m.children != nil {
		for hash := maphash.String(mapSeed, key); m != nil && m.children != nil; hash >>= mapBits {
			m = m.children[hash%mapWidth]
		}
	}
	for i := 0; m != nil && i < len(m.entries); i++ {
		if m.entries[i].key == key {
			return m.entries[i].value, true
		}
	}
	return value, false
}

func (m *hashMap[V]) with(key string, value V) *hashMap[V] { return m.change(key, &value, 0) }

func (m *hashMap[V]) without(key string) *hashMap[V] { return m.change(key, nil, 0) }

// change sets a key, or with a nil value removes it. The shift is how many bits of its hash have led to m.
func (m *hashMap[V]) change(key string, value *V, shift int) *hashMap[V] {
	if m != nil && m.children != nil {
		children, at := *m.children, maphash.String(mapSeed, key)>>shift%mapWidth
		if children[at] = children[at].change(key, value, shift+mapBits); children == [mapWidth]*hashMap[V]{} {
			return nil
		}
		return &hashMap[V]{children: &children}
	}
	var entries []mapEntry[V]
	if m != nil {
		entries = append(make([]mapEntry[V], 0, len(m.entries)+1), m.entries...)
		entries = slices.DeleteFunc(entries, func(each mapEntry[V]) bool { return each.key == key })
	}
	if value != nil {
		entries = append(entries, mapEntry[V]{key, *value})
	}
	switch {
	case len(entries) == 0:
		return nil
	case len(entries) <= bucketEntries || shift >= 64:
		return &hashMap[V]{entries: entries}
	}
	split := &hashMap[V]{children: new([mapWidth]*hashMap[V])}
	for _, each := range entries {
		child := &split.children[maphash.String(mapSeed, each.key)>>shift%mapWidth]
		*child = (*child).change(each.key, &each.value, shift+mapBits)
	}
	return split
}

// list is an immutable sequence, kept in chunks so that removing a value copies only one of them.
// Adding a value writes beyond the end that older versions see, so only the latest version may be changed.
type list[T comparable] struct {
	chunks [][]T
	tail   []T
}

const chunkValues = 512

func (l list[T]) empty() bool { return len(l.chunks) == 0 && len(l.tail) == 0 }

// size is exact for a short list, and otherwise an upper bound.
func (l list[T]) size() int { return len(l.chunks)*chunkValues + len(l.tail) }

func (l list[T]) with(value T) list[T] {
	if len(l.tail) == chunkValues {
		l.chunks, l.tail = append(l.chunks, l.tail), nil
	}
	l.tail = append(l.tail, value)
	return l
}

func (l list[T]) without(value T) list[T] {
	if at := slices.Index(l.tail, value); at >= 0 {
		l.tail = slices.Concat(l.tail[:at], l.tail[at+1:])
		return l
	}
	for i, chunk := range l.chunks {
		if at := slices.Index(chunk, value); at >= 0 {
			l.chunks = slices.Clone(l.chunks)
			if l.chunks[i] = slices.Concat(chunk[:at], chunk[at+1:]); len(chunk) == 1 {
				l.chunks = slices.Delete(l.chunks, i, i+1)
			}
			break
		}
	}
	return l
}

// first points to the first value, which tells one list from another.
func (l list[T]) first() *T {
	if len(l.chunks) > 0 {
		return &l.chunks[0][0]
	}
	return &l.tail[0]
}

// find calls test for each value in order, until that returns true.
func (l list[T]) find(test func(T) bool) bool {
	for _, chunk := range l.chunks {
		if slices.ContainsFunc(chunk, test) {
			return true
		}
	}
	return slices.ContainsFunc(l.tail, test)
}
