package broker

import (
	"slices"
	"strconv"

	"github.com/ferrymq/ferry/node/internal/props"
)

// A headers binding is filed under values of which a message must have one to match
// it. One for which there are none is filed under "", where every message looks.

// appendHeaderSlot reports false for a value that is neither text nor an integer.
func appendHeaderSlot(dst []byte, field props.Field) ([]byte, bool) {
	dst = append(append(dst, field.Name...), '=')
	if number, ok := props.Integer(field.Value); ok {
		return strconv.AppendInt(dst, number, 10), true
	}
	text, ok := field.Value.(string)
	return append(dst, text...), ok
}

// headerSlots lists where a binding may be filed, and says whether it must be filed in all of them.
func headerSlots(wanted props.Table) (slots []string, everywhere bool) {
	anyWillDo, withX := headerMatchMode(wanted)
	for _, field := range wanted {
		if !isCompared(field.Name, withX) {
			continue
		}
		if slot, ok := appendHeaderSlot(nil, field); ok {
			slots = append(slots, string(slot))
		} else if anyWillDo {
			return []string{""}, true
		}
	}
	if len(slots) == 0 {
		return []string{""}, true
	}
	return slots, anyWillDo
}

func (x *Index[T]) addByHeaders(wanted props.Table, value T) {
	slots, everywhere := headerSlots(wanted)
	if !everywhere { // any one will do, and the rarest narrows a search most
		slots = []string{slices.MinFunc(slots, func(a, b string) int { return len(x.byKey[a]) - len(x.byKey[b]) })}
	}
	for _, slot := range slots {
		x.byKey[slot] = append(x.byKey[slot], value)
	}
}

func (x *Index[T]) matchHeaders(headers props.Table) []T {
	x.matches = append(x.matches[:0], x.byKey[""]...)
	var visited map[*T]bool // a message may repeat a header thousands of times
	for _, field := range headers {
		var ok bool
		x.slotBytes, ok = appendHeaderSlot(x.slotBytes[:0], field)
		filed := x.byKey[string(x.slotBytes)]
		if !ok || len(filed) == 0 || visited[&filed[0]] {
			continue
		}
		if len(headers) > 8 {
			if visited == nil {
				visited = map[*T]bool{}
			}
			visited[&filed[0]] = true
		}
		x.matches = append(x.matches, filed...)
	}
	return x.matches
}
