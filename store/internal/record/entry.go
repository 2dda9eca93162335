package record

import (
	"encoding/binary"

	"github.com/ferrymq/ferry/store/varint"
)

// Entry is one element of a list.
type Entry struct {
	Key        uint64
	Mark       uint64
	BornMillis int64
	BodyAt     Position
	BodyBytes  uint32
	Transient  bool
}

// An entry is a byte of flags, then only the fields that the flags say were not predicted.
const (
	newKeyStep = 1 << iota
	newMarkStep
	newBorn
	newSize
	newGap
	isTransient
	isEntry = 0x80
)

// Predictor packs a series of entries, each against the one before. An entry
// that continues the pattern takes one byte. The zero value starts a series.
type Predictor struct {
	last     Entry
	keyStep  uint64
	markStep uint64
	gap      Position // from the end of one body to the start of the next
}

// Append packs the next entry of the series.
func (p *Predictor) Append(dst []byte, e Entry) []byte {
	start := len(dst)
	dst = append(dst, 0)
	flags := byte(isEntry)
	if step := e.Key - p.last.Key; step != p.keyStep {
		flags, p.keyStep = flags|newKeyStep, step
		dst = binary.AppendVarint(dst, int64(step))
	}
	if step := e.Mark - p.last.Mark; step != p.markStep {
		flags, p.markStep = flags|newMarkStep, step
		dst = binary.AppendVarint(dst, int64(step))
	}
	if e.BornMillis != p.last.BornMillis {
		flags |= newBorn
		dst = binary.AppendVarint(dst, e.BornMillis-p.last.BornMillis)
	}
	if e.BodyBytes != p.last.BodyBytes {
		flags |= newSize
		dst = binary.AppendUvarint(dst, uint64(e.BodyBytes))
	}
	if gap := e.BodyAt - p.last.BodyAt - Position(p.last.BodyBytes); gap != p.gap {
		flags, p.gap = flags|newGap, gap
		dst = binary.AppendVarint(dst, int64(gap))
	}
	if e.Transient {
		flags |= isTransient
	}
	dst[start], p.last = flags, e
	return dst
}

// Read unpacks the next entry of the series, whose first byte was flags.
func (p *Predictor) Read(flags byte, f *varint.Reader) Entry {
	if flags&0xc0 != isEntry {
		f.Fail(ErrMalformed)
	}
	e := &p.last
	if flags&newKeyStep != 0 {
		p.keyStep = uint64(f.Int())
	}
	if flags&newMarkStep != 0 {
		p.markStep = uint64(f.Int())
	}
	if flags&newBorn != 0 {
		e.BornMillis += f.Int()
	}
	e.BodyAt += Position(e.BodyBytes)
	if flags&newSize != 0 {
		size := f.Uint()
		if size > MaxBytes {
			f.Fail(ErrMalformed)
		}
		e.BodyBytes = uint32(size)
	}
	if flags&newGap != 0 {
		p.gap = Position(f.Int())
	}
	e.Key += p.keyStep
	e.Mark += p.markStep
	e.BodyAt += p.gap
	e.Transient = flags&isTransient != 0
	return *e
}
