package record

import (
	"encoding/binary"

	"github.com/ferrymq/ferry/store/varint"
)

// The first byte of a change. A byte with isEntry set places an entry in the selected list.
const (
	opClock = iota + 1
	opFloor
	opPut
	opDelete
	opName   // selects a list that this record has not named yet
	opSelect // selects a list by the order in which this record named it
	opRemove
	opRemoveSeries
	opTrim
)

const (
	maxSeriesKeys    = 1 << 12 // bounds the work that a few bytes can ask of a reader
	keptEncoderBytes = 256 << 10
)

// Clock is a reading of the age clock and of the wall clock at one moment.
type Clock struct {
	AgeMillis  int64
	WallMillis int64
}

// Label is a list's name, and an Encoder's note of whether the current record has encoded it.
type Label struct {
	Name   string
	record uint64
	index  int
}

// listState is what a record has said about one list so far.
type listState struct {
	entries Predictor
	removed uint64
}

// Encoder gathers the changes of one record at a time.
type Encoder struct {
	out      []byte
	record   uint64
	lists    []listState
	selected int
	// The removals from the selected list that are not yet in out.
	first, step, count uint64
}

// Empty reports whether the record has no changes.
func (e *Encoder) Empty() bool { return len(e.out) == 0 }

// Finish returns the record's changes, valid until the next call, and starts another record.
func (e *Encoder) Finish() []byte {
	e.flush()
	out := e.out
	e.out, e.lists = e.out[:0], e.lists[:0]
	if cap(out) > keptEncoderBytes {
		e.out, e.lists = nil, nil
	}
	e.record++
	return out
}

// Clock records the time.
func (e *Encoder) Clock(c Clock) {
	e.out = binary.AppendVarint(binary.AppendVarint(append(e.out, opClock), c.AgeMillis), c.WallMillis)
}

// Floor records that no segment before this one is needed any more.
func (e *Encoder) Floor(segment uint32) {
	e.out = binary.AppendUvarint(append(e.out, opFloor), uint64(segment))
}

// Put records a value.
func (e *Encoder) Put(key string, value []byte) {
	e.out = varint.AppendBytes(varint.AppendBytes(append(e.out, opPut), key), value)
}

// Delete records the end of a value.
func (e *Encoder) Delete(key string) { e.out = varint.AppendBytes(append(e.out, opDelete), key) }

// Place records an entry, which replaces any with the same key.
func (e *Encoder) Place(list *Label, entry Entry) {
	state := e.choose(list)
	e.flush()
	e.out = state.entries.Append(e.out, entry)
}

// Remove records the end of an entry. Evenly spaced keys share one change.
func (e *Encoder) Remove(list *Label, key uint64) {
	e.choose(list)
	if e.count == 1 {
		e.step = key - e.first
	}
	if e.count == 0 || e.count == maxSeriesKeys || key != e.first+e.step*e.count {
		e.flush()
		e.first = key
	}
	e.count++
}

// Trim records the end of every entry up to a key.
func (e *Encoder) Trim(list *Label, through uint64) {
	e.choose(list)
	e.flush()
	e.out = binary.AppendUvarint(append(e.out, opTrim), through)
}

func (e *Encoder) choose(list *Label) *listState {
	switch {
	case list.record != e.record+1:
		e.flush()
		list.record, list.index = e.record+1, len(e.lists)
		e.lists = append(e.lists, listState{})
		e.out = varint.AppendBytes(append(e.out, opName), list.Name)
	case list.index != e.selected:
		e.flush()
		e.out = binary.AppendUvarint(append(e.out, opSelect), uint64(list.index))
	}
	e.selected = list.index
	return &e.lists[list.index]
}

func (e *Encoder) flush() {
	if e.count == 0 {
		return
	}
	state := &e.lists[e.selected]
	distance := int64(e.first - state.removed)
	if e.count == 1 {
		e.out = binary.AppendVarint(append(e.out, opRemove), distance)
	} else {
		e.out = binary.AppendVarint(append(e.out, opRemoveSeries), distance)
		e.out = binary.AppendUvarint(binary.AppendVarint(e.out, int64(e.step)), e.count)
	}
	state.removed = e.first + e.step*(e.count-1)
	e.count = 0
}
