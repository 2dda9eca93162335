// Package footprint gives memory back to the system when the process falls quiet. Only
// "ferry run" uses it, because it changes settings of the Go runtime that a library must leave alone.
package footprint

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// sampleInterval is longer than the time for which the store and the front ends keep a burst's buffers.
	sampleInterval = 5 * time.Second
	// A process that allocates less than quietBytes between two samples is quiet.
	quietBytes = 512 << 10
	// minReleaseBytes is how much must have been allocated since the last release.
	minReleaseBytes = 2 << 20
)

// Keep frees unused memory after start-up and after each burst of work, until ctx ends.
// Left alone, Go's runtime would hold a burst's memory for minutes.
func Keep(ctx context.Context) {
	limitHeadroom(ctx)
	samples := time.NewTicker(sampleInterval)
	defer samples.Stop()
	var burst burst
	allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	for {
		select {
		case <-samples.C:
		case <-ctx.Done():
			return
		}
		if metrics.Read(allocated); burst.hasEnded(allocated[0].Value.Uint64()) {
			runtime.GC() // pooled buffers outlive one collection
			debug.FreeOSMemory()
		}
	}
}

// burst detects the end of a burst of work from the total of bytes that the process has allocated.
type burst struct{ atLastSample, atLastEnd uint64 }

func (b *burst) hasEnded(allocatedBytes uint64) bool {
	ended := allocatedBytes-b.atLastSample < quietBytes && allocatedBytes-b.atLastEnd >= minReleaseBytes
	if b.atLastSample = allocatedBytes; ended {
		b.atLastEnd = allocatedBytes
	}
	return ended
}
