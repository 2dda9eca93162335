// Package props is the format in which the broker keeps a message's properties
// and headers, whichever protocol brought them.
//
// The encoding is that of AMQP 0-9-1 basic properties with RabbitMQ's field
// type letters, so the AMQP front end passes properties through untouched.
package props

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"time"
)

// Table is an ordered list of named values.
type Table []Field

// Field is one entry of a Table. Value is nil, bool, int8, uint8, int16,
// uint16, int32, uint32, int64, float32, float64, Decimal, string, []byte,
// time.Time, []any or Table.
type Field struct {
	Name  string
	Value any
}

// Decimal is the number Value / 10^Scale.
type Decimal struct {
	Scale uint8
	Value int32
}

// Get returns the value of the first field with this name.
func (t Table) Get(name string) (any, bool) {
	if i := t.index(name); i >= 0 {
		return t[i].Value, true
	}
	return nil, false
}

// Set returns a copy of the table in which the first field with this name has
// the given value. A new name goes last.
func (t Table) Set(name string, value any) Table {
	i := t.index(name)
	if i < 0 {
		return append(slices.Clip(t), Field{name, value})
	}
	t = slices.Clone(t)
	t[i].Value = value
	return t
}

func (t Table) index(name string) int {
	return slices.IndexFunc(t, func(field Field) bool { return field.Name == name })
}

// Integer returns the value of a field of any integer type.
func Integer(value any) (int64, bool) {
	switch v := value.(type) {
	case int8:
		return int64(v), true
	case uint8:
		return int64(v), true
	case int16:
		return int64(v), true
	case uint16:
		return int64(v), true
	case int32:
		return int64(v), true
	case uint32:
		return int64(v), true
	case int64:
		return v, true
	case int:
		return int64(v), true
	}
	return 0, false
}

// AppendTable appends the table's length and its fields.
func AppendTable(dst []byte, t Table) []byte {
	return fillLength(AppendFields(append(dst, 0, 0, 0, 0), t), len(dst))
}

// AppendFields appends the table's fields alone, as AppendWithHeaders takes
// them. Names are cut at 255 bytes. An int is written as an int64, and a value
// of any other type that Field does not list as its printed form.
func AppendFields(dst []byte, t Table) []byte {
	for _, field := range t {
		dst = appendValue(AppendShortString(dst, field.Name), field.Value)
	}
	return dst
}

// AppendShortString appends a length byte and text, cut at 255 bytes.
func AppendShortString(dst []byte, text string) []byte {
	text = text[:min(len(text), math.MaxUint8)]
	return append(append(dst, byte(len(text))), text...)
}

// fillLength writes into the four bytes at dst[at] how many bytes follow them.
func fillLength(dst []byte, at int) []byte {
	binary.BigEndian.PutUint32(dst[at:], uint32(len(dst)-at-4))
	return dst
}

func appendValue(dst []byte, value any) []byte {
	be := binary.BigEndian
	switch v := value.(type) {
	case nil:
		return append(dst, 'V')
	case bool:
		if v {
			return append(dst, 't', 1)
		}
		return append(dst, 't', 0)
	case int8:
		return append(dst, 'b', byte(v))
	case uint8:
		return append(dst, 'B', v)
	case int16:
		return be.AppendUint16(append(dst, 's'), uint16(v))
	case uint16:
		return be.AppendUint16(append(dst, 'u'), v)
	case int32:
		return be.AppendUint32(append(dst, 'I'), uint32(v))
	case uint32:
		return be.AppendUint32(append(dst, 'i'), v)
	case int64:
		return be.AppendUint64(append(dst, 'l'), uint64(v))
	case int:
		return be.AppendUint64(append(dst, 'l'), uint64(v))
	case float32:
		return be.AppendUint32(append(dst, 'f'), math.Float32bits(v))
	case float64:
		return be.AppendUint64(append(dst, 'd'), math.Float64bits(v))
	case Decimal:
		return be.AppendUint32(append(dst, 'D', v.Scale), uint32(v.Value))
	case string:
		return append(be.AppendUint32(append(dst, 'S'), uint32(len(v))), v...)
	case []byte:
		return append(be.AppendUint32(append(dst, 'x'), uint32(len(v))), v...)
	case time.Time:
		return be.AppendUint64(append(dst, 'T'), uint64(v.Unix()))
	case Table:
		return AppendTable(append(dst, 'F'), v)
	case []any:
		at := len(dst) + 1
		dst = append(dst, 'A', 0, 0, 0, 0)
		for _, element := range v {
			dst = appendValue(dst, element)
		}
		return fillLength(dst, at)
	}
	return appendValue(dst, fmt.Sprint(value))
}

// Given returns the value of a field, or nil if the table has none of that type.
func Given[T any](t Table, name string) *T {
	value, _ := t.Get(name)
	if typed, ok := value.(T); ok {
		return &typed
	}
	return nil
}

// Millis reads a field that counts milliseconds, or returns nil.
func (t Table) Millis(name string) *time.Duration {
	if millis := Given[int64](t, name); millis != nil {
		return new(time.Duration(*millis) * time.Millisecond)
	}
	return nil
}

// Text returns a string field, or "".
func (t Table) Text(name string) string {
	value, _ := t.Get(name)
	typed, _ := value.(string)
	return typed
}

// Flag reports whether a field is true.
func (t Table) Flag(name string) bool {
	value, _ := t.Get(name)
	return value == true
}

// Number returns an integer field of any width, or 0.
func (t Table) Number(name string) int64 {
	value, _ := t.Get(name)
	typed, _ := Integer(value)
	return typed
}
