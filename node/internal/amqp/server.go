// Package amqp is the AMQP 0-9-1 front end: it translates between RabbitMQ's
// clients and the broker core.
//
// Each connection has a reader, which owns the channels and calls the core, and
// a writer, which encodes the core's events. The reader's replies pass through
// the same outbox as those events, and that alone keeps them in protocol order.
package amqp

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
)

// shutdownGrace is how long Close lets clients take to hear that it is closing.
const shutdownGrace = time.Second

// Options configures a Server.
type Options struct {
	Logger  *slog.Logger // nil: no log
	Version string       // the release, as clients see it
}

// Server serves AMQP clients from one listener.
type Server struct {
	listener net.Listener
	core     *broker.Broker
	options  Options

	// running ends when Close is called, and patient when its grace is over.
	running, patient context.Context
	stop, hangUp     context.CancelFunc
	goroutines       sync.WaitGroup
}

// Serve accepts clients in the background until Close. It takes over the listener.
func Serve(listener net.Listener, core *broker.Broker, options Options) *Server {
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	s := &Server{listener: listener, core: core, options: options}
	s.running, s.stop = context.WithCancel(context.Background())
	s.patient, s.hangUp = context.WithCancel(context.Background())
	s.goroutines.Go(s.accept)
	return s
}

// Close stops accepting, tells every client CONNECTION_FORCED, and returns once
// all are gone. Those that do not answer are cut off after a second.
func (s *Server) Close() error {
	s.stop()
	err := s.listener.Close()
	grace := time.AfterFunc(shutdownGrace, s.hangUp)
	s.goroutines.Wait()
	grace.Stop()
	s.hangUp()
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

func (s *Server) accept() {
	var pause time.Duration
	for {
		conn, err := s.listener.Accept()
		if err == nil {
			pause = 0
			s.goroutines.Go(func() { s.serve(conn) })
			continue
		}
		if s.running.Err() != nil || errors.Is(err, net.ErrClosed) {
			return
		}
		// Most likely the process is out of file descriptors, which passes.
		pause = min(2*pause+5*time.Millisecond, time.Second)
		s.options.Logger.Warn("cannot accept an AMQP client", "error", err, "retry_in", pause)
		select {
		case <-time.After(pause):
		case <-s.running.Done():
			return
		}
	}
}
