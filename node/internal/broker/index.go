package broker

import (
	"slices"

	"github.com/ferrymq/ferry/topology/match"
)

// Index finds the values whose bindings may match a message, as one type of exchange does.
// BindingSpec.Accepts has the last word.
type Index[T comparable] struct {
	exchangeType string
	byKey        map[string][]T // all under "" for a fanout
	byPattern    *match.Trie[T]
	matches      []T
	slotBytes    []byte // scratch
}

// NewIndex makes an empty index for a type of exchange.
func NewIndex[T comparable](exchangeType string) *Index[T] {
	if exchangeType == Topic {
		return &Index[T]{exchangeType: Topic, byPattern: match.NewTrie[T]()}
	}
	return &Index[T]{exchangeType: exchangeType, byKey: map[string][]T{}}
}

func (x *Index[T]) slot(key string) string {
	if x.exchangeType == Direct {
		return key
	}
	return ""
}

// Add binds a value.
func (x *Index[T]) Add(spec *BindingSpec, value T) {
	switch x.exchangeType {
	case Topic:
		x.byPattern.Add(spec.Key, value)
	case Headers:
		x.addByHeaders(spec.Arguments, value)
	default:
		slot := x.slot(spec.Key)
		x.byKey[slot] = append(x.byKey[slot], value)
	}
}

// Remove unbinds a value.
func (x *Index[T]) Remove(spec *BindingSpec, value T) {
	slots := []string{x.slot(spec.Key)}
	switch x.exchangeType {
	case Topic:
		x.byPattern.Remove(spec.Key, value)
		return
	case Headers:
		slots, _ = headerSlots(spec.Arguments)
	}
	for _, slot := range slots {
		if x.byKey[slot] = slices.DeleteFunc(x.byKey[slot], func(v T) bool { return v == value }); len(x.byKey[slot]) == 0 {
			delete(x.byKey, slot)
		}
	}
}

// Match lists the values for one of a message's keys, some perhaps twice. The result is valid until the next call.
func (x *Index[T]) Match(key string, r *Routing) []T {
	switch x.exchangeType {
	case Topic:
		x.matches = x.byPattern.Match(key, x.matches[:0])
		return x.matches
	case Headers:
		return x.matchHeaders(r.Properties().Headers)
	}
	return x.byKey[x.slot(key)]
}
