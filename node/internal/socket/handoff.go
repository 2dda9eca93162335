package socket

import (
	"net"
	"sync"
)

// Handoff is a listener for connections that were accepted elsewhere.
type Handoff struct {
	address net.Addr
	conns   chan net.Conn
	closed  chan struct{}
	closing sync.Once
}

// NewHandoff returns a listener that claims an address, which may be nil.
func NewHandoff(address net.Addr) *Handoff {
	return &Handoff{address: address, conns: make(chan net.Conn), closed: make(chan struct{})}
}

// Give waits until a connection is accepted, and closes it if the listener closes first.
func (h *Handoff) Give(conn net.Conn) {
	select {
	case h.conns <- conn:
	case <-h.closed:
		_ = conn.Close()
	}
}

// Accept returns the next connection that is given.
func (h *Handoff) Accept() (net.Conn, error) {
	select {
	case conn := <-h.conns:
		return conn, nil
	case <-h.closed:
		return nil, net.ErrClosed
	}
}

// Close may be called more than once.
func (h *Handoff) Close() error {
	h.closing.Do(func() { close(h.closed) })
	return nil
}

// Addr is the address that it was made with.
func (h *Handoff) Addr() net.Addr { return h.address }
