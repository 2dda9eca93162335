package footprint

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// largeHeapBytes takes thousands of open connections to reach. Traffic alone stays below it.
const largeHeapBytes = 64 << 20

// limitHeadroom lets a large heap grow by two fifths between collections, and not double. GOGC overrides it.
func limitHeadroom(ctx context.Context) {
	if ctx.Err() != nil || os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	if metrics.Read(live); live[0].Value.Uint64() > largeHeapBytes {
		debug.SetGCPercent(40)
	} else {
		debug.SetGCPercent(100)
	}
	runtime.AddCleanup(new([32]byte), limitHeadroom, ctx) // so it runs again after the next collection
}
