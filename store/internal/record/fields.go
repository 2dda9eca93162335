package record

import "encoding/binary"

// Fields reads varints and strings in turn. After the first malformed field
// every read returns zero, so a caller checks Err once.
type Fields struct {
	rest []byte
	bad  bool
}

// ReadFields returns a reader of data.
func ReadFields(data []byte) Fields { return Fields{rest: data} }

// More reports whether bytes remain.
func (f *Fields) More() bool { return len(f.rest) > 0 }

// Err returns ErrMalformed if any read has failed.
func (f *Fields) Err() error {
	if f.bad {
		return ErrMalformed
	}
	return nil
}

func (f *Fields) fail() { f.rest, f.bad = nil, true }

// Byte reads one byte.
func (f *Fields) Byte() byte {
	if len(f.rest) == 0 {
		f.fail()
		return 0
	}
	b := f.rest[0]
	f.rest = f.rest[1:]
	return b
}

// Uint reads an unsigned varint.
func (f *Fields) Uint() uint64 {
	value, n := binary.Uvarint(f.rest)
	if n <= 0 {
		f.fail()
		return 0
	}
	f.rest = f.rest[n:]
	return value
}

// Int reads a signed varint.
func (f *Fields) Int() int64 {
	folded := f.Uint()
	return int64(folded>>1) ^ -int64(folded&1)
}

// Bytes reads what AppendBytes wrote, without copying.
func (f *Fields) Bytes() []byte {
	n := f.Uint()
	if n > uint64(len(f.rest)) {
		f.fail()
		return nil
	}
	value := f.rest[:n:n]
	f.rest = f.rest[n:]
	return value
}

// AppendBytes appends value after its length.
func AppendBytes[T string | []byte](dst []byte, value T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(value))), value...)
}
