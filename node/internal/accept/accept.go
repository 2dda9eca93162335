// Package accept is what all front ends do alike: take connections from
// listeners or one by one, serve each in a goroutine, and end them together.
package accept

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"
)

// ShutdownGrace is how long Close lets clients take to hear that it is closing.
const ShutdownGrace = time.Second

// manyFiles stands for no limit on open files.
const manyFiles = 1 << 20

// Server runs one protocol's connections.
type Server struct {
	// Strangers has each connection until its front end, on hearing credentials, makes it Leave.
	Strangers *Lobby

	protocol string
	logger   *slog.Logger
	serve    func(running context.Context, conn net.Conn)

	// running ends when Close is called, and patient when its grace is over.
	running, patient context.Context
	stop, hangUp     context.CancelFunc

	mutex      sync.Mutex // orders new work against Close
	listeners  []net.Listener
	goroutines sync.WaitGroup
}

// New returns a server that calls serve for each connection, and closes the connection
// afterwards. When running ends, serve has a second to say goodbye before it is cut off.
func New(protocol string, logger *slog.Logger, serve func(running context.Context, conn net.Conn)) *Server {
	s := &Server{Strangers: NewLobby(Grace), protocol: protocol, logger: logger, serve: serve}
	s.running, s.stop = context.WithCancel(context.Background())
	s.patient, s.hangUp = context.WithCancel(context.Background())
	return s
}

// Serve accepts clients in the background until Close. It takes over the listener.
func (s *Server) Serve(listener net.Listener) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.running.Err() != nil {
		_ = listener.Close()
		return
	}
	s.listeners = append(s.listeners, listener)
	s.goroutines.Go(func() { s.accept(listener) })
}

// ServeConn serves one connection in the background, such as a WebSocket. It takes over the connection.
func (s *Server) ServeConn(conn net.Conn) {
	hangUp := func() {
		s.Strangers.Leave(conn)
		_ = conn.Close()
	}
	s.Strangers.Enter(conn)
	s.mutex.Lock()
	closed := s.running.Err() != nil
	if !closed {
		s.goroutines.Go(func() {
			defer hangUp()
			defer context.AfterFunc(s.patient, hangUp)()
			s.serve(s.running, conn)
		})
	}
	s.mutex.Unlock()
	if closed {
		hangUp()
	}
}

// Close stops accepting, and returns once every connection has ended.
func (s *Server) Close() (err error) {
	s.mutex.Lock()
	s.stop()
	listeners := s.listeners
	s.mutex.Unlock()
	for _, listener := range listeners {
		if failure := listener.Close(); !errors.Is(failure, net.ErrClosed) {
			err = errors.Join(err, failure)
		}
	}
	grace := time.AfterFunc(ShutdownGrace, s.hangUp)
	s.goroutines.Wait()
	grace.Stop()
	s.hangUp()
	return err
}

func (s *Server) accept(listener net.Listener) {
	var pause time.Duration
	for {
		conn, err := listener.Accept()
		if err == nil {
			pause = 0
			s.ServeConn(conn)
			continue
		}
		if s.running.Err() != nil || errors.Is(err, net.ErrClosed) {
			return
		}
		// Most likely the process is out of file descriptors, which passes.
		pause = min(2*pause+5*time.Millisecond, time.Second)
		s.logger.Warn("cannot accept a client", "protocol", s.protocol, "error", err, "retry_in", pause)
		select {
		case <-time.After(pause):
		case <-s.running.Done():
			return
		}
	}
}
