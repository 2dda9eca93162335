// Package stomp is the STOMP 1.0 to 1.2 front end, with RabbitMQ's destinations.
//
// Each connection has a reader, which calls the broker, and a writer, which
// encodes the broker's events. Receipts pass through the same outbox as those
// events, and enter it only once all that came before them is on disk.
package stomp

import (
	"log/slog"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/frontend"
)

var inputBuffers = &frontend.Buffers{SmallBytes: 4 << 10, LargeBytes: 64 << 10, Keep: frontend.IdleTime}

// Options configures a Server.
type Options struct {
	Logger  *slog.Logger // nil: no log
	Version string       // the release, as clients see it
	// Failover lists the other sites' HOST:PORT for "stomp" or "stomps". It may be nil.
	Failover func(scheme string) []string
}

// Server serves STOMP clients.
type Server struct {
	*frontend.Server
	gate    *auth.Gate
	options Options
}

// New returns a server that has no listener yet.
func New(gate *auth.Gate, options Options) *Server {
	s := &Server{gate: gate, options: options}
	s.Server = frontend.NewServer(frontend.Protocol{Name: "stomp", Buffers: inputBuffers, Serve: s.serve}, options.Logger)
	return s
}
