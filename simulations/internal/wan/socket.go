package wan

import (
	"fmt"
	"net"
	"os"
	"time"
)

const (
	inboxPackets  = 1 << 16 // on their way to one socket
	pausedPackets = 256     // what the buffer of a socket that nobody reads can hold
	sparePackets  = 1 << 12
	bufferBytes   = 1500
)

// socket is a net.PacketConn for one reader at a time. Whoever changes what the
// reader waits for resets its timer, so a packet wakes it just once.
type socket struct {
	host   *Host
	timer  *time.Timer
	closed chan struct{}

	inbox    inbox
	deadline time.Time
	isClosed bool
}

func (s *socket) file(payload []byte, source *net.UDPAddr, arrival, now time.Duration) {
	if len(s.inbox) >= inboxPackets || s.host.paused && len(s.inbox) >= pausedPackets {
		return
	}
	n := s.host.network
	var buffer []byte
	if last := len(n.spare) - 1; last >= 0 {
		buffer, n.spare = n.spare[last], n.spare[:last]
	} else {
		buffer = make([]byte, 0, bufferBytes)
	}
	n.serial++
	if s.inbox.push(packet{arrival, n.serial, source, append(buffer, payload...)}) {
		s.arm(now)
	}
}

// arm sets the timer for the next arrival or the deadline, whichever is first.
func (s *socket) arm(now time.Duration) {
	wait, waiting := time.Duration(0), false
	if len(s.inbox) > 0 && !s.host.paused {
		wait, waiting = s.inbox[0].arrival-now, true
	}
	if !s.deadline.IsZero() {
		if left := time.Until(s.deadline); !waiting || left < wait {
			wait, waiting = left, true
		}
	}
	if waiting {
		s.timer.Reset(wait)
	}
}

func (s *socket) ReadFrom(into []byte) (int, net.Addr, error) {
	n := s.host.network
	for {
		n.mu.Lock()
		now := time.Since(n.start)
		switch {
		case s.isClosed:
			n.mu.Unlock()
			return 0, nil, net.ErrClosed
		case !s.deadline.IsZero() && time.Until(s.deadline) <= 0:
			n.mu.Unlock()
			return 0, nil, os.ErrDeadlineExceeded
		case len(s.inbox) > 0 && s.inbox[0].arrival <= now && !s.host.paused:
			p := s.inbox.pop()
			size := copy(into, p.payload)
			if len(n.spare) < sparePackets {
				n.spare = append(n.spare, p.payload[:0])
			}
			n.mu.Unlock()
			return size, p.source, nil
		}
		s.arm(now)
		n.mu.Unlock()
		select {
		case <-s.timer.C:
		case <-s.closed:
		}
	}
}

func (s *socket) WriteTo(payload []byte, to net.Addr) (int, error) {
	address, ok := to.(*net.UDPAddr)
	if !ok {
		return 0, fmt.Errorf("%v is not a UDP address", to)
	}
	n := s.host.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if s.isClosed {
		return 0, net.ErrClosed
	}
	if s.host.socket == s && !s.host.paused {
		if err := n.send(s.host, payload, address); err != nil {
			return 0, &net.OpError{Op: "write", Net: "udp", Addr: to, Err: os.NewSyscallError("sendto", err)}
		}
	}
	return len(payload), nil
}

func (s *socket) Close() error {
	s.host.network.mu.Lock()
	defer s.host.network.mu.Unlock()
	if s.isClosed {
		return net.ErrClosed
	}
	s.isClosed, s.inbox = true, nil
	close(s.closed)
	if s.host.socket == s {
		s.host.socket = nil
	}
	return nil
}

func (s *socket) SetReadDeadline(deadline time.Time) error {
	s.host.network.mu.Lock()
	defer s.host.network.mu.Unlock()
	s.deadline = deadline
	s.timer.Reset(0)
	return nil
}

func (s *socket) LocalAddr() net.Addr                  { return s.host.address }
func (s *socket) SetDeadline(deadline time.Time) error { return s.SetReadDeadline(deadline) }

// SetWriteDeadline has nothing to do, because writes never wait.
func (s *socket) SetWriteDeadline(time.Time) error { return nil }

// SetReadBuffer and SetWriteBuffer spare the user quic-go's warning about sockets that lack them.
func (s *socket) SetReadBuffer(int) error  { return nil }
func (s *socket) SetWriteBuffer(int) error { return nil }
