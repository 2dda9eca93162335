// Package pipe connects clients to a node in memory, as loopback TCP would.
package pipe

import (
	"net"
	"sync"
)

const acceptBacklog = 1024

// Listener is a net.Listener whose connections come from Dial.
type Listener struct {
	incoming chan net.Conn
	closed   chan struct{}

	mu       sync.Mutex
	streams  map[*stream]bool // from clients to the server
	paused   bool
	isClosed bool
	dialled  int
}

// Listen returns a new listener.
func Listen() *Listener {
	return &Listener{incoming: make(chan net.Conn, acceptBacklog), closed: make(chan struct{}), streams: map[*stream]bool{}}
}

func loopback(port int) net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port} }

// Addr implements net.Listener.
func (l *Listener) Addr() net.Addr { return loopback(5672) }

// Accept implements net.Listener.
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case accepted := <-l.incoming:
		return accepted, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Dial returns the client's end of a new connection.
func (l *Listener) Dial() (net.Conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isClosed || len(l.incoming) == acceptBacklog {
		return nil, net.ErrClosed
	}
	l.dialled++
	up, down := newStream(), newStream()
	up.reverse, up.paused, down.paused = down, l.paused, l.paused
	l.streams[up] = true
	forget := func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.streams, up)
	}
	client := loopback(10000 + l.dialled%50000)
	l.incoming <- &conn{in: up, out: down, local: l.Addr(), remote: client, onClose: forget}
	return &conn{in: down, out: up, local: client, remote: l.Addr(), onClose: func() {}}, nil
}

// Close stops accepting. Open connections stay open.
func (l *Listener) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.isClosed {
		l.isClosed = true
		close(l.closed)
	}
	return nil
}

// Sever breaks every connection, discarding what has not been read, and stops accepting.
func (l *Listener) Sever() {
	_ = l.Close() // cannot fail
	l.each(func(s *stream) { s.abandon() })
}

// Pause holds back the bytes of every connection, in both directions.
func (l *Listener) Pause(paused bool) {
	l.mu.Lock()
	l.paused = paused
	l.mu.Unlock()
	l.each(func(s *stream) { s.paused = paused })
}

func (l *Listener) each(change func(*stream)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for up := range l.streams {
		up.update(change)
		up.reverse.update(change)
	}
}
