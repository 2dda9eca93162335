package mapping

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
	"github.com/ferrymq/ferry/node/internal/props"
)

var be = binary.BigEndian

// short gives text that fits a property, and otherwise "".
func short[T string | []byte](text T) string {
	if len(text) > math.MaxUint8 {
		return ""
	}
	return string(text)
}

// budget is how many more values may be translated, since an array of nulls or booleans takes no bytes for each.
type budget int

// Table translates a map whose keys are text, such as a connection's properties.
func Table(v wire.Value) props.Table {
	table, _ := Plain(v).(props.Table)
	return table
}

// Plain translates a value as it would be in a header.
func Plain(v wire.Value) any {
	left := budget(len(v.Data))
	return left.header(v, 0)
}

// header gives the nearest value that a header can have. Bytes still point into v.
func (left *budget) header(v wire.Value, depth int) any {
	*left--
	for v.Code == wire.Described && !v.IsNull() {
		_, v = v.Describe()
	}
	switch {
	case v.IsText():
		return string(v.Data)
	case v.Is(wire.List8), v.Is(wire.Array8), v.Is(wire.Map8):
		return left.nested(v, depth+1)
	}
	return scalar(v)
}

func (left *budget) nested(v wire.Value, depth int) any {
	if depth >= props.MaxDepth {
		return nil
	}
	if v.Is(wire.Map8) {
		table := props.Table{}
		for key, value := range v.Pairs() {
			if name := short(key.Text()); name != "" {
				table = append(table, props.Field{Name: name, Value: left.header(value, depth)})
			}
		}
		return table
	}
	items := []any{}
	for item := range v.Items() {
		if *left <= 0 {
			break
		}
		items = append(items, left.header(item, depth))
	}
	return items
}

func scalar(v wire.Value) any {
	if set, ok := v.Bool(); ok {
		return set
	}
	number, isInteger := v.Integer()
	switch v.Code {
	case wire.Ubyte:
		return uint8(number)
	case wire.Byte:
		return int8(number)
	case wire.Ushort:
		return uint16(number)
	case wire.Short:
		return int16(number)
	case wire.Uint0, wire.Uint8, wire.Uint32:
		return uint32(number)
	case wire.Int8, wire.Int32:
		return int32(number)
	case wire.Timestamp:
		return time.UnixMilli(number)
	case wire.Float:
		return math.Float32frombits(be.Uint32(v.Data))
	case wire.Double:
		return math.Float64frombits(be.Uint64(v.Data))
	case wire.Char:
		return string(rune(be.Uint32(v.Data)))
	case wire.UUID:
		return formatUUID(v.Data)
	}
	switch {
	case v.IsNull():
		return nil
	case isInteger:
		return number
	case v.Code == wire.Ulong64:
		return strconv.FormatUint(be.Uint64(v.Data), 10)
	}
	return v.Data // binary, or a decimal, whose formats have nothing in common
}

// appendHeader appends a header's value.
func appendHeader(dst []byte, value any) []byte {
	switch v := value.(type) {
	case bool:
		return wire.AppendBool(dst, v)
	case int8:
		return append(dst, wire.Byte, byte(v))
	case uint8:
		return append(dst, wire.Ubyte, v)
	case int16:
		return be.AppendUint16(append(dst, wire.Short), uint16(v))
	case uint16:
		return be.AppendUint16(append(dst, wire.Ushort), v)
	case int32:
		return be.AppendUint32(append(dst, wire.Int32), uint32(v))
	case uint32:
		return wire.AppendUint(dst, v)
	case int64:
		return be.AppendUint64(append(dst, wire.Long64), uint64(v))
	case float32:
		return be.AppendUint32(append(dst, wire.Float), math.Float32bits(v))
	case float64:
		return be.AppendUint64(append(dst, wire.Double), math.Float64bits(v))
	case props.Decimal:
		return appendHeader(dst, float64(v.Value)/math.Pow10(int(v.Scale)))
	case time.Time:
		return be.AppendUint64(append(dst, wire.Timestamp), uint64(v.UnixMilli()))
	case string:
		if utf8.ValidString(v) {
			return wire.AppendVariable(dst, wire.String8, v)
		}
		return wire.AppendVariable(dst, wire.Binary8, v)
	case []byte:
		return wire.AppendVariable(dst, wire.Binary8, v)
	case []any:
		list := wire.BeginList(dst, wire.Unknown)
		for _, item := range v {
			list.Add(appendHeader(list.Bytes, item))
		}
		return list.End()
	case props.Table:
		pairs := wire.BeginMap(dst, wire.Unknown)
		for _, field := range distinct(v) {
			pairs.String(field.Name)
			pairs.Add(appendHeader(pairs.Bytes, field.Value))
		}
		return pairs.End()
	}
	return append(dst, wire.Null)
}

// distinct keeps the fields that a map can have: the first of each name that is text.
func distinct(table props.Table) props.Table {
	kept, seen := table[:0], make(map[string]bool, len(table))
	for _, field := range table {
		if !seen[field.Name] && utf8.ValidString(field.Name) {
			kept, seen[field.Name] = append(kept, field), true
		}
	}
	return kept
}

const uuidPrefix = "urn:uuid:"

func formatUUID(id []byte) string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

// idText spells a message id or a correlation id as RabbitMQ does.
func idText(v wire.Value) string {
	if number, ok := v.Unsigned(); ok {
		return strconv.FormatUint(number, 10)
	}
	switch {
	case v.Code == wire.UUID:
		return uuidPrefix + formatUUID(v.Data)
	case v.IsText(), v.Is(wire.Binary8):
		return string(v.Data)
	}
	return ""
}

// idValue is the reverse, but digits stay a string.
func idValue(text string) wire.Value {
	if digits, ok := strings.CutPrefix(text, uuidPrefix); ok {
		if id, err := hex.DecodeString(strings.ReplaceAll(digits, "-", "")); err == nil && len(id) == 16 && formatUUID(id) == digits {
			return wire.Value{Code: wire.UUID, Data: id}
		}
	}
	if !utf8.ValidString(text) {
		return wire.Value{Code: wire.Binary8, Data: []byte(text)}
	}
	return textValue(wire.String8, text)
}

// textValue makes a string or a symbol, or null of what cannot be one.
func textValue(code byte, text string) wire.Value {
	if text == "" || !utf8.ValidString(text) {
		return wire.Value{}
	}
	return wire.Value{Code: code, Data: []byte(text)}
}
