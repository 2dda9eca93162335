//go:build linux || darwin

package transport

import (
	"net"

	"golang.org/x/sys/unix"
)

// unsentBytes is about how much a receipt may find ahead of it in the system's buffer, besides what is in flight.
const unsentBytes = 32 << 10

func limitUnsent(socket *net.TCPConn) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, unsentBytes) // without it, receipts are only slower
		})
	}
}
