package status

import (
	"fmt"
	"os"
	"runtime"
	"runtime/metrics"
)

// Process is what the process uses, with every node that it runs. Only Linux gives ResidentBytes and OpenFiles.
type Process struct {
	ResidentBytes int64 `json:"resident_bytes"`
	HeapBytes     int64 `json:"heap_bytes"` // alive at the last garbage collection
	Goroutines    int   `json:"goroutines"`
	OpenFiles     int   `json:"open_files"` // sockets included
}

// ReadProcess measures the running process.
func ReadProcess() Process {
	p := Process{HeapBytes: liveHeapBytes(), Goroutines: runtime.NumGoroutine()}
	if runtime.GOOS != "linux" {
		return p
	}
	var mappedPages, residentPages int64
	if text, err := os.ReadFile("/proc/self/statm"); err == nil {
		if _, err := fmt.Sscan(string(text), &mappedPages, &residentPages); err == nil {
			p.ResidentBytes = residentPages * int64(os.Getpagesize())
		}
	}
	// Since Linux 6.2 the folder's size is the count, which saves listing it.
	if folder, err := os.Stat("/proc/self/fd"); err == nil && folder.Size() > 0 {
		p.OpenFiles = int(folder.Size())
	} else if files, err := os.ReadDir("/proc/self/fd"); err == nil {
		p.OpenFiles = len(files)
	}
	return p
}

func liveHeapBytes() int64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}
