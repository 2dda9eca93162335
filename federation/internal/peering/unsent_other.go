//go:build !linux && !darwin

package peering

import "net"

func limitUnsent(*net.TCPConn) {}
