//go:build interop

package interop

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// The differential test has its own codec. A client library would hide frames and reorder them between goroutines, and
// Ferry's codec would agree with its own mistakes.

const (
	methodFrame = 1
	headerFrame = 2
	bodyFrame   = 3
	frameEnd    = 0xCE
)

var (
	numberBytes = map[string]int{"u8": 1, "u16": 2, "u32": 4, "u64": 8}
	valueBytes  = map[byte]int{'t': 1, 'b': 1, 'B': 1, 's': 2, 'u': 2, 'I': 4, 'i': 4, 'f': 4, 'D': 5, 'l': 8, 'd': 8, 'T': 8, 'V': 0}
)

type frame struct {
	kind    byte
	channel uint16
	payload []byte
}

func readFrame(from io.Reader) (frame, error) {
	var head [7]byte
	if _, err := io.ReadFull(from, head[:]); err != nil {
		return frame{}, err
	}
	rest := make([]byte, min(binary.BigEndian.Uint32(head[3:]), 1<<20)+1)
	if _, err := io.ReadFull(from, rest); err != nil {
		return frame{}, err
	}
	if rest[len(rest)-1] != frameEnd {
		return frame{}, fmt.Errorf("the frame that starts %x does not end", head)
	}
	return frame{head[0], binary.BigEndian.Uint16(head[1:]), rest[:len(rest)-1]}, nil
}

func (f frame) append(to []byte) []byte {
	return append(appendLong(binary.BigEndian.AppendUint16(append(to, f.kind), f.channel), f.payload), frameEnd)
}

func appendLong(to, data []byte) []byte {
	return append(binary.BigEndian.AppendUint32(to, uint32(len(data))), data...)
}

// words are the values of a method, as text. A bit is set if its name is present.
type words map[string]string

func (w words) has(name string) bool { _, found := w[name]; return found }

func (w words) number(name string) uint64 {
	number, _ := strconv.ParseUint(w[name], 10, 64) // absent is zero
	return number
}

func (w words) String() string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(w)) {
		text.WriteString(strings.TrimSuffix(" "+name+"="+w[name], "="))
	}
	return text.String()
}

// encodeMethod makes the frames of a method. Values that no field takes go in its arguments, or a message's headers.
func encodeMethod(channel uint16, name string, values words) []byte {
	m, left := methods[name], maps.Clone(values)
	payload := binary.BigEndian.AppendUint32(nil, uint32(m.class)<<16|uint32(m.id))
	bits := 0
	for _, f := range fieldsOf(m.fields) {
		if f.kind != "" {
			payload, bits = appendField(payload, f, left), 0
		} else {
			if bits == 0 {
				payload = append(payload, 0)
			}
			if left.has(f.name) {
				payload[len(payload)-1] |= 1 << bits
			}
			bits++
		}
		delete(left, f.name)
	}
	frames := frame{methodFrame, channel, payload}.append(nil)
	if name == "basic.publish" {
		frames = appendContent(frames, channel, left)
	}
	return frames
}

func appendContent(to []byte, channel uint16, values words) []byte {
	body, headers := values["body"], maps.Clone(values)
	delete(headers, "body")
	for _, f := range fieldsOf(propertyFields) {
		delete(headers, f.name)
	}
	var flags uint16
	var properties []byte
	for i, f := range fieldsOf(propertyFields) {
		if f.kind == "table" && len(headers) > 0 {
			flags, properties = flags|0x8000>>i, appendField(properties, f, headers)
		} else if values.has(f.name) {
			flags, properties = flags|0x8000>>i, appendField(properties, f, values)
		}
	}
	header := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint64([]byte{0, 60, 0, 0}, uint64(len(body))), flags)
	to = frame{headerFrame, channel, append(header, properties...)}.append(to)
	if body != "" {
		to = frame{bodyFrame, channel, []byte(body)}.append(to)
	}
	return to
}

func appendField(to []byte, f field, values words) []byte {
	switch f.kind {
	case "short":
		return append(append(to, byte(len(values[f.name]))), values[f.name]...)
	case "table":
		table := map[string]any{}
		for name, text := range values {
			var value any
			if json.Unmarshal([]byte(text), &value) != nil {
				value = text
			}
			table[name] = value
		}
		return append(to, appendValue(nil, table)[1:]...)
	}
	return append(to, binary.BigEndian.AppendUint64(nil, values.number(f.name))[8-numberBytes[f.kind]:]...)
}

