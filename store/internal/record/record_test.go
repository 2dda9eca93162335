package record

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// transcript is a Target that notes each change and encodes it again.
type transcript struct {
	lines   []string
	encoder Encoder
	labels  map[string]*Label
	list    *Label
}

func (t *transcript) note(fields ...any) { t.lines = append(t.lines, fmt.Sprintln(fields...)) }

func (t *transcript) Clock(c Clock)   { t.note("clock", c); t.encoder.Clock(c) }
func (t *transcript) Floor(n uint32)  { t.note("floor", n); t.encoder.Floor(n) }
func (t *transcript) Put(k, v []byte) { t.note("put", k, v); t.encoder.Put(string(k), v) }
func (t *transcript) Delete(k []byte) { t.note("delete", k); t.encoder.Delete(string(k)) }
func (t *transcript) Place(e Entry)   { t.note("place", t.list.Name, e); t.encoder.Place(t.list, e) }
func (t *transcript) Remove(key uint64) {
	t.note("remove", t.list.Name, key)
	t.encoder.Remove(t.list, key)
}
func (t *transcript) Trim(key uint64) { t.note("trim", t.list.Name, key); t.encoder.Trim(t.list, key) }

func (t *transcript) Select(name []byte) {
	if t.labels == nil {
		t.labels = map[string]*Label{}
	}
	if t.list = t.labels[string(name)]; t.list == nil {
		t.list = &Label{Name: string(name)}
		t.labels[string(name)] = t.list
	}
}

// roundTrip ends the record and checks that it decodes to the same changes to values, and to lists.
func (t *transcript) roundTrip() error {
	var decoded transcript
	if err := new(Decoder).Decode(t.encoder.Finish(), &decoded); err != nil {
		return err
	}
	// Removals may be encoded after a later change that is not to a list.
	byKind := func(a, b string) int { return kind(a) - kind(b) }
	slices.SortStableFunc(t.lines, byKind)
	slices.SortStableFunc(decoded.lines, byKind)
	if !slices.Equal(t.lines, decoded.lines) {
		return fmt.Errorf("decoded %q, want %q", decoded.lines, t.lines)
	}
	t.lines = nil
	return nil
}

func kind(line string) int {
	if slices.Contains([]string{"plac", "remo", "trim"}, line[:4]) {
		return 1
	}
	return 0
}

func TestChangesRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var in transcript
		in.Select(nil)
		number, text := rapid.OneOf(rapid.Uint64Range(0, 5), rapid.Uint64()), rapid.SliceOfN(rapid.Byte(), 0, 2)
		t.Repeat(map[string]func(*rapid.T){
			"select": func(t *rapid.T) { in.Select([]byte{rapid.ByteMax(2).Draw(t, "list")}) },
			"put":    func(t *rapid.T) { in.Put(text.Draw(t, "key"), text.Draw(t, "value")) },
			"delete": func(t *rapid.T) { in.Delete(text.Draw(t, "key")) },
			"remove": func(t *rapid.T) { in.Remove(number.Draw(t, "key")) },
			"trim":   func(t *rapid.T) { in.Trim(number.Draw(t, "key")) },
			"clock":  func(t *rapid.T) { in.Clock(rapid.Make[Clock]().Draw(t, "clock")) },
			"place": func(t *rapid.T) {
				e := rapid.Make[Entry]().Draw(t, "entry")
				e.BodyBytes %= MaxBytes
				in.Place(e)
			},
			"finish": func(t *rapid.T) {
				if err := in.roundTrip(); err != nil {
					t.Fatal(err)
				}
			},
		})
	})
}

func steadyChanges() *transcript {
	in := new(transcript)
	in.Select([]byte("queue"))
	for i := range uint64(1000) {
		in.Place(Entry{Key: i << 16, Mark: i, BodyAt: At(3, int64(i)*264), BodyBytes: 256})
	}
	for i := range uint64(5000) {
		in.Remove(i << 16)
	}
	return in
}

func TestSteadyChangesPackTightly(t *testing.T) {
	if size := len(steadyChanges().encoder.Finish()); size > 1060 {
		t.Errorf("1,000 appends and 5,000 removals take %d bytes", size)
	}
	if err := steadyChanges().roundTrip(); err != nil {
		t.Error(err)
	}
}

// frame returns a record with one body.
func frame(salt Salt, at Position, body, changes []byte) []byte {
	data := slices.Concat(make([]byte, HeaderBytes+BodyHeaderBytes), body, changes)
	salt.SealBody(data[HeaderBytes:len(data)-len(changes)], at+HeaderBytes)
	salt.Describe(data, at, BodyHeaderBytes+len(body), changes)
	salt.Stamp(data, at, 0)
	return data
}

func valid(salt Salt, data []byte, at Position) bool {
	h, ok := salt.ReadHeader(data, at)
	if ok {
		_, ok = salt.Verify(h, data, at)
	}
	return ok
}

func TestRecordIsValidOnlyWhereItWasWritten(t *testing.T) {
	data := frame(9, At(5, 100), []byte("body"), []byte{opFloor, 1})
	if !valid(9, data, At(5, 100)) || valid(9, data, At(6, 100)) || valid(9, data, At(5, 101)) || valid(8, data, At(5, 100)) {
		t.Fatal("the checksums do not depend on the salt, the segment and the offset")
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(steadyChanges().encoder.Finish()[:40])
	f.Add([]byte{opName, 1, 'q', opRemoveSeries, 2, 2, 9, opTrim, 3, opSelect, 0, opPut, 1, 'k', 0, opClock, 1, 1})
	f.Add(frame(1, At(1, 32), []byte("body"), []byte{opDelete, 0}))
	f.Fuzz(func(t *testing.T, data []byte) {
		data = data[:min(len(data), 256)]
		// A header that passes its checksum may still describe anything.
		header := make([]byte, HeaderBytes)
		Salt(1).Describe(header, At(1, 32), len(data), nil)
		Salt(1).Stamp(header, At(1, 32), 0)
		valid(1, append(header, data...), At(1, 32))
		valid(1, data, At(1, 32))

		var decoded transcript
		_ = new(Decoder).Decode(data, &decoded) // what came before an error must be sound too
		if err := decoded.roundTrip(); err != nil {
			t.Fatal(err)
		}
	})
}
