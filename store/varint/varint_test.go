package varint

import (
	"encoding/binary"
	"testing"
)

func TestFieldsReadBackAndEveryShorterInputFails(t *testing.T) {
	data := binary.AppendVarint(AppendStrings(Append([]byte{7}, 1<<40), "hub"), -300)
	for size := range len(data) + 1 {
		r := NewReader(data[:size])
		right := r.Byte() == 7 && r.Uint() == 1<<40 && r.Text(3) == "hub" && r.Int() == -300 && r.Optional() == 0
		if whole := size == len(data); right != whole || (r.Err() == nil) != whole {
			t.Errorf("%d of %d bytes: right is %v, with error %v", size, len(data), right, r.Err())
		}
	}
}

func TestLimitsAreKept(t *testing.T) {
	if r := NewReader(AppendBytes(nil, "long")); r.Text(3) != "" || r.Err() == nil || r.More() {
		t.Error("a string over its limit was read")
	}
	if r := NewReader(Append(nil, 1<<32)); r.Uint32() != 0 || r.Err() == nil {
		t.Error("a number over 32 bits was read")
	}
}

func FuzzReader(f *testing.F) {
	f.Add(AppendStrings(nil, "a", "bc"))
	f.Fuzz(func(t *testing.T, data []byte) {
		for r := NewReader(data); r.More(); {
			before := len(r.Rest())
			if field := r.Bytes(NoLimit); len(field)+len(r.Rest()) >= before {
				t.Fatalf("%d bytes gave a field of %d and left %d", before, len(field), len(r.Rest()))
			}
		}
	})
}
