package footprint

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// releaseProgram unmaps the pages of the executable, most of which served only the start or lie
// near one that did. They stay in the page cache, and those that are still in use come back.
func releaseProgram() {
	program, err := os.Readlink("/proc/self/exe")
	if err != nil {
		return
	}
	maps, _ := os.ReadFile("/proc/self/smaps")
	for _, each := range unchangedRanges(string(maps), program) {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, each.start, each.end-each.start, unix.MADV_DONTNEED) // at worst they stay
	}
}

type addressRange struct{ start, end uintptr }

// unchangedRanges finds the read-only mappings of a file that the file alone can restore.
// One that a loader or a debugger has written to has anonymous pages, in memory or in swap.
func unchangedRanges(smaps, path string) (found []addressRange) {
	var current addressRange
	zeros := 0
	for line := range strings.Lines(smaps) {
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		switch start, end, isMapping := strings.Cut(fields[0], "-"); {
		case isMapping:
			current, zeros = addressRange{}, 0
			from, fromErr := strconv.ParseUint(start, 16, strconv.IntSize)
			to, toErr := strconv.ParseUint(end, 16, strconv.IntSize)
			if fromErr == nil && toErr == nil && strings.HasPrefix(fields[1], "r-") && strings.HasSuffix(line, " "+path+"\n") {
				current = addressRange{uintptr(from), uintptr(to)}
			}
		case (fields[0] == "Anonymous:" || fields[0] == "Swap:") && fields[1] == "0":
			if zeros++; zeros == 2 && current.end != 0 {
				found = append(found, current)
			}
		}
	}
	return found
}
