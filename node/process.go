package node

import (
	"fmt"
	"os"
	"runtime"
	"runtime/metrics"
)

// ProcessStatus is what the process uses, with every node that it runs. Only Linux gives ResidentBytes and OpenFiles.
type ProcessStatus struct {
	ResidentBytes int64 `json:"resident_bytes"`
	HeapBytes     int64 `json:"heap_bytes"` // alive at the last garbage collection
	Goroutines    int   `json:"goroutines"`
	OpenFiles     int   `json:"open_files"` // sockets included
}

func processStatus() ProcessStatus {
	status := ProcessStatus{HeapBytes: liveHeapBytes(), Goroutines: runtime.NumGoroutine()}
	if runtime.GOOS != "linux" {
		return status
	}
	var mappedPages, residentPages int64
	if text, err := os.ReadFile("/proc/self/statm"); err == nil {
		if _, err := fmt.Sscan(string(text), &mappedPages, &residentPages); err == nil {
			status.ResidentBytes = residentPages * int64(os.Getpagesize())
		}
	}
	// Since Linux 6.2 the folder's size is the count, which saves listing it.
	if folder, err := os.Stat("/proc/self/fd"); err == nil && folder.Size() > 0 {
		status.OpenFiles = int(folder.Size())
	} else if files, err := os.ReadDir("/proc/self/fd"); err == nil {
		status.OpenFiles = len(files)
	}
	return status
}

func liveHeapBytes() int64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}
