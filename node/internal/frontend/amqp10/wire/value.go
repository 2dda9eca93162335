// Package wire is the encoding of AMQP 1.0: its types, frames, performatives and message sections.
//
// Nothing is copied while reading, so what a function returns points into its input. Any input is safe:
// the work is bounded by its length, and a fault is an *Error that can be sent to the peer as it is.
package wire

import (
	"encoding/binary"
	"iter"
	"math"
	"unicode/utf8"
)

// The format codes. The high four bits of a code say how wide its value is.
const (
	Described = 0x00
	Null      = 0x40
	True      = 0x41
	False     = 0x42
	Uint0     = 0x43
	Ulong0    = 0x44
	List0     = 0x45
	Ubyte     = 0x50
	Byte      = 0x51
	Uint8     = 0x52
	Ulong8    = 0x53
	Int8      = 0x54
	Long8     = 0x55
	Boolean   = 0x56
	Ushort    = 0x60
	Short     = 0x61
	Uint32    = 0x70
	Int32     = 0x71
	Float     = 0x72
	Char      = 0x73
	Decimal32 = 0x74
	Ulong64   = 0x80
	Long64    = 0x81
	Double    = 0x82
	Timestamp = 0x83
	Decimal64 = 0x84
	Decimal   = 0x94
	UUID      = 0x98
	Binary8   = 0xa0
	String8   = 0xa1
	Symbol8   = 0xa3
	Binary32  = 0xb0
	String32  = 0xb1
	Symbol32  = 0xb3
	List8     = 0xc0
	Map8      = 0xc1
	List32    = 0xd0
	Map32     = 0xd1
	Array8    = 0xe0
	Array32   = 0xf0
)

// wide is the bit by which a code with a four-byte size differs from that with a one-byte size.
const wide = 0x10

// maxDepth is how deeply values may nest.
const maxDepth = 64

var be = binary.BigEndian

// Value is one encoded value. The zero Value is an absent field, and reads as null.
type Value struct {
	Code byte
	// Data is what follows the code and the size. Of a described value, it is the descriptor and then the value.
	Data []byte
}

var errTruncated = Errorf(DecodeError, "a value is longer than the data that holds it")

// Cut takes a value from the front of src, without looking inside it.
func Cut(src []byte) (v Value, rest []byte, err error) {
	if len(src) == 0 {
		return v, nil, errTruncated
	}
	if src[0] != Described {
		return cutData(src[0], src[1:])
	}
	rest = src[1:]
	for missing := 2; missing > 0; {
		switch {
		case len(rest) == 0:
			return v, nil, errTruncated
		case rest[0] == Described:
			missing, rest = missing+1, rest[1:]
		default:
			if _, rest, err = cutData(rest[0], rest[1:]); err != nil {
				return v, nil, err
			}
			missing--
		}
	}
	return Value{Described, src[1 : len(src)-len(rest)]}, rest, nil
}

func cutData(code byte, src []byte) (v Value, rest []byte, err error) {
	var size uint64
	switch code {
	case Null, True, False, Uint0, Ulong0, List0:
	case Ubyte, Byte, Uint8, Ulong8, Int8, Long8, Boolean:
		size = 1
	case Ushort, Short:
		size = 2
	case Uint32, Int32, Float, Char, Decimal32:
		size = 4
	case Ulong64, Long64, Double, Timestamp, Decimal64:
		size = 8
	case Decimal, UUID:
		size = 16
	case Binary8, String8, Symbol8, List8, Map8, Array8, Binary32, String32, Symbol32, List32, Map32, Array32:
		var ok bool
		if size, src, ok = cutCount(code, src); !ok {
			return v, nil, errTruncated
		}
	default:
		return v, nil, Errorf(DecodeError, "%#02x is not the code of a type", code)
	}
	if size > uint64(len(src)) {
		return v, nil, errTruncated
	}
	return Value{code, src[:size:size]}, src[size:], nil
}

// cutCount reads a size or a count, in the width that a code has.
func cutCount(code byte, src []byte) (count uint64, rest []byte, ok bool) {
	switch {
	case code&wide == 0 && len(src) >= 1:
		return uint64(src[0]), src[1:], true
	case code&wide != 0 && len(src) >= 4:
		return uint64(be.Uint32(src)), src[4:], true
	}
	return 0, nil, false
}

// IsNull reports whether the value is null or absent.
func (v Value) IsNull() bool { return v.Code == Null || v.Code == Described && v.Data == nil }

// Is reports whether the value has a type of variable width, given by its one-byte form such as String8.
func (v Value) Is(code byte) bool { return v.Code&^wide == code || code == List8 && v.Code == List0 }

// Bool reads a boolean.
func (v Value) Bool() (set, ok bool) {
	if v.Code == Boolean {
		return v.Data[0] != 0, true
	}
	return v.Code == True, v.Code == True || v.Code == False
}

// Unsigned reads an unsigned integer of any width.
func (v Value) Unsigned() (number uint64, ok bool) {
	switch v.Code {
	case Uint0, Ulong0:
		return 0, true
	case Ubyte, Uint8, Ulong8:
		return uint64(v.Data[0]), true
	case Ushort:
		return uint64(be.Uint16(v.Data)), true
	case Uint32:
		return uint64(be.Uint32(v.Data)), true
	case Ulong64:
		return be.Uint64(v.Data), true
	}
	return 0, false
}

