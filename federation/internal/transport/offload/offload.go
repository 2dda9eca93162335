// Package offload lets the kernel hand over a run of one sender's UDP packets in
// one piece. quic-go sends that way by itself, but receives packet by packet.
package offload

import "net"

// Wrap returns a socket that receives runs of packets where the system can, and
// otherwise the socket itself. Only quic-go may read the result.
func Wrap(socket net.PacketConn) net.PacketConn {
	if udp, ok := socket.(*net.UDPConn); ok {
		return coalesce(udp)
	}
	return socket
}
