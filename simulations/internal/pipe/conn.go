package pipe

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/ferrymq/ferry/store/wake"
)

// maxUnreadBytes is far above what confirm windows and prefetch let a peer send.
// Writes fail there instead of waiting, because AMQP clients write under a
// mutex, and a wait under a contended mutex stops virtual time.
const maxUnreadBytes = 256 << 20

var errOverrun = errors.New("the peer has 256 MiB unread")

// stream is one direction of a connection.
type stream struct {
	wake    wake.Signal
	reverse *stream

	mu        sync.Mutex
	unread    bytes.Buffer
	deadline  time.Time
	paused    bool
	ended     bool // the writer has closed
	abandoned bool // the reader has closed
}

func newStream() *stream { return &stream{wake: wake.NewSignal()} }

func (s *stream) abandon() { s.abandoned, s.unread = true, bytes.Buffer{} }

// update makes a change that the reader should see.
func (s *stream) update(change func(*stream)) {
	s.mu.Lock()
	change(s)
	s.mu.Unlock()
	s.wake.Raise()
}

type conn struct {
	in, out       *stream
	local, remote net.Addr
	onClose       func()
	timer         *time.Timer // the reader's
}

func (c *conn) Read(into []byte) (int, error) {
	for {
		size, deadline, err := c.in.take(into)
		if size > 0 || err != nil || len(into) == 0 {
			return size, err
		}
		if deadline.IsZero() {
			<-c.in.wake
			continue
		}
		if c.timer == nil {
			c.timer = time.NewTimer(0)
		}
		c.timer.Reset(time.Until(deadline))
		select {
		case <-c.in.wake:
		case <-c.timer.C:
		}
	}
}

func (s *stream) take(into []byte) (size int, deadline time.Time, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.abandoned:
		err = net.ErrClosed
	case !s.deadline.IsZero() && time.Until(s.deadline) <= 0:
		err = os.ErrDeadlineExceeded
	case s.paused:
	case s.unread.Len() > 0:
		size, err = s.unread.Read(into)
	case s.ended:
		err = io.EOF
	}
	return size, s.deadline, err
}

func (c *conn) Write(data []byte) (size int, err error) {
	c.out.update(func(s *stream) {
		switch {
		case s.ended || s.abandoned:
			err = net.ErrClosed
		case s.unread.Len() > maxUnreadBytes:
			err = errOverrun
		default:
			size, err = s.unread.Write(data)
		}
	})
	return size, err
}

func (c *conn) Close() error {
	c.in.update((*stream).abandon)
	c.out.update(func(s *stream) { s.ended, s.paused = true, false })
	c.onClose()
	return nil
}

func (c *conn) SetReadDeadline(deadline time.Time) error {
	c.in.update(func(s *stream) { s.deadline = deadline })
	return nil
}

func (c *conn) LocalAddr() net.Addr                  { return c.local }
func (c *conn) RemoteAddr() net.Addr                 { return c.remote }
func (c *conn) SetDeadline(deadline time.Time) error { return c.SetReadDeadline(deadline) }

// SetWriteDeadline has nothing to do, because writes never wait.
func (c *conn) SetWriteDeadline(time.Time) error { return nil }
