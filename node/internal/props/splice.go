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
	if len(fields) == 0 || len(encoded) < 2 {
		return append(dst, encoded...)
	}
	flags, rest := binary.BigEndian.Uint16(encoded), encoded[2:]
	var err error
	for property := 0; property < headers && err == nil; property++ {
		if flags&flag(property) != 0 {
			_, rest, err = cutShort(rest)
		}
	}
	before := encoded[2 : len(encoded)-len(rest)]
	var existing []byte
	if flags&flag(headers) != 0 && err == nil {
		existing, rest, err = cutLong(rest)
	}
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