// appendValue encodes a JSON value. Text such as "int32:5" or "time:0" chooses a type that JSON lacks.
func appendValue(to []byte, value any) []byte {
	var items []byte
	switch value := value.(type) {
	case bool:
		if value {
			return append(to, 't', 1)
		}
		return append(to, 't', 0)
	case float64:
		if value != math.Trunc(value) {
			return binary.BigEndian.AppendUint64(append(to, 'd'), math.Float64bits(value))
		}
		return binary.BigEndian.AppendUint64(append(to, 'l'), uint64(int64(value)))
	case string:
		kind, digits, _ := strings.Cut(value, ":")
		letter := map[string]byte{"int8": 'b', "int32": 'I', "time": 'T'}[kind]
		if number, err := strconv.ParseInt(digits, 10, 64); err == nil && letter != 0 {
			return append(append(to, letter), binary.BigEndian.AppendUint64(nil, uint64(number))[8-valueBytes[letter]:]...)
		}
		return appendLong(append(to, 'S'), []byte(value))
	case []any:
		for _, item := range value {
			items = appendValue(items, item)
		}
		return appendLong(append(to, 'A'), items)
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			items = appendValue(append(append(items, byte(len(name))), name...), value[name])
		}
		return appendLong(append(to, 'F'), items)
	}
	return append(to, 'V')
}

// decoder consumes a payload. It panics on a short one, which fails the test as it should.
type decoder []byte

func (d *decoder) take(count int) []byte {
	taken := (*d)[:count:len(*d)]
	*d = (*d)[count:]
	return taken
}

func (d *decoder) number(size int) (number uint64) {
	for _, b := range d.take(size) {
		number = number<<8 | uint64(b)
	}
	return number
}

func (d *decoder) sized(size int) decoder { return d.take(int(d.number(size))) }

func (d *decoder) field(kind string) string {
	switch kind {
	case "short":
		return string(d.sized(1))
	case "table":
		return d.value('F')
	}
	return strconv.FormatUint(d.number(numberBytes[kind]), 10)
}

// value shows a table's value with its type, since clients see types too. Tables are sorted, and times are hidden.
func (d *decoder) value(letter byte) string {
	var items []string
	switch letter {
	case 'S':
		return strconv.Quote(string(d.sized(4)))
	case 'x':
		return fmt.Sprintf("x%x", d.sized(4))
	case 'T':
		d.take(8)
		return "time"
	case 'A':
		for array := d.sized(4); len(array) > 0; {
			items = append(items, array.value(array.take(1)[0]))
		}
		return "[" + strings.Join(items, ",") + "]"
	case 'F':
		for table := d.sized(4); len(table) > 0; {
			name := string(table.sized(1))
			items = append(items, name+":"+table.value(table.take(1)[0]))
		}
		slices.Sort(items)
		return "{" + strings.Join(items, ",") + "}"
	}
	return fmt.Sprintf("%d%c", d.number(valueBytes[letter]), letter)
}

func decodeMethod(d decoder) (name string, values words) {
	name, values = methodName(uint16(d.number(2)), uint16(d.number(2))), words{}
	var bits uint64
	inBits := false
	for _, f := range fieldsOf(methods[name].fields) {
		if f.kind != "" {
			if text := d.field(f.kind); text != "" {
				values[f.name] = text
			}
		} else {
			if !inBits {
				bits = d.number(1)
			}
			if bits&1 != 0 {
				values[f.name] = ""
			}
			bits >>= 1
		}
		inBits = f.kind == ""
	}
	return name, values
}

// decodeProperties adds a content header's properties to values.
func decodeProperties(d decoder, values words) (bodyBytes int) {
	d.take(4)
	bodyBytes = int(d.number(8))
	flags := d.number(2)
	for i, f := range fieldsOf(propertyFields) {
		if flags&(0x8000>>i) != 0 {
			values[f.name] = d.field(f.kind)
		}
	}
	return bodyBytes
}
