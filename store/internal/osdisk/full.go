package osdisk

import (
	"errors"
	"strings"
)

// IsFull reports whether an operation failed for lack of space.
func IsFull(err error) bool {
	for _, full := range fullErrors {
		// bbolt keeps only the text of an error met while growing its file.
		if err != nil && (errors.Is(err, full) || strings.HasSuffix(err.Error(), full.Error())) {
			return true
		}
	}
	return false
}
