//go:build interop && !linux

package interop

import "syscall"

func endWithParent() *syscall.SysProcAttr { return nil }
