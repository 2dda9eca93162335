package connector

import (
	"net"
	"sync"
	"time"
)

// socket stops reading while windowBytes of deliveries wait in memory. Prefetch limits only their
// number, and the client library buffers whatever arrives.
type socket struct {
	net.Conn          // raw, or TLS over it
	raw      net.Conn // closed directly, since a TLS goodbye can wait for a dead peer

	gone chan struct{} // closed by Close

	mu              sync.Mutex
	changed         *sync.Cond
	aheadBytes      int
	awaitingMessage bool // the pump waits for a message, which may be larger than the window
	closed          bool
	watched         bool // silence ends the connection
}

func newSocket(raw net.Conn) *socket {
	s := &socket{Conn: raw, raw: raw, gone: make(chan struct{}), awaitingMessage: true}
	s.changed = sync.NewCond(&s.mu)
	return s
}

func (s *socket) Read(into []byte) (int, error) {
	s.mu.Lock()
	for s.aheadBytes > windowBytes && !s.awaitingMessage && !s.closed {
		s.changed.Wait()
	}
	watched := s.watched
	s.mu.Unlock()
	if watched {
		s.expectBytes()
	}
	n, err := s.Conn.Read(into)
	s.change(func() { s.aheadBytes = min(s.aheadBytes+n, maxAheadBytes) })
	return n, err
}

// watchSilence makes a read fail after readTimeout without a byte. The client library would wait
// that long for a whole frame, which on a slow connection a large message never manages.
func (s *socket) watchSilence() {
	s.change(func() { s.watched = true })
	s.expectBytes()
}

func (s *socket) expectBytes() {
	_ = s.SetReadDeadline(time.Now().Add(readTimeout)) // if this fails, so does the read
}

// maxAheadBytes keeps the count from overflowing on a connection that never takes a delivery.
const maxAheadBytes = 1 << 30

func (s *socket) Close() error {
	s.change(func() {
		if !s.closed {
			s.closed = true
			close(s.gone)
		}
	})
	return s.raw.Close()
}

func (s *socket) setAwaitingMessage(awaitingMessage bool) {
	s.change(func() { s.awaitingMessage = awaitingMessage })
}

// took notes that a message has left the library's buffer. It allows generously for framing, so the count cannot creep up.
func (s *socket) took(bytes int) {
	s.change(func() { s.aheadBytes = max(s.aheadBytes-bytes-bytes/256-1024, 0) })
}

func (s *socket) change(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.Broadcast()
}
