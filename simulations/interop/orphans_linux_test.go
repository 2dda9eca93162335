//go:build interop

package interop

import "syscall"

// endWithParent stops a server even if a timeout or a panic skips the test's clean-up.
func endWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM} }
