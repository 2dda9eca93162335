package osdisk

import (
	"errors"
	"slices"
	"syscall"
)

// IsUnreadable reports whether an error may mean damage to a file or a sector. Lack of rights, memory or descriptors never does.
func IsUnreadable(err error) bool { return errors.Is(err, syscall.EIO) || IsCorrupt(err) }

// IsCorrupt reports whether the file system itself has found damage. Unlike EIO, that does not come from a disk which is only unavailable.
func IsCorrupt(err error) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	return ok && (errno == syscall.EBADMSG || errno == syscall.EISDIR || slices.Contains(corruptErrors, errno))
}
