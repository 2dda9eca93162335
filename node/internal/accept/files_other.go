//go:build !unix

package accept

// MaxFiles is how many files and sockets the process may have open.
func MaxFiles() int { return manyFiles }
