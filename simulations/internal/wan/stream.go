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
	lingerTime  = 10 * time.Second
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

	reading, writing deadline
	abrupt           bool
	lingering        *time.Timer // set once it is closed with bytes still to send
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

type deadline struct {
	at    time.Time
	alarm *time.Timer
}

func (d *deadline) expired() bool { return !d.at.IsZero() && time.Until(d.at) <= 0 }

func (s *stream) Read(into []byte) (int, error) {
	s.changed.L.Lock()
	defer s.changed.L.Unlock()
	for ; ; s.changed.Wait() {
		switch {
		case s.lingering != nil:
			return 0, net.ErrClosed
		case s.reading.expired():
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
		case s.lingering != nil:
			return 0, net.ErrClosed
		case s.writing.expired():
			return 0, os.ErrDeadlineExceeded
		case s.err != nil:
			return 0, s.err
		case s.unsent.Len() < unsentBytes:
			defer s.pump()
			return s.unsent.Write(data)
		}
	}
}

// Close resets the connection, once what was written has arrived or lingerTime has passed.
func (s *stream) Close() error {
	s.changed.L.Lock()
	defer s.changed.L.Unlock()
	if s.abrupt || !s.alive() || s.flushed() {
		s.abort()
	} else if s.lingering == nil {
		s.lingering = s.host.network.after(lingerTime, s.abort)
		s.changed.Broadcast()
	}
	return nil
}

// SetLinger with 0 makes Close send nothing more.
func (s *stream) SetLinger(seconds int) error {
	s.changed.L.Lock()
	defer s.changed.L.Unlock()
	s.abrupt = seconds == 0
	return nil
}

func (s *stream) flushed() bool { return len(s.flight) == 0 && s.unsent.Len() == 0 }

func (s *stream) abort() {
	if s.err == nil && s.established {
		s.send(0, (*stream).reset)
	}
	s.fail(net.ErrClosed)
	s.unread = bytes.Buffer{}
	stop(s.reading.alarm)
	stop(s.writing.alarm)
}

func (s *stream) reset() {
	if s.err == nil {
		s.fail(errReset)
	}
}

func (s *stream) fail(err error) {
	s.err, s.flight, s.early = err, nil, nil
	stop(s.timeout)
	stop(s.lingering)
	s.changed.Broadcast()
}

func stop(timer *time.Timer) {
	if timer != nil {
		timer.Stop()
	}
}

func (s *stream) setDeadlines(at time.Time, which ...*deadline) error {
	s.changed.L.Lock()
	defer s.changed.L.Unlock()
	for _, d := range which {
		stop(d.alarm)
		if d.at = at; !at.IsZero() && s.err == nil {
			d.alarm = s.host.network.after(time.Until(at), s.changed.Broadcast)
		}
	}
	return nil
}

func (s *stream) SetDeadline(at time.Time) error      { return s.setDeadlines(at, &s.reading, &s.writing) }
func (s *stream) SetReadDeadline(at time.Time) error  { return s.setDeadlines(at, &s.reading) }
func (s *stream) SetWriteDeadline(at time.Time) error { return s.setDeadlines(at, &s.writing) }

func (s *stream) LocalAddr() net.Addr  { return s.local }
func (s *stream) RemoteAddr() net.Addr { return s.remote }
