package footprint

import "testing"

func TestMemoryIsReleasedOnceAfterEachSpellOfWork(t *testing.T) {
	var s spell
	var total uint64
	for i, look := range []struct {
		kib   uint64
		ended bool
	}{{100, false}, {90_000, false}, {600, false}, {10, true}, {10, false}, {3000, false}, {0, true}} {
		if total += look.kib << 10; s.hasEnded(total) != look.ended {
			t.Errorf("look %d: want %v", i, look.ended)
		}
	}
}
