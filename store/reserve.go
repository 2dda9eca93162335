package store

// ReserveBytes returns the free space that a store keeps by default on a file system of this size.
func ReserveBytes(totalBytes int64) int64 { return newLimits(0, totalBytes).reserveBytes }
