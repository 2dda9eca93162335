package record

import "encoding/binary"

// ChunkHeaderBytes is the size of an encoded chunk without its data.
const ChunkHeaderBytes = 24

// Chunk is how the log travels between replicas: whole records that follow each other
// in one segment, or a fragment of one large record. An empty chunk only starts a segment.
type Chunk struct {
	// At is where the records start. Previous is where the log ended before them, which differs at the start of a segment.
	Previous, At Position
	// Bytes is the size of the records, and Offset the place of Data among them.
	Bytes, Offset uint32
	Data          []byte
}

// End returns the position after the records.
func (c Chunk) End() Position { return c.At + Position(c.Bytes) }

// Last reports whether the chunk completes its records.
func (c Chunk) Last() bool { return int(c.Offset)+len(c.Data) == int(c.Bytes) }

// AppendHeader encodes all of the chunk but Data, which must follow.
func (c Chunk) AppendHeader(dst []byte) []byte {
	dst = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(dst, uint64(c.Previous)), uint64(c.At))
	return binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(dst, c.Bytes), c.Offset)
}

// ReadChunk decodes a chunk, whose Data is part of encoded.
func ReadChunk(encoded []byte) (Chunk, error) {
	if len(encoded) < ChunkHeaderBytes {
		return Chunk{}, ErrMalformed
	}
	c := Chunk{
		Previous: Position(binary.LittleEndian.Uint64(encoded)), At: Position(binary.LittleEndian.Uint64(encoded[8:])),
		Bytes: binary.LittleEndian.Uint32(encoded[16:]), Offset: binary.LittleEndian.Uint32(encoded[20:]),
		Data: encoded[ChunkHeaderBytes:],
	}
	if c.Bytes > MaxBytes || int64(c.Offset)+int64(len(c.Data)) > int64(c.Bytes) || c.Previous > c.At || c.End().Segment() != c.At.Segment() {
		return Chunk{}, ErrMalformed
	}
	return c, nil
}

// Assembler joins fragments. The zero value is ready.
type Assembler struct{ partial Chunk }

// Add returns whole records once it has them. It forgets a record whose fragments stop, as when its leader died.
func (a *Assembler) Add(c Chunk) (whole Chunk, ok bool) {
	p := &a.partial
	switch {
	case c.Offset == 0 && c.Last():
		*p = Chunk{}
		return c, true
	case c.Offset == 0:
		*p = c
		p.Data = append(make([]byte, 0, c.Bytes), c.Data...)
	case c.At == p.At && c.Bytes == p.Bytes && int(c.Offset) == len(p.Data):
		if p.Data = append(p.Data, c.Data...); p.Last() {
			whole, *p = *p, Chunk{}
			return whole, true
		}
	default:
		*p = Chunk{}
	}
	return Chunk{}, false
}

// VerifyUnstamped checks the record at the start of data, all but the part of its header that
// Stamp writes, which is each replica's own. It returns the record's size and its changes.
func (s Salt) VerifyUnstamped(data []byte, at Position) (size int, changes []byte, ok bool) {
	if len(data) < HeaderBytes {
		return 0, nil, false
	}
	h := decodeHeader(data)
	changes, ok = s.Verify(h, data, at)
	return int(h.Bytes()), changes, ok && h.Bytes() > HeaderBytes
}
