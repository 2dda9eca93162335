package mux

import (
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

const (
	// firstCreditBytes is what a stream may send before it is given any credit.
	firstCreditBytes = 256 << 10
	// keptBufferBytes is the most memory that an empty stream holds on to.
	keptBufferBytes = 1 << 20
	defaultUrgency  = 3
)

// Stream is one ordered flow of bytes in each direction, for one reader and one writer at a time.
type Stream struct {
	session *Session
	id      uint64
	changed *sync.Cond

	urgency     int
	served      uint64 // the session's turn when it last sent
	unannounced bool
	closed      bool // by this end
	ended       bool // by the peer

	unsent []byte // the rest of the write under way
	credit uint64

	unread bytes.Buffer
	window int // bounds unread
	room   int // what the peer may still send
	owed   int // credit earned and not yet sent

	readBy, writeBy deadline
}

func (s *Session) newStream(id uint64) *Stream {
	stream := &Stream{
		session: s, id: id, changed: sync.NewCond(&s.mu), urgency: defaultUrgency,
		credit: firstCreditBytes, window: firstCreditBytes, room: firstCreditBytes,
	}
	s.streams[id] = stream
	return stream
}

func (s *Stream) isOwn() bool { return (s.id%2 == 1) == s.session.dialled }

// Tune sets how the stream ranks, the lowest first and 3 by default, and raises how much it may hold unread.
func (s *Stream) Tune(urgency, windowBytes int) {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	more := max(0, windowBytes-s.window)
	s.urgency, s.window, s.owed = urgency, s.window+more, s.owed+more
	s.session.wake.Raise()
}

// creditDue leaves the peer most of its window at all times, for few frames.
func (s *Stream) creditDue() bool { return s.owed >= s.window/8 }

// failure says why a wait must end, or is nil.
func (s *Stream) failure(by *deadline) error {
	switch {
	case s.closed:
		return net.ErrClosed
	case by.passed():
		return os.ErrDeadlineExceeded
	}
	return context.Cause(s.session.ctx)
}

func (s *Stream) Read(into []byte) (int, error) {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	for {
		if err := s.failure(&s.readBy); err != nil {
			return 0, err
		}
		if s.unread.Len() > 0 {
			break
		}
		if s.ended {
			return 0, io.EOF
		}
		s.changed.Wait()
	}
	n, _ := s.unread.Read(into) // it is not empty
	if s.unread.Len() == 0 && s.unread.Cap() > keptBufferBytes {
		s.unread = bytes.Buffer{}
	}
	if s.owed += n; s.creditDue() {
		s.session.wake.Raise()
	}
	return n, nil
}

func (s *Stream) Write(data []byte) (n int, err error) {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	s.unsent = data
	s.session.wake.Raise()
	for len(s.unsent) > 0 {
		if err = s.failure(&s.writeBy); err == nil && s.ended {
			err = io.ErrClosedPipe
		}
		if err != nil {
			break
		}
		s.changed.Wait()
	}
	n, s.unsent = len(data)-len(s.unsent), nil
	return n, err
}

// Close ends both directions; what was written is still delivered.
func (s *Stream) Close() error {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	if !s.closed && !s.isOwn() {
		s.session.taken--
	}
	s.closed, s.unread = true, bytes.Buffer{}
	s.readBy.set(time.Time{}, s)
	s.writeBy.set(time.Time{}, s)
	s.session.wake.Raise()
	return nil
}

// LocalAddr implements net.Conn.
func (s *Stream) LocalAddr() net.Addr { return s.session.conn.LocalAddr() }

// RemoteAddr implements net.Conn.
func (s *Stream) RemoteAddr() net.Addr { return s.session.conn.RemoteAddr() }

// SetDeadline implements net.Conn.
func (s *Stream) SetDeadline(at time.Time) error { return s.limit(at, &s.readBy, &s.writeBy) }

// SetReadDeadline implements net.Conn.
func (s *Stream) SetReadDeadline(at time.Time) error { return s.limit(at, &s.readBy) }

// SetWriteDeadline implements net.Conn.
func (s *Stream) SetWriteDeadline(at time.Time) error { return s.limit(at, &s.writeBy) }

func (s *Stream) limit(at time.Time, deadlines ...*deadline) error {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	for _, d := range deadlines {
		d.set(at, s)
	}
	return nil
}

type deadline struct {
	at    time.Time
	timer *time.Timer
}

func (d *deadline) passed() bool { return !d.at.IsZero() && time.Until(d.at) <= 0 }

func (d *deadline) set(at time.Time, s *Stream) {
	if d.timer != nil {
		d.timer.Stop()
	}
	d.at, d.timer = at, nil
	if time.Until(at) > 0 {
		d.timer = time.AfterFunc(time.Until(at), func() {
			s.session.mu.Lock()
			defer s.session.mu.Unlock()
			s.changed.Broadcast()
		})
	}
	s.changed.Broadcast()
}
