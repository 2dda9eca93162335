package digits

import (
	"bytes"
	"strings"
	"testing"
)

// The parts are a link's format.
func TestNumbersAreTakenOut(t *testing.T) {
	var parts Parts
	parts.Split([]byte(`{"id":"00ff10ab7","faced":-12.345,"at":1700123456789}` + "\xf5"))
	want := Parts{
		[]byte("{\"id\":\"\xfe\x04\xf5\",\"faced\":-\xf6.\xf7,\"at\":1700\xfd}\xff\xf5"),
		{107, 12, 34, 105, 12, 34, 56, 78, 109},
		{0x00, 0xff, 0x10, 0xab},
	}
	for i := range parts {
		if !bytes.Equal(parts[i], want[i]) {
			t.Errorf("part %d is %q", i, parts[i])
		}
	}
}

func TestOnlyTextIsWorthSplitting(t *testing.T) {
	binary := make([]byte, 4096)
	for i := range binary {
		binary[i] = byte(i * 7)
	}
	if text := bytes.Repeat([]byte("\x01\x00{\"température\":21.5,\"unit\":\"celsius\"}\n"), 100); !IsText(text) || IsText(binary) {
		t.Errorf("text: %v, binary: %v", IsText(text), IsText(binary))
	}
}

func FuzzSplitAndJoin(f *testing.F) {
	for _, seed := range []string{"", "7", "a1b2c3d", "\xff\xff\xfe1\xf5", strings.Repeat("9", 1100), strings.Repeat("f0", 600) + "1"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var parts Parts
		parts.Split(data)
		if joined, err := parts.Join(nil, len(data)); err != nil || !bytes.Equal(joined, data) {
			t.Fatalf("got %q, %v", joined, err)
		}
		if _, err := parts.Join(nil, len(data)-1); err == nil {
			t.Error("the limit was passed")
		}
	})
}

func FuzzJoin(f *testing.F) {
	f.Add([]byte("\xf7"), []byte{1}, []byte{})
	f.Add([]byte("a\xfe\x02"), []byte{}, []byte{1})
	f.Add([]byte("\xf5\xff"), []byte{255}, []byte{})
	f.Fuzz(func(t *testing.T, text, decimals, hexes []byte) {
		const limit = 100
		if joined, _ := (&Parts{text, decimals, hexes}).Join(nil, limit); len(joined) > limit {
			t.Errorf("got %d bytes", len(joined))
		}
	})
}
