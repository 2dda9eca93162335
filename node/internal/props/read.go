package props

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"
)

// MaxDepth is how deeply tables and arrays may nest, the outermost included.
const MaxDepth = 32

var (
	errTruncated = errors.New("a field is longer than the data that holds it")
	errTooDeep   = fmt.Errorf("tables and arrays nest more than %d deep", MaxDepth)
)

// ReadTable decodes the table at the start of src and returns the bytes after
// it. The table shares no memory with src.
func ReadTable(src []byte) (t Table, rest []byte, err error) {
	fields, rest, err := cutLong(src)
	if err == nil {
		err = checkFields(fields, 1)
	}
	if err != nil {
		return nil, nil, err
	}
	return decodeFields(fields), rest, nil
}

func cut(src []byte, size int) (head, rest []byte, err error) {
	if size > len(src) {
		return nil, nil, errTruncated
	}
	return src[:size], src[size:], nil
}

func cutShort(src []byte) (head, rest []byte, err error) {
	if len(src) < 1 {
		return nil, nil, errTruncated
	}
	return cut(src[1:], int(src[0]))
}

func cutLong(src []byte) (head, rest []byte, err error) {
	if len(src) < 4 || uint64(binary.BigEndian.Uint32(src)) > uint64(len(src)-4) {
		return nil, nil, errTruncated
	}
	return cut(src[4:], int(binary.BigEndian.Uint32(src)))
}

// rawValue is a type letter and the bytes of the value, without their length.
type rawValue struct {
	letter byte
	data   []byte
}

func cutValue(src []byte) (value rawValue, rest []byte, err error) {
	if len(src) < 1 {
		return value, nil, errTruncated
	}
	value.letter, rest = src[0], src[1:]
	switch value.letter {
	case 'V':
	case 't', 'b', 'B':
		value.data, rest, err = cut(rest, 1)
	case 's', 'u':
		value.data, rest, err = cut(rest, 2)
	case 'I', 'i', 'f':
		value.data, rest, err = cut(rest, 4)
	case 'D':
		value.data, rest, err = cut(rest, 5)
	case 'l', 'L', 'd', 'T':
		value.data, rest, err = cut(rest, 8)
	case 'S', 'x', 'A', 'F':
		value.data, rest, err = cutLong(rest)
	default:
		return value, nil, fmt.Errorf("unknown field type %q", value.letter)
	}
	return value, rest, err
}

func cutField(src []byte) (name []byte, value rawValue, rest []byte, err error) {
	if name, rest, err = cutShort(src); err == nil {
		value, rest, err = cutValue(rest)
	}
	return name, value, rest, err
}

func checkFields(fields []byte, depth int) error {
	for len(fields) > 0 {
		_, value, rest, err := cutField(fields)
		if err == nil {
			err = value.check(depth)
		}
		if err != nil {
			return err
		}
		fields = rest
	}
	return nil
}

// check validates what is nested in a value that lies inside depth containers.
func (v rawValue) check(depth int) error {
	switch {
	case v.letter != 'F' && v.letter != 'A':
		return nil
	case depth >= MaxDepth:
		return errTooDeep
	case v.letter == 'F':
		return checkFields(v.data, depth+1)
	}
	for elements := v.data; len(elements) > 0; {
		element, rest, err := cutValue(elements)
		if err == nil {
			err = element.check(depth + 1)
		}
		if err != nil {
			return err
		}
		elements = rest
	}
	return nil
}

// decodeFields takes fields that checkFields has passed.
func decodeFields(fields []byte) Table {
	table := Table{}
	for len(fields) > 0 {
		name, value, rest, _ := cutField(fields)
		table = append(table, Field{string(name), value.decode()})
		fields = rest
	}
	return table
}

func (v rawValue) decode() any {
	be := binary.BigEndian
	switch v.letter {
	case 't':
		return v.data[0] != 0
	case 'b':
		return int8(v.data[0])
	case 'B':
		return v.data[0]
	case 's':
		return int16(be.Uint16(v.data))
	case 'u':
		return be.Uint16(v.data)
	case 'I':
		return int32(be.Uint32(v.data))
	case 'i':
		return be.Uint32(v.data)
	case 'l', 'L': // 'L' is the specification's letter, which some clients send
		return int64(be.Uint64(v.data))
	case 'f':
		return math.Float32frombits(be.Uint32(v.data))
	case 'd':
		return math.Float64frombits(be.Uint64(v.data))
	case 'D':
		return Decimal{Scale: v.data[0], Value: int32(be.Uint32(v.data[1:]))}
	case 'S':
		return string(v.data)
	case 'x':
		return bytes.Clone(v.data)
	case 'T':
		return decodeTime(v.data)
	case 'F':
		return decodeFields(v.data)
	case 'A':
		array := []any{}
		for elements := v.data; len(elements) > 0; {
			element, rest, _ := cutValue(elements)
			array = append(array, element.decode())
			elements = rest
		}
		return array
	}
	return nil
}

func decodeTime(data []byte) time.Time {
	return time.Unix(int64(binary.BigEndian.Uint64(data)), 0).UTC()
}