// Integer reads any integer that fits, or a timestamp in milliseconds.
func (v Value) Integer() (number int64, ok bool) {
	switch v.Code {
	case Byte, Int8, Long8:
		return int64(int8(v.Data[0])), true
	case Short:
		return int64(int16(be.Uint16(v.Data))), true
	case Int32:
		return int64(int32(be.Uint32(v.Data))), true
	case Long64, Timestamp:
		return int64(be.Uint64(v.Data)), true
	}
	unsigned, ok := v.Unsigned()
	return int64(unsigned), ok && unsigned <= math.MaxInt64
}

// IsText reports whether the value is a string or a symbol.
func (v Value) IsText() bool { return v.Is(String8) || v.Is(Symbol8) }

// Text is the bytes of a string or a symbol, and nil for any other value.
func (v Value) Text() []byte {
	if v.IsText() {
		return v.Data
	}
	return nil
}

// Describe splits a described value. The descriptor is Unknown for one that this package has no name for, and for any other value.
func (v Value) Describe() (Descriptor, Value) {
	if v.Code != Described || v.Data == nil {
		return Unknown, v
	}
	descriptor, rest, _ := Cut(v.Data) // Cut has been through both
	inner, _, _ := Cut(rest)
	if code, ok := descriptor.Unsigned(); ok {
		return Descriptor(code), inner
	}
	if code, ok := descriptorsByName[string(descriptor.Text())]; ok {
		return code, inner
	}
	return Unknown, inner
}

// elements reads a list, a map or an array.
type elements struct {
	left uint64
	rest []byte
	code byte // that of all of an array's elements; otherwise Described
}

func (v Value) open(depth int) (e elements, err error) {
	if v.Code == List0 {
		return e, nil
	}
	var ok bool
	if e.left, e.rest, ok = cutCount(v.Code, v.Data); !ok {
		return elements{}, errTruncated
	}
	if v.Is(Map8) && e.left%2 != 0 {
		return elements{}, Errorf(DecodeError, "a map has a key with no value")
	}
	if !v.Is(Array8) {
		return e, nil
	}
	for len(e.rest) > 0 && e.rest[0] == Described {
		var descriptor Value
		if descriptor, e.rest, err = Cut(e.rest[1:]); err == nil {
			err = descriptor.check(depth + 1)
		}
		if err != nil {
			return elements{}, err
		}
	}
	if len(e.rest) > 0 {
		e.code, e.rest = e.rest[0], e.rest[1:]
	}
	return e, nil
}

func (e *elements) next() (v Value, err error) {
	if e.left--; e.code == Described {
		v, e.rest, err = Cut(e.rest)
	} else {
		v, e.rest, err = cutData(e.code, e.rest)
	}
	return v, err
}

// hollow reports whether the elements take no bytes, so that their count says nothing of the data's size.
func (e *elements) hollow() bool { return e.code&0xf0 == Null }

// maxHollowElements is as many as Items gives of an array whose elements take no bytes.
const maxHollowElements = 1024

func (v Value) isCompound() bool { return v.Is(List8) || v.Is(Map8) || v.Is(Array8) }

// Items goes through a list or an array, or a map's keys and values in turn. It stops at any fault that Check would find.
func (v Value) Items() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		if !v.isCompound() {
			return
		}
		e, _ := v.open(0)
		if e.hollow() {
			e.left = min(e.left, maxHollowElements)
		}
		for e.left > 0 {
			if item, err := e.next(); err != nil || !yield(item) {
				return
			}
		}
	}
}

// Pairs goes through a map.
func (v Value) Pairs() iter.Seq2[Value, Value] {
	return func(yield func(Value, Value) bool) {
		if !v.Is(Map8) {
			return
		}
		for e, _ := v.open(0); e.left > 0; {
			key, _ := e.next()
			if value, err := e.next(); err != nil || !yield(key, value) {
				return
			}
		}
	}
}

// Get finds the value of a map's key that is text.
func (v Value) Get(name string) Value {
	for key, value := range v.Pairs() {
		if string(key.Text()) == name {
			return value
		}
	}
	return Value{}
}

// Has reports whether a field that may hold one symbol, or an array of them, has this one.
func (v Value) Has(symbol string) bool {
	for item := range v.Items() {
		if string(item.Text()) == symbol {
			return true
		}
	}
	return string(v.Text()) == symbol
}

// Check finds any fault inside the value, so that nothing is stored or echoed which another peer could not read.
func (v Value) Check() error { return v.check(0) }

func (v Value) check(depth int) error {
	switch {
	case v.IsText() && !utf8.Valid(v.Data):
		return Errorf(DecodeError, "a string is not UTF-8")
	case v.IsNull(), v.Code != Described && !v.isCompound():
		return nil
	case depth >= maxDepth:
		return Errorf(DecodeError, "values nest more than %d deep", maxDepth)
	}
	e, err := elements{left: 2, rest: v.Data}, error(nil)
	if v.Code != Described {
		e, err = v.open(depth)
	}
	if e.hollow() {
		e.left = min(e.left, 1)
	}
	for err == nil && e.left > 0 {
		var item Value
		if item, err = e.next(); err == nil {
			err = item.check(depth + 1)
		}
	}
	if err == nil && len(e.rest) > 0 {
		return Errorf(DecodeError, "there are bytes after the last element of a list, a map or an array")
	}
	return err
}
