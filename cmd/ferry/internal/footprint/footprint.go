// Package footprint gives memory back to the system when the process falls quiet.
package footprint

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// lookInterval outlasts the time for which the store and the front ends keep a burst's buffers.
	lookInterval = 5 * time.Second
	// A process that allocates less than quietBytes between two looks is quiet.
	quietBytes = 512 << 10
	// worthBytes is how much must have been allocated since the last release.
	worthBytes = 2 << 20
)

// Keep releases what starting needed, and then what each spell of work needed, until ctx ends.
// Left alone, Go's runtime would hold a burst's memory for minutes.
func Keep(ctx context.Context) {
	releaseProgram()
	limitHeadroom(ctx)
	looks := time.NewTicker(lookInterval)
	defer looks.Stop()
	var spell spell
	allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	for {
		select {
		case <-looks.C:
		case <-ctx.Done():
			return
		}
		if metrics.Read(allocated); spell.hasEnded(allocated[0].Value.Uint64()) {
			runtime.GC() // pooled buffers outlive one collection
			debug.FreeOSMemory()
			releaseProgram()
		}
	}
}

// spell holds the process's total of allocated bytes at two moments.
type spell struct{ atLastLook, atLastEnd uint64 }

func (s *spell) hasEnded(allocatedBytes uint64) bool {
	ended := allocatedBytes-s.atLastLook < quietBytes && allocatedBytes-s.atLastEnd >= worthBytes
	if s.atLastLook = allocatedBytes; ended {
		s.atLastEnd = allocatedBytes
	}
	return ended
}
