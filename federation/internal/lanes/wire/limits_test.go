package wire

import "testing"

func TestPiecesThatNoOriginCutsAreRefused(t *testing.T) {
	for name, c := range map[string]struct {
		position uint64
		bytes    int
		ok       bool
	}{
		"the largest whole message":             {Stride, 32 << 10, true},
		"one that a relay could not pass on":    {Stride, 32<<10 + 1, false},
		"the start of the largest message":      {Stride - 1<<14 + 1, 16 << 10, true},
		"the start of a larger one":             {Stride - 1<<14, 16 << 10, false},
		"a leading piece that is cut too large": {2*Stride - 1, 16<<10 + 1, false},
	} {
		span := Range{To: "d"}
		span.Add(c.position, 1)
		sent := Batch{Stream: Stream{"a", "lane", 1}, Ranges: []Range{span}, Pieces: []Piece{{Data: make([]byte, c.bytes)}}}
		if err := new(Batch).Decode(sent.Append(nil)); (err == nil) != c.ok {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
