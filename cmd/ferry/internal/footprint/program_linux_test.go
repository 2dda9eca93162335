package footprint

import (
	"fmt"
	"slices"
	"testing"
)

func TestOnlyWhatTheFileCanRestoreIsReleased(t *testing.T) {
	mapping := func(addresses, access, path string, anonymous, swap int) string {
		return fmt.Sprintf("%s %s 00000000 fe:00 77     %s\nRss: 64 kB\nAnonymous: %d kB\nSwap: %d kB\nSwapPss: 0 kB\n", addresses, access, path, anonymous, swap)
	}
	const program = "/opt/my tools/ferry"
	smaps := mapping("1000-2000", "r-xp", program, 0, 0) + mapping("2000-3000", "r--p", program, 4, 0) +
		mapping("3000-4000", "r--p", program, 0, 4) + mapping("4000-5000", "rw-p", program, 0, 0) +
		mapping("5000-6000", "r--p", "/lib/other", 0, 0) + mapping("6000-7000", "r--p", program, 0, 0)
	if got, want := unchangedRanges(smaps, program), []addressRange{{0x1000, 0x2000}, {0x6000, 0x7000}}; !slices.Equal(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
}
