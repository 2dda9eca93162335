package broker

import (
	"slices"

	"github.com/ferrymq/ferry/topology/match"
)

// Index finds the values whose binding keys match a routing key, as one type of exchange does.
type Index[T comparable] struct {
	keyed     bool
	byKey     map[string][]T // all under "" where keys do not count
	byPattern *match.Trie[T]
	matches   []T
}

// NewIndex makes an empty index for a type of exchange.
func NewIndex[T comparable](exchangeType string) *Index[T] {
	if exchangeType == Topic {
		return &Index[T]{byPattern: match.NewTrie[T]()}
	}
	return &Index[T]{keyed: exchangeType == Direct, byKey: map[string][]T{}}
}

func (x *Index[T]) slot(key string) string {
	if x.keyed {
		return key
	}
	return ""
}

// Add binds a value.
func (x *Index[T]) Add(key string, value T) {
	if x.byPattern != nil {
		x.byPattern.Add(key, value)
		return
	}
	key = x.slot(key)
	x.byKey[key] = append(x.byKey[key], value)
}

// Remove unbinds a value.
func (x *Index[T]) Remove(key string, value T) {
	if x.byPattern != nil {
		x.byPattern.Remove(key, value)
		return
	}
	key = x.slot(key)
	if x.byKey[key] = slices.DeleteFunc(x.byKey[key], func(v T) bool { return v == value }); len(x.byKey[key]) == 0 {
		delete(x.byKey, key)
	}
}

// Match lists the values for a routing key. The result is valid until the next call.
func (x *Index[T]) Match(key string) []T {
	if x.byPattern != nil {
		x.matches = x.byPattern.Match(key, x.matches[:0])
		return x.matches
	}
	return x.byKey[x.slot(key)]
}
