package store

import (
	"bytes"
	"fmt"

	"github.com/ferrymq/ferry/store/internal/osdisk"
)

// Peek returns the values of some keys in a store that is not open, nil for those that it lacks.
// It changes nothing, and fails as Verify does.
func Peek(dir string, keys ...string) (values [][]byte, err error) {
	err = inspect(dir, func(r *replay, _ error) error {
		for _, key := range keys {
			value, _ := r.catalog.Get(key)
			values = append(values, bytes.Clone(value))
		}
		r.recovery.Log().Close()
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("read store %s: %w", dir, err)
	}
	return values, nil
}

// Room gives the free and total bytes of a folder's file system, and how many of the
// free ones a store there would keep in reserve by default.
func Room(dir string) (freeBytes, totalBytes, reserveBytes int64, err error) {
	freeBytes, totalBytes, err = osdisk.Space(dir)
	return freeBytes, totalBytes, newLimits(0, totalBytes).reserveBytes, err
}
