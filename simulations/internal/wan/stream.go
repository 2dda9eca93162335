package wan

import (
	"bytes"
	"errors"
	"net"
	"os"
	"sync"
	"time"
)

const (
	unsentBytes = 32 << 10 // a writer waits beyond this
	unreadBytes = 6 << 20  // the receive window
)

var errReset = errors.New("connection reset by peer")

// stream is one end of an emulated TCP connection. The network's mutex guards it.
type stream struct {
	host          *Host
	life          int // the host's, when the stream was made
	other         *stream
	local, remote net.Addr
	changed       *sync.Cond

	established bool
	err         error // set once it is closed or reset
	sender
	expected uint64
	early    map[uint64][]byte
	unread   bytes.Buffer

	deadline time.Time
	alarm    *time.Timer
}

func (h *Host) newStream(local, remote net.Addr) *stream {
	return &stream{
		host: h, life: h.life, local: local, remote: remote, changed: sync.NewCond(&h.network.mu),
		early: map[uint64][]byte{}, sender: sender{window: firstWindow, threshold: unreadBytes},
	}
}

// after runs do under the network's mutex.
func (n *Network) after(wait time.Duration, do func()) *time.Timer {
	return time.AfterFunc(wait, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		do()
	})
}

func (s *stream) expired() bool { return !s.deadline.IsZero() && time.Until(s.deadline) <= 0 }

func (s *stream) Read(into []byte) (int, error) {
	s.changed.L.Lock()
	defer s.changed.L.Unlock()
	for ; ; s.changed.Wait() {
		switch {
		case s.expired():
			return 0, os.ErrDeadlineExceeded
		case s.unread.Len() > 0:
			defer s.other.pump()
			return s.unread.Read(into)
		case s.err != nil:
			return 0, s.err
		}
	}
}

func (s *stream) Write(data []byte) (int, error) {
	s.changed.L.Lock()
	defer s.changed.L.Unlock()
	for ; ; s.changed.Wait() {
		switch {
		case s.expired():
			return 0, os.ErrDeadlineExceeded
		case s.err != nil:
			return 0, s.err
		case s.unsent.Len() < unsentBytes:
			defer s.pump()
			return s.unsent.Write(data)
		}
	}
}

// Close resets the connection, as on a socket that does not linger: nothing is sent again.
func (s *stream) Close() error {
	s.changed.L.Lock()
	defer s.changed.L.Unlock()
	s.abort()
	return nil
}

func (s *stream) abort() {
	if s.err == nil && s.established {
		s.send(0, (*stream).reset)
	}
	s.fail(net.ErrClosed)
	s.unread = bytes.Buffer{}
	stop(s.alarm)
}

func (s *stream) reset() {
	if s.err == nil {
		s.fail(errReset)
	}
}

func (s *stream) fail(err error) {
	s.err, s.flight, s.early = err, nil, nil
	stop(s.timeout)
	s.changed.Broadcast()
}

func stop(timer *time.Timer) {
	if timer != nil {
		timer.Stop()
	}
}

func (s *stream) SetDeadline(deadline time.Time) error {
	s.changed.L.Lock()
	defer s.changed.L.Unlock()
	stop(s.alarm)
	if s.deadline = deadline; !deadline.IsZero() {
		s.alarm = s.host.network.after(time.Until(deadline), s.changed.Broadcast)
	}
	return nil
}

func (s *stream) LocalAddr() net.Addr  { return s.local }
func (s *stream) RemoteAddr() net.Addr { return s.remote }

// SetReadDeadline and SetWriteDeadline are refused, because links set only both at once.
func (s *stream) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (s *stream) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }
