package footprint

import "testing"

func TestMemoryIsReleasedOnceAfterEachBurstOfWork(t *testing.T) {
	var s burst
	var total uint64
	for i, sample := range []struct {
		kib   uint64
		ended bool
	}{{100, false}, {90_000, false}, {600, false}, {10, true}, {10, false}, {3000, false}, {0, true}} {
		if total += sample.kib << 10; s.hasEnded(total) != sample.ended {
			t.Errorf("sample %d: want %v", i, sample.ended)
		}
	}
}
