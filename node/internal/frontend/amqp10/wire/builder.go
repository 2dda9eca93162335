package wire

import "math"

// Builder appends a list or a map to a buffer, an element at a time. A list leaves out the nulls at its end.
type Builder struct {
	// Bytes is the buffer so far. To add a value of any other kind, append it to Bytes and pass the result to Add.
	Bytes []byte

	start       int // of its format code
	count       int
	end, filled int // the buffer's length and the count, after the last element that is not null
}

// compoundHeaderBytes is a code, and a size and a count of four bytes each.
const compoundHeaderBytes = 9

// AppendDescriptor starts a described value.
func AppendDescriptor(dst []byte, d Descriptor) []byte {
	return AppendUlong(append(dst, Described), uint64(d))
}

// BeginList starts a list, which is a described one unless d is Unknown.
func BeginList(dst []byte, d Descriptor) Builder { return begin(dst, d, List32) }

// BeginMap starts a map, whose keys and values are added in turn.
func BeginMap(dst []byte, d Descriptor) Builder { return begin(dst, d, Map32) }

func begin(dst []byte, d Descriptor, code byte) Builder {
	if d != Unknown {
		dst = AppendDescriptor(dst, d)
	}
	return Builder{Bytes: append(dst, code, 0, 0, 0, 0, 0, 0, 0, 0), start: len(dst), end: len(dst) + compoundHeaderBytes}
}

// End returns the buffer, with the value in its shortest form.
func (b *Builder) End() []byte {
	out, count, code := b.Bytes, b.count, b.Bytes[b.start]
	if code == List32 {
		out, count = out[:b.end], b.filled
	}
	header, content := out[b.start:], out[b.start+compoundHeaderBytes:]
	switch {
	case count == 0 && code == List32:
		return append(out[:b.start], List0)
	case len(content) < math.MaxUint8:
		header[0], header[1], header[2] = code&^wide, byte(len(content)+1), byte(count)
		return out[:b.start+3+copy(header[3:], content)]
	}
	be.PutUint32(header[1:], uint32(len(content)+4))
	be.PutUint32(header[5:], uint32(count))
	return out
}

// Add takes Bytes with one more value at its end.
func (b *Builder) Add(extended []byte) {
	b.count++
	b.Bytes, b.end, b.filled = extended, len(extended), b.count
}

// Null leaves a field out.
func (b *Builder) Null() { b.Bytes, b.count = append(b.Bytes, Null), b.count+1 }

// Value adds a value exactly as it was read.
func (b *Builder) Value(v Value) {
	if v.IsNull() {
		b.Null()
	} else {
		b.Add(v.Append(b.Bytes))
	}
}

// Bool adds a boolean.
func (b *Builder) Bool(set bool) { b.Add(AppendBool(b.Bytes, set)) }

// Flag adds a boolean whose default is false.
func (b *Builder) Flag(set bool) {
	if set {
		b.Bool(true)
	} else {
		b.Null()
	}
}

// Ubyte adds an unsigned byte.
func (b *Builder) Ubyte(number uint8) { b.Add(append(b.Bytes, Ubyte, number)) }

// Ushort adds an unsigned short.
func (b *Builder) Ushort(number uint16) { b.Add(be.AppendUint16(append(b.Bytes, Ushort), number)) }

// Uint adds an unsigned int.
func (b *Builder) Uint(number uint32) { b.Add(AppendUint(b.Bytes, number)) }

// String adds a string.
func (b *Builder) String(text string) { b.Add(AppendVariable(b.Bytes, String8, text)) }

// Symbol adds a symbol.
func (b *Builder) Symbol(text string) { b.Add(AppendVariable(b.Bytes, Symbol8, text)) }

// Binary adds bytes.
func (b *Builder) Binary(data []byte) { b.Add(AppendVariable(b.Bytes, Binary8, data)) }

// Optional adds a string, a symbol or bytes, or null if it is empty.
func (b *Builder) Optional(code byte, text string) {
	if text == "" {
		b.Null()
	} else {
		b.Add(AppendVariable(b.Bytes, code, text))
	}
}

// Symbols makes an array of short symbols, or null of none.
func Symbols(symbols ...string) Value {
	if len(symbols) == 0 {
		return Value{}
	}
	data := append(be.AppendUint32(nil, uint32(len(symbols))), Symbol8)
	for _, symbol := range symbols {
		data = append(append(data, byte(len(symbol))), symbol...)
	}
	return Value{Array32, data}
}

// Finish returns what the builder has made, if it began on an empty buffer.
func (b *Builder) Finish() Value {
	v, _, _ := Cut(b.End())
	return v
}

// Append appends the value exactly as it was read.
func (v Value) Append(dst []byte) []byte {
	if v.IsNull() {
		return append(dst, Null)
	}
	if v.Code >= Binary8 {
		return append(AppendSize(dst, v.Code, len(v.Data)), v.Data...)
	}
	return append(append(dst, v.Code), v.Data...)
}

// AppendSize starts a value of variable width, in the wide form if the code is that or the size needs it.
func AppendSize(dst []byte, code byte, size int) []byte {
	if code&wide == 0 && size <= math.MaxUint8 {
		return append(dst, code, byte(size))
	}
	return be.AppendUint32(append(dst, code|wide), uint32(size))
}

// AppendVariable appends a string, a symbol or bytes.
func AppendVariable[T string | []byte](dst []byte, code byte, data T) []byte {
	return append(AppendSize(dst, code, len(data)), data...)
}

// AppendBool appends a boolean.
func AppendBool(dst []byte, set bool) []byte {
	if set {
		return append(dst, True)
	}
	return append(dst, False)
}

// AppendUint appends an unsigned int.
func AppendUint(dst []byte, number uint32) []byte {
	switch {
	case number == 0:
		return append(dst, Uint0)
	case number <= math.MaxUint8:
		return append(dst, Uint8, byte(number))
	}
	return be.AppendUint32(append(dst, Uint32), number)
}

// AppendUlong appends an unsigned long.
func AppendUlong(dst []byte, number uint64) []byte {
	if number <= math.MaxUint8 {
		return append(dst, Ulong8, byte(number))
	}
	return be.AppendUint64(append(dst, Ulong64), number)
}
