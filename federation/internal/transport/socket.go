package transport

import (
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/quic-go/quic-go"
	"golang.org/x/net/ipv4"
)

// sendErrors turns the system's failures to send a packet into packet loss. quic-go ends a connection at
// the first one, but a firewall's rate limit, a full interface queue and a route that is gone for a moment
// are all losses like any other. The watch ends a connection that really cannot send.
type sendErrors struct{ latest atomic.Pointer[sendError] }

type sendError struct {
	at    time.Time
	to    net.Addr
	cause syscall.Errno
}

// absorb returns nil for every error number, since each system has a long list of its own (EPERM,
// ENOBUFS, EHOSTDOWN, WSAENETUNREACH...) and none means that the socket is closed.
func (s *sendErrors) absorb(err error, to net.Addr) error {
	cause, fromSystem := errors.AsType[syscall.Errno](err)
	if !fromSystem {
		return err
	}
	s.latest.Store(&sendError{at: time.Now(), to: to, cause: cause})
	return nil
}

// annotate adds to the error of a dial that this machine has refused its packets, if it has.
func (s *sendErrors) annotate(err error, to net.Addr, began time.Time) error {
	if latest := s.latest.Load(); latest != nil && !latest.at.Before(began) && sameAddress(latest.to, to) {
		return fmt.Errorf("%w (this machine could not send: %w)", err, latest.cause)
	}
	return err
}

// wrap returns the socket for quic-go, with whatever it has that quic-go can use to go faster.
func (s *sendErrors) wrap(socket net.PacketConn, doubled *doubledPeers) net.PacketConn {
	system, ok := socket.(systemSocket)
	if !ok {
		return lossySocket{socket, s, doubled}
	}
	batches, ok := socket.(batchReader)
	if !ok {
		batches = ipv4.NewPacketConn(socket) // works for IPv6 too
	}
	return lossySystemSocket{system, batches, s, doubled}
}

type lossySocket struct {
	net.PacketConn
	errors  *sendErrors
	doubled *doubledPeers
}

func (s lossySocket) WriteTo(packet []byte, to net.Addr) (int, error) {
	n, err := s.PacketConn.WriteTo(packet, to)
	if err != nil {
		return len(packet), s.errors.absorb(err, to)
	}
	if s.doubled.count(to, n) {
		_, _ = s.PacketConn.WriteTo(packet, to) // it is only a spare
	}
	return n, nil
}

func (s lossySocket) SetReadBuffer(bytes int) error {
	if socket, ok := s.PacketConn.(interface{ SetReadBuffer(int) error }); ok {
		return socket.SetReadBuffer(bytes)
	}
	return errors.ErrUnsupported
}

func (s lossySocket) SetWriteBuffer(bytes int) error {
	if socket, ok := s.PacketConn.(interface{ SetWriteBuffer(int) error }); ok {
		return socket.SetWriteBuffer(bytes)
	}
	return errors.ErrUnsupported
}

// systemSocket is a net.UDPConn, or is made of one.
type systemSocket interface {
	quic.OOBCapablePacketConn
	net.Conn
	SetWriteBuffer(bytes int) error
}

type batchReader interface {
	ReadBatch(messages []ipv4.Message, flags int) (int, error)
}

type lossySystemSocket struct {
	systemSocket
	batchReader
	errors  *sendErrors
	doubled *doubledPeers
}

// WriteTo is how quic-go sends on Windows.
func (s lossySystemSocket) WriteTo(packet []byte, to net.Addr) (int, error) {
	return lossySocket{s.systemSocket, s.errors, s.doubled}.WriteTo(packet, to)
}

// WriteMsgUDP passes on EIO for a run of packets, from which quic-go learns to send them one by one.
func (s lossySystemSocket) WriteMsgUDP(packets, control []byte, to *net.UDPAddr) (n, controlBytes int, err error) {
	n, controlBytes, err = s.systemSocket.WriteMsgUDP(packets, control, to)
	if err == nil && s.doubled.count(to, n) {
		_, _, _ = s.systemSocket.WriteMsgUDP(packets, control, to) // they are only spares
	}
	if err == nil || errors.Is(err, syscall.EIO) && len(packets) > packetBytes {
		return n, controlBytes, err
	}
	return len(packets), len(control), s.errors.absorb(err, to)
}
