package record

import (
	"math"

	"github.com/ferrymq/ferry/store/varint"
)

// Target receives the changes of a record. Slices are valid during the call only.
type Target interface {
	Clock(Clock)
	Floor(segment uint32)
	Put(key, value []byte)
	Delete(key []byte)
	// Select names the list that the following Place, Remove and Trim calls change.
	Select(list []byte)
	Place(Entry)
	Remove(key uint64)
	Trim(through uint64)
}

// Decoder reads what an Encoder wrote. The zero value is ready.
type Decoder struct {
	names [][]byte
	lists []listState
}

// Decode passes one record's changes to target, stopping at the first that is malformed.
func (d *Decoder) Decode(changes []byte, target Target) error {
	d.names, d.lists = d.names[:0], d.lists[:0]
	var selected *listState
	f := varint.NewReader(changes)
	for f.More() {
		switch op := f.Byte(); op {
		case opClock:
			if c := (Clock{AgeMillis: f.Int(), WallMillis: f.Int()}); f.Err() == nil {
				target.Clock(c)
			}
		case opFloor:
			segment := f.Uint()
			if f.Err() != nil || segment > math.MaxUint32 {
				return ErrMalformed
			}
			target.Floor(uint32(segment))
		case opPut:
			if key, value := f.Bytes(varint.NoLimit), f.Bytes(varint.NoLimit); f.Err() == nil {
				target.Put(key, value)
			}
		case opDelete:
			if key := f.Bytes(varint.NoLimit); f.Err() == nil {
				target.Delete(key)
			}
		case opName:
			if name := f.Bytes(varint.NoLimit); f.Err() == nil {
				d.names, d.lists = append(d.names, name), append(d.lists, listState{})
				selected = &d.lists[len(d.lists)-1]
				target.Select(name)
			}
		case opSelect:
			index := f.Uint()
			if f.Err() != nil || index >= uint64(len(d.lists)) {
				return ErrMalformed
			}
			selected = &d.lists[index]
			target.Select(d.names[index])
		default:
			if selected == nil {
				return ErrMalformed
			}
			selected.decode(op, f, target)
		}
	}
	return Malformed(f)
}

func (s *listState) decode(op byte, f *varint.Reader, target Target) {
	switch op {
	case opRemove:
		if s.removed += uint64(f.Int()); f.Err() == nil {
			target.Remove(s.removed)
		}
	case opRemoveSeries:
		first, step, count := s.removed+uint64(f.Int()), uint64(f.Int()), f.Uint()
		if count > maxSeriesKeys {
			f.Fail(ErrMalformed)
			return
		}
		for i := range count {
			s.removed = first + i*step
			target.Remove(s.removed)
		}
	case opTrim:
		if through := f.Uint(); f.Err() == nil {
			target.Trim(through)
		}
	default:
		if entry := s.entries.Read(op, f); f.Err() == nil {
			target.Place(entry)
		}
	}
}

// OnlyClock reports whether a record says nothing but the time, as a store's last does when it goes idle or closes.
func OnlyClock(changes []byte) bool {
	f := varint.NewReader(changes)
	op, _, _ := f.Byte(), f.Int(), f.Int()
	return op == opClock && !f.More()
}
