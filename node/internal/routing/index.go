package routing

import (
	"slices"

	"github.com/ferrymq/ferry/node/internal/props"
)

// Index finds the values whose bindings may match a message, as one type of exchange does. BindingSpec.Accepts has the last word.
//
// Add and Remove replace what the index points to, and never change it. So a copy of an Index is a
// snapshot, which any number of goroutines may search while the original moves on.
type Index[T comparable] struct {
	method    method
	byKey     *hashMap[*list[T]] // all under "" for a fanout
	byPattern *topicNode[T]

	// Only Add and Remove use these, so a snapshot may share them.
	numbers map[T]uint64
	added   uint64
}

// method is how an index files its values. With the zero method it finds nothing.
type method int

const (
	together method = iota + 1
	underKey
	underPattern
	underHeaders
)

// methods has one for each type of exchange. Another site's exchange may be of no known type, and then any binding may match.
var methods = map[string]method{
	Direct: underKey, Fanout: together, Topic: underPattern, Headers: underHeaders, ConsistentHash: together, LocalRandom: together, "": together,
}

// NewIndex makes an empty index for a type of exchange.
func NewIndex[T comparable](exchangeType string) *Index[T] {
	return &Index[T]{method: methods[exchangeType], numbers: map[T]uint64{}}
}

// slot says where in byKey a key is filed.
func (x *Index[T]) slot(key string) string {
	if x.method == underKey {
		return key
	}
	return ""
}

func (x *Index[T]) under(slot string) *list[T] {
	values, _ := x.byKey.get(slot)
	return values
}

// Add binds a value that is not bound yet.
func (x *Index[T]) Add(spec *BindingSpec, value T) {
	x.added++
	x.numbers[value] = x.added
	slots := []string{x.slot(spec.Key)}
	switch x.method {
	case underPattern:
		x.byPattern = x.byPattern.change(topicWords(spec.Key), func(values *list[T]) *list[T] { return values.with(x.added, value) })
		return
	case underHeaders:
		var everywhere bool
		if slots, everywhere = headerSlots(spec.Arguments); !everywhere { // any one will do, and the rarest narrows a search most
			slots = []string{slices.MinFunc(slots, func(a, b string) int { return x.under(a).size() - x.under(b).size() })}
		}
	}
	slices.Sort(slots)
	for _, slot := range slices.Compact(slots) {
		x.byKey = x.byKey.with(slot, x.under(slot).with(x.added, value))
	}
}

// Remove unbinds a value.
func (x *Index[T]) Remove(spec *BindingSpec, value T) {
	number := x.numbers[value]
	delete(x.numbers, value)
	slots := []string{x.slot(spec.Key)}
	switch x.method {
	case underPattern:
		x.byPattern = x.byPattern.change(topicWords(spec.Key), func(values *list[T]) *list[T] { return values.without(number) })
		return
	case underHeaders:
		slots, _ = headerSlots(spec.Arguments)
	}
	for _, slot := range slots {
		if rest := x.under(slot).without(number); rest.empty() {
			x.byKey = x.byKey.without(slot)
		} else {
			x.byKey = x.byKey.with(slot, rest)
		}
	}
}

// Find calls test with the values for one of a message's keys, some perhaps twice, until that returns true.
func (x *Index[T]) Find(key string, content Content, test func(T) bool) bool {
	switch x.method {
	case underPattern:
		return x.byPattern.find(key, test)
	case underHeaders:
		return x.findByHeaders(content.Properties().Headers, test)
	case together, underKey:
		return x.under(x.slot(key)).find(test)
	}
	return false
}

func (x *Index[T]) findByHeaders(headers props.Table, test func(T) bool) bool {
	if x.under("").find(test) {
		return true
	}
	var visited set[*list[T]] // a message may repeat a header thousands of times
	buffer := make([]byte, 0, 64)
	for _, field := range headers {
		slot, ok := appendHeaderSlot(buffer, field)
		if filed := x.under(string(slot)); ok && !filed.empty() && visited.add(filed) && filed.find(test) {
			return true
		}
	}
	return false
}
