package tomlfile

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// Value is a table, list or scalar of a document, or the place where one is absent. The typed
// getters return false for an absent value, and record a problem only for a wrong one.
type Value struct {
	doc  *Document
	name string // of the nearest key, for messages
	raw  any
	at   *position
}

// Exists reports whether the file has this value.
func (v Value) Exists() bool { return v.raw != nil }

// Raw returns the value as plain Go: nil, bool, int64, float64, string, time.Time, []any,
// map[string]any, or []map[string]any for a list written with [[double brackets]].
func (v Value) Raw() any { return v.raw }

// Line returns the line of the value, or of the enclosing table if it is absent.
func (v Value) Line() int { return v.at.line }

// Report records a problem at the value's line.
func (v Value) Report(message, fix string) { v.doc.report(v.Line(), message, fix) }

// ReportTooMany is Report for the first value beyond a limit on their number.
func (v Value) ReportTooMany(message, fix string) {
	v.doc.add(Problem{Line: v.Line(), Message: message, Fix: fix, TooMany: true})
}

// Saturated reports whether the document has all the problems it will hold, so that a reader can
// skip costly checks.
func (v Value) Saturated() bool { return v.doc.saturated() }

// Get returns a table's value for key. It is absent if there is none or v is not a table.
func (v Value) Get(key string) Value {
	table, _ := v.raw.(map[string]any)
	child := Value{doc: v.doc, name: key, raw: table[key], at: v.at.keys[key]}
	if child.at == nil {
		child.at = &position{line: v.Line()}
	}
	return child
}

// Require is Get, and records a problem if a table lacks the key. The example shows a value.
func (v Value) Require(key, example string) Value {
	child := v.Get(key)
	if _, isTable := v.raw.(map[string]any); isTable && !child.Exists() {
		v.Report(fmt.Sprintf("%s has no %q", v.Subject(), key), fmt.Sprintf("add one, as in %s = %s", key, example))
	}
	return child
}

// Keys returns a table's keys in the order of the file.
func (v Value) Keys() []string {
	if _, isTable := typed[map[string]any](v, "a table", "write it as { key = value }, or under a [header] in single brackets"); !isTable {
		return nil
	}
	return slices.Clone(v.at.order)
}

// Table reports whether v is a table, and records a problem for each key that is not a known one.
func (v Value) Table(known ...string) bool {
	for _, key := range v.Keys() {
		if slices.Contains(known, key) || v.Saturated() {
			continue
		}
		v.Get(key).Report(fmt.Sprintf("unknown key %s in %s", Quote(key), v.Subject()), Suggest(key, known))
	}
	_, isTable := v.raw.(map[string]any)
	return isTable
}

// List returns the items of a list. Any other value counts as a list of one.
func (v Value) List() []Value {
	switch list := v.raw.(type) {
	case nil:
		return nil
	case []any:
		return items(v, list)
	case []map[string]any:
		return items(v, list)
	}
	return []Value{v}
}

func items[T any](list Value, raws []T) []Value {
	values := make([]Value, len(raws))
	for i, raw := range raws {
		values[i] = Value{doc: list.doc, name: list.name, raw: raw, at: &position{line: list.Line()}}
		if i < len(list.at.items) {
			values[i].at = list.at.items[i]
		}
	}
	return values
}

// Paragraph returns a string that may hold tabs and line ends.
func (v Value) Paragraph() (string, bool) {
	return typed[string](v, "text", "write one value, in double quotes")
}

// Text returns a string without control characters, such as those that "C:\temp\new" gains.
func (v Value) Text() (string, bool) {
	text, ok := v.Paragraph()
	if strings.ContainsFunc(text, unicode.IsControl) {
		v.Report(fmt.Sprintf("%s holds a control character: %s", v.Subject(), Quote(text)),
			`remove it, or put text with backslashes in single quotes, as in 'C:\temp'`)
		return "", false
	}
	return text, ok
}

// Choice returns a string that is one of the choices.
func (v Value) Choice(choices ...string) (string, bool) {
	text, ok := v.Text()
	if ok && !slices.Contains(choices, text) {
		v.Report(fmt.Sprintf("%s cannot be %s", v.Subject(), Quote(text)), Suggest(text, choices))
		return "", false
	}
	return text, ok
}

// Bool returns true or false.
func (v Value) Bool() (value, ok bool) {
	return typed[bool](v, "true or false", "write one of them, without quotes")
}

// Int returns a whole number from least to most.
func (v Value) Int(least, most int64) (int64, bool) {
	n, ok := typed[int64](v, "a whole number", "write digits only, without quotes")
	if ok && (n < least || n > most) {
		v.Report(fmt.Sprintf("%s cannot be %d", v.Subject(), n), fmt.Sprintf("use a number from %d to %d", least, most))
		return 0, false
	}
	return n, ok
}

func typed[T any](v Value, wanted, fix string) (T, bool) {
	value, ok := v.raw.(T)
	if !ok && v.Exists() {
		v.Report(fmt.Sprintf("%s must be %s, not %s", v.Subject(), wanted, describe(v.raw)), fix)
	}
	return value, ok
}

// Subject names the value in a message.
func (v Value) Subject() string {
	if v.name == "" {
		return "the top level"
	}
	return Quote(v.name)
}

func describe(raw any) string {
	switch value := raw.(type) {
	case string:
		return "the text " + Quote(value)
	case int64:
		return fmt.Sprint("the bare number ", value)
	case float64:
		return fmt.Sprint("the decimal number ", value)
	case bool:
		return fmt.Sprint(value)
	case map[string]any:
		return "a table"
	case []any, []map[string]any:
		return "a list"
	}
	return "a date or time"
}
