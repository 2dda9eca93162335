package props

import (
	"bytes"
	"encoding/binary"
)

// AppendWithHeaders appends encoded properties with fields, the output of
// AppendFields, added after their headers. Headers of the same names are left
// out. Nothing is decoded or allocated. Properties too damaged to hold headers
// are appended as they are.
func AppendWithHeaders(dst, encoded, fields []byte) []byte {
	if len(fields) == 0 {
		return append(dst, encoded...)
	}
	flags, before, existing, rest, err := aroundHeaders(encoded)
	if err != nil {
		return append(dst, encoded...)
	}

	out := append(binary.BigEndian.AppendUint16(dst, flags|flag(headers)), before...)
	lengthAt := len(out)
	out = append(out, 0, 0, 0, 0)
	for len(existing) > 0 {
		name, _, after, err := cutField(existing)
		if err != nil {
			return append(dst, encoded...)
		}
		if !hasField(fields, name) {
			out = append(out, existing[:len(existing)-len(after)]...)
		}
		existing = after
	}
	return append(fillLength(append(out, fields...), lengthAt), rest...)
}

func hasField(fields, wanted []byte) bool {
	for len(fields) > 0 {
		name, _, rest, _ := cutField(fields)
		if bytes.Equal(name, wanted) {
			return true
		}
		fields = rest
	}
	return false
}

// aroundHeaders splits encoded properties into their flags, the properties before the headers, the headers' fields, and the rest.
func aroundHeaders(encoded []byte) (flags uint16, before, fields, rest []byte, err error) {
	if len(encoded) < 2 {
		return 0, nil, nil, nil, errTruncated
	}
	flags, rest = binary.BigEndian.Uint16(encoded), encoded[2:]
	for property := 0; property < headers && err == nil; property++ {
		if flags&flag(property) != 0 {
			_, rest, err = cutShort(rest)
		}
	}
	before = encoded[2 : len(encoded)-len(rest)]
	if flags&flag(headers) != 0 && err == nil {
		fields, rest, err = cutLong(rest)
	}
	return flags, before, fields, rest, err
}

// HasHeader looks through encoded properties without decoding them.
func HasHeader(encoded []byte, name string) bool {
	_, _, fields, _, _ := aroundHeaders(encoded)
	return hasField(fields, []byte(name))
}

// CutHeader copies encoded properties less one header, and points to that header's bytes.
// If there is no such header, it returns them as they are, and nil.
func CutHeader(encoded []byte, name string) (without, value []byte) {
	flags, before, fields, rest, _ := aroundHeaders(encoded)
	for left := fields; len(left) > 0; {
		found, raw, after, _ := cutField(left)
		if string(found) != name {
			left = after
			continue
		}
		out := make([]byte, 0, len(encoded)-len(left)+len(after))
		if len(left) == len(fields) && len(after) == 0 {
			return append(append(binary.BigEndian.AppendUint16(out, flags&^flag(headers)), before...), rest...), raw.data
		}
		out = append(append(out, encoded[:2+len(before)+4+len(fields)-len(left)]...), after...)
		return append(fillLength(out, 2+len(before)), rest...), raw.data
	}
	return encoded, nil
}
