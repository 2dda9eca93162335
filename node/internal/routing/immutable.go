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

// list is an immutable sequence of values with rising numbers, kept as a shallow tree so that a change copies only a few small nodes.
// A nil list is empty.
type list[T any] struct {
	numbers  []uint64 // of each value, or the least that each child may hold
	values   []T      // in a leaf
	children []*list[T]
	count    int
}

const listWidth = 32

func (l *list[T]) empty() bool { return l == nil }

func (l *list[T]) size() int {
	if l == nil {
		return 0
	}
	return l.count
}

// with adds a value whose number is higher than any in the list.
func (l *list[T]) with(number uint64, value T) *list[T] {
	if l == nil {
		return &list[T]{numbers: []uint64{number}, values: []T{value}, count: 1}
	}
	next, overflow := l.grow(number, value)
	if overflow == nil {
		return next
	}
	return &list[T]{numbers: []uint64{l.numbers[0], number}, children: []*list[T]{l, overflow}, count: l.count + 1}
}

// grow gives the node with the value at its end or, if it is full, a new node to go after it.
func (l *list[T]) grow(number uint64, value T) (next, overflow *list[T]) {
	last, full := len(l.numbers)-1, len(l.numbers) == listWidth
	switch {
	case l.children == nil && full:
		return nil, (*list[T])(nil).with(number, value)
	case l.children == nil:
		return &list[T]{numbers: added(l.numbers, number), values: added(l.values, value), count: l.count + 1}, nil
	}
	child, overflow := l.children[last].grow(number, value)
	switch {
	case overflow == nil:
		return &list[T]{numbers: l.numbers, children: added(l.children[:last], child), count: l.count + 1}, nil
	case full:
		return nil, &list[T]{numbers: []uint64{number}, children: []*list[T]{overflow}, count: 1}
	}
	return &list[T]{numbers: added(l.numbers, number), children: added(l.children, overflow), count: l.count + 1}, nil
}

// without removes the value with a number, if it is there.
func (l *list[T]) without(number uint64) *list[T] {
	if l == nil {
		return nil
	}
	at, found := slices.BinarySearch(l.numbers, number)
	if l.children == nil {
		if !found {
			return l
		} else if l.count == 1 {
			return nil
		}
		return &list[T]{numbers: removed(l.numbers, at), values: removed(l.values, at), count: l.count - 1}
	}
	if !found {
		at = max(at-1, 0)
	}
	switch child := l.children[at].without(number); {
	case child == l.children[at]:
		return l
	case child != nil:
		next := &list[T]{numbers: l.numbers, children: slices.Clone(l.children), count: l.count - 1}
		next.children[at] = child
		return next
	case len(l.children) == 1:
		return nil
	case len(l.children) == 2: // so that bindings that come and go do not deepen the tree
		return l.children[1-at]
	}
	return &list[T]{numbers: removed(l.numbers, at), children: removed(l.children, at), count: l.count - 1}
}

func added[T any](old []T, value T) []T {
	return append(append(make([]T, 0, len(old)+1), old...), value)
}

func removed[T any](old []T, at int) []T { return slices.Concat(old[:at], old[at+1:]) }

// find calls test for each value in order, until that returns true.
func (l *list[T]) find(test func(T) bool) bool {
	if l == nil {
		return false
	}
	for _, child := range l.children {
		if child.find(test) {
			return true
		}
	}
	return slices.ContainsFunc(l.values, test)
}
