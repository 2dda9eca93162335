package drawing

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestBoxesNeverOverlapAndEdgesAreFinite(t *testing.T) {
	for seed := range uint64(1000) {
		random := rand.New(rand.NewPCG(seed, 0))
		panel := Panel{Directed: seed%2 == 0, Legend: []string{"only"}}
		boxes := 1 + random.IntN(25)
		for range boxes {
			panel.Boxes = append(panel.Boxes, Box{Sites: []string{strings.Repeat("x", 1+random.IntN(50))}, Notes: make([]string, random.IntN(7))})
		}
		for range random.IntN(2 * boxes) {
			panel.Edges = append(panel.Edges, Edge{From: random.IntN(boxes), To: random.IntN(boxes)})
		}
		s := measure(panel)
		for i, a := range s.frames {
			for _, b := range s.frames[:i] {
				if apart := a.centre.minus(b.centre); math.Abs(apart.x) < a.half.x+b.half.x && math.Abs(apart.y) < a.half.y+b.half.y {
					t.Fatalf("seed %d: %v overlaps %v", seed, a, b)
				}
			}
		}
		if size := s.width() + s.height(); math.IsNaN(size) || math.IsInf(size, 0) {
			t.Fatalf("seed %d: the panel's size is %v", seed, size)
		}
	}
}
