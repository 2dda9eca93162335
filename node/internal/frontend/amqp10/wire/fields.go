package wire

import "math"

// Fields reads a list's fields in order. One that is null or past the end gives its default. The first fault is kept for Err.
type Fields struct {
	elements
	of    Descriptor
	index int
	err   error
}

// NewFields starts on the list that Describe gave.
func NewFields(of Descriptor, list Value) (f Fields) {
	if f.of = of; !list.Is(List8) {
		f.err = Errorf(DecodeError, "a value of type %#x is not a list", of)
	} else {
		f.elements, f.err = list.open(0)
	}
	return f
}

func fieldsOf(v Value, wanted Descriptor) Fields {
	descriptor, list := v.Describe()
	if descriptor != wanted {
		return Fields{err: Errorf(DecodeError, "expected a value of type %#x, got %#x", wanted, descriptor)}
	}
	return NewFields(descriptor, list)
}

// Err is the first fault.
func (f *Fields) Err() error { return f.err }

// Fail keeps a fault, unless it is nil or there is one already.
func (f *Fields) Fail(err error) {
	if f.err == nil {
		f.err = err
	}
}

// Next reads a field of any type.
func (f *Fields) Next() (v Value) {
	if f.index++; f.left > 0 && f.err == nil {
		v, f.err = f.next()
	}
	return v
}

// Required makes it a fault for the next field to be null.
func (f *Fields) Required() *Fields {
	if f.left == 0 || len(f.rest) == 0 || f.rest[0] == Null {
		f.Fail(Errorf(InvalidField, "field %d of a value of type %#x is mandatory", f.index+1, f.of))
	}
	return f
}

func (f *Fields) expect(v Value, fits bool, what string) {
	if !fits && !v.IsNull() {
		f.Fail(Errorf(DecodeError, "field %d of a value of type %#x must be %s", f.index, f.of, what))
	}
}

// Bool reads a boolean that is false by default.
func (f *Fields) Bool() bool {
	v := f.Next()
	set, ok := v.Bool()
	f.expect(v, ok, "a boolean")
	return set
}

// Optional reads an unsigned integer that is at most some value, and reports whether there was one.
func (f *Fields) Optional(most uint64) (number uint64, given bool) {
	v := f.Next()
	if number, given = v.Unsigned(); !given || number > most {
		f.expect(v, false, "an unsigned integer within its range")
		return 0, false
	}
	return number, true
}

// OptionalUint reads an unsigned int that has no default.
func (f *Fields) OptionalUint() (number uint32, given bool) {
	long, given := f.Optional(math.MaxUint32)
	return uint32(long), given
}

// Up reads an unsigned integer that is at most some value.
func (f *Fields) Up(most, fallback uint64) uint64 {
	if number, given := f.Optional(most); given {
		return number
	}
	return fallback
}

// Uint reads an unsigned int.
func (f *Fields) Uint(fallback uint32) uint32 { return uint32(f.Up(math.MaxUint32, uint64(fallback))) }

// Text reads a string or a symbol.
func (f *Fields) Text() []byte {
	v := f.Next()
	f.expect(v, v.IsText(), "a string or a symbol")
	return v.Text()
}

// Binary reads bytes. They are nil only if the field is null.
func (f *Fields) Binary() []byte {
	v := f.Next()
	if f.expect(v, v.Is(Binary8), "binary"); !v.Is(Binary8) {
		return nil
	}
	return v.Data
}

// Skip passes over some fields.
func (f *Fields) Skip(count int) {
	for range count {
		f.Next()
	}
}
