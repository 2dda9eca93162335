package routing

import (
	"bytes"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/props"
)

// Content is what a binding may look at in a message, beside its key.
type Content interface {
	Properties() *props.Properties
	Field(name string) any
}

// Accepts reports whether a binding whose key matches, on an exchange of the given type, takes the message.
func (s *BindingSpec) Accepts(exchangeType string, r Content) bool {
	if exchangeType == Headers && !headersMatch(s.Arguments, r.Properties().Headers) {
		return false
	}
	return s.Where == nil || s.Where.Matches(r)
}

var headerMatchModes = []any{"all", "any", "all-with-x", "any-with-x"}

// CheckHeaderMatch refuses a binding of a headers exchange whose x-match is not known.
func CheckHeaderMatch(exchangeType string, arguments props.Table) error {
	mode, given := arguments.Get("x-match")
	if text, _ := mode.(string); exchangeType == Headers && given && !slices.Contains(headerMatchModes, any(text)) {
		return errs.Newf(errs.PreconditionFailed, "invalid x-match field value %v; expected all, any, all-with-x, or any-with-x", mode)
	}
	return nil
}

func headerMatchMode(wanted props.Table) (anyWillDo, withX bool) {
	value, _ := wanted.Get("x-match")
	mode, _ := value.(string)
	return strings.HasPrefix(mode, "any"), strings.HasSuffix(mode, "-with-x")
}

func isCompared(name string, withX bool) bool {
	return name != "x-match" && (withX || !strings.HasPrefix(name, "x-"))
}

func headersMatch(wanted, headers props.Table) bool {
	anyWillDo, withX := headerMatchMode(wanted)
	for _, field := range wanted {
		if !isCompared(field.Name, withX) {
			continue
		}
		have, present := headers.Get(field.Name)
		// A wanted field with no value asks only that the header be there.
		if matched := present && (field.Value == nil || SameValue(field.Value, have)); matched == anyWillDo {
			return matched
		}
	}
	return !anyWillDo
}

// SameValue ignores the width of integers, which differs between client libraries.
func SameValue(a, b any) bool {
	if x, ok := props.Integer(a); ok {
		y, ok := props.Integer(b)
		return ok && x == y
	}
	if x, ok := a.([]byte); ok {
		y, ok := b.([]byte)
		return ok && bytes.Equal(x, y)
	}
	return reflect.DeepEqual(a, b)
}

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
