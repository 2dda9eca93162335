//go:build !linux

package offload

import "net"

func coalesce(socket *net.UDPConn) net.PacketConn { return socket }
