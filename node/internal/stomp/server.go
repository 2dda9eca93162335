// Package stomp is the STOMP 1.0 to 1.2 front end, with RabbitMQ's destinations.
//
// Each connection has a reader, which calls the broker core, and a writer, which
// encodes the core's events. Receipts pass through the same outbox as those
// events, and enter it only once all that came before them is on disk.
package stomp

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/ferrymq/ferry/node/internal/access"
)

// Options configures a Server.
type Options struct {
	Logger  *slog.Logger // nil: no log
	Version string       // the release, as clients see it
	// Failover lists the other sites' HOST:PORT for this protocol, with or without TLS. It may be nil.
	Failover func(secure bool) []string
}

// Server serves STOMP clients.
type Server struct {
	gate    *access.Gate
	options Options
	running context.Context
	stop    context.CancelCauseFunc

	mutex      sync.Mutex // orders a new connection against Close
	goroutines sync.WaitGroup
}

// New returns a server that has no listener yet.
func New(gate *access.Gate, options Options) *Server {
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	s := &Server{gate: gate, options: options}
	s.running, s.stop = context.WithCancelCause(context.Background())
	return s
}

// Serve accepts clients in the background until Close. It takes over the listener.
func (s *Server) Serve(listener net.Listener) {
	s.goroutines.Go(func() {
		<-s.running.Done()
		_ = listener.Close() // nothing is left to do about a failure
	})
	s.goroutines.Go(func() {
		for {
			conn, err := listener.Accept()
			switch {
			case err == nil:
				s.ServeConn(conn)
			case s.running.Err() != nil || errors.Is(err, net.ErrClosed):
				return
			default: // most likely the process is out of file descriptors, which passes
				s.options.Logger.Warn("cannot accept a STOMP client", "error", err)
				select {
				case <-time.After(time.Second):
				case <-s.running.Done():
				}
			}
		}
	})
}

// ServeConn serves one connection, such as a WebSocket, in the background.
func (s *Server) ServeConn(conn net.Conn) {
	s.mutex.Lock()
	open := s.running.Err() == nil
	if open {
		s.goroutines.Go(func() { s.serve(conn) })
	}
	s.mutex.Unlock()
	if !open {
		_ = conn.Close()
	}
}

// Close tells every client why it ends, and returns once all are gone.
func (s *Server) Close() error {
	s.mutex.Lock()
	s.stop(refuse("connection_forced", "the broker is shutting down"))
	s.mutex.Unlock()
	s.goroutines.Wait()
	return nil
}
