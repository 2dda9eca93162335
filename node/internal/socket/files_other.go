//go:build !unix

package socket

// MaxFiles is how many files and sockets the process may have open.
func MaxFiles() int { return manyFiles }
