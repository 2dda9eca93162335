// Package frontend is the connection skeleton of the AMQP, MQTT and STOMP front ends, which are its subpackages.
// It owns the sockets and their timing. A protocol only translates between its own frames and the broker.
//
// A Server accepts each connection and calls the protocol with a Conn, in a goroutine that is called the reader.
// The reader then goes through these steps:
//
//  1. It reads the handshake with Fill, calls Identified once it has credentials, and logs the client in.
//  2. It calls StartWriter. From then on only the writer's goroutine writes, and the reader sends its
//     replies through the broker client's outbox, which keeps them in order with the deliveries.
//  3. It reads frames and calls the broker, until the client leaves or any goroutine calls End.
//  4. It calls StopWriter, and then tells the client why the connection ends.
//
// Every step has a time limit, so that a client which stops reading or writing holds nothing for ever.
package frontend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/ferrymq/ferry/federation/waitroom"
	"github.com/ferrymq/ferry/node/internal/socket"
	"github.com/ferrymq/ferry/store/backoff"
	"github.com/ferrymq/ferry/store/wake"
)

// ShutdownGrace is how long Close gives connections to say goodbye before it cuts them off.
const ShutdownGrace = time.Second

// ErrShutdown is the cause with which a connection's context ends when its server closes.
var ErrShutdown = errors.New("the broker is shutting down")

// Protocol is what a Server needs to know about a front end.
type Protocol struct {
	Name    string
	Buffers *Buffers
	// Serve runs one connection, which is closed when it returns.
	Serve func(*Conn)
}

// Server runs one protocol's connections.
type Server struct {
	Logger   *slog.Logger // never nil
	protocol Protocol
	waiting  *waitroom.Room // the connections that have not sent credentials yet

	// running ends when Close is called, and grace ends ShutdownGrace later.
	running, grace context.Context
	stop           context.CancelCauseFunc
	endGrace       context.CancelFunc

	mutex      sync.Mutex // orders new work against Close
	listeners  []net.Listener
	goroutines sync.WaitGroup
}

// NewServer returns a server with no listeners yet. With a nil logger it logs nothing.
func NewServer(protocol Protocol, logger *slog.Logger) *Server {
	s := &Server{protocol: protocol, Logger: cmp.Or(logger, slog.New(slog.DiscardHandler)), waiting: socket.NewWaitingRoom(socket.LoginGrace)}
	s.running, s.stop = context.WithCancelCause(context.Background())
	s.grace, s.endGrace = context.WithCancel(context.Background())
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
		s.waiting.Leave(conn)
		_ = conn.Close()
	}
	s.waiting.Enter(conn)
	s.mutex.Lock()
	closed := s.running.Err() != nil
	if !closed {
		s.goroutines.Go(func() {
			defer hangUp()
			defer context.AfterFunc(s.grace, hangUp)()
			c := newConn(s, conn)
			defer c.release()
			s.protocol.Serve(c)
		})
	}
	s.mutex.Unlock()
	if closed {
		hangUp()
	}
}

// Close stops accepting, and returns once every connection has ended.
func (s *Server) Close() error { return s.CloseBecause("") }

// CloseBecause is Close with a reason, which clients are told.
func (s *Server) CloseBecause(reason string) (err error) {
	cause := ErrShutdown
	if reason != "" {
		cause = fmt.Errorf("%w: %s", cause, reason)
	}
	s.mutex.Lock()
	s.stop(cause)
	listeners := s.listeners
	s.mutex.Unlock()
	for _, listener := range listeners {
		if failure := listener.Close(); !errors.Is(failure, net.ErrClosed) {
			err = errors.Join(err, failure)
		}
	}
	grace := time.AfterFunc(ShutdownGrace, s.endGrace)
	s.goroutines.Wait()
	grace.Stop()
	s.endGrace()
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
		// Most likely the process is out of file descriptors, which is temporary.
		pause = backoff.Policy{First: 5 * time.Millisecond, Max: time.Second}.Next(pause)
		s.Logger.Warn("cannot accept a client", "protocol", s.protocol.Name, "error", err, "retry_in", pause)
		if !wake.Sleep(s.running, pause) {
			return
		}
	}
}
