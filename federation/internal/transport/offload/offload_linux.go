package offload

import (
	"encoding/binary"
	"net"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"
)

const (
	runsPerCall  = 4
	maxRunBytes  = 64 << 10
	controlBytes = 128
)

// conn cuts runs back into packets. quic-go reads through ReadBatch, from one goroutine.
type conn struct {
	*net.UDPConn
	batches *ipv4.PacketConn // works for IPv6 too
	runs    [runsPerCall]ipv4.Message

	unread      []ipv4.Message // the part of runs that is not used up
	offset      int            // into the first of them
	packetBytes int            // of each of its packets but the last
}

func coalesce(socket *net.UDPConn) net.PacketConn {
	raw, err := socket.SyscallConn()
	if err != nil {
		return socket
	}
	if raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.IPPROTO_UDP, unix.UDP_GRO, 1) }) != nil || err != nil {
		return socket // Linux before 5.0
	}
	c := &conn{UDPConn: socket, batches: ipv4.NewPacketConn(socket)}
	for i := range c.runs {
		c.runs[i] = ipv4.Message{Buffers: [][]byte{make([]byte, maxRunBytes)}, OOB: make([]byte, controlBytes)}
	}
	return c
}

// ReadBatch fills messages with one packet each. It waits only if it has none.
func (c *conn) ReadBatch(messages []ipv4.Message, flags int) (filled int, err error) {
	if len(c.unread) == 0 {
		received, err := c.batches.ReadBatch(c.runs[:], flags)
		if err != nil {
			return 0, err
		}
		c.unread = c.runs[:received]
	}
	for ; filled < len(messages) && len(c.unread) > 0; filled++ {
		run, message := &c.unread[0], &messages[filled]
		if c.offset == 0 {
			c.packetBytes = packetBytes(run)
		}
		end := min(c.offset+c.packetBytes, run.N)
		message.N = copy(message.Buffers[0], run.Buffers[0][c.offset:end])
		message.NN = copy(message.OOB, run.OOB[:run.NN])
		message.Addr = run.Addr
		if c.offset = end; end == run.N {
			c.unread, c.offset = c.unread[1:], 0
		}
	}
	return filled, nil
}

func packetBytes(run *ipv4.Message) int {
	for control := run.OOB[:run.NN]; len(control) >= unix.SizeofCmsghdr; {
		header, data, rest, err := unix.ParseOneSocketControlMessage(control)
		if err != nil {
			break
		}
		if header.Level == unix.IPPROTO_UDP && header.Type == unix.UDP_GRO && len(data) >= 4 {
			return int(binary.NativeEndian.Uint32(data))
		}
		control = rest
	}
	return run.N
}
