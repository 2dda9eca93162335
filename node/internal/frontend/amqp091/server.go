// Package amqp091 is the AMQP 0-9-1 front end: it translates between RabbitMQ's
// clients and the broker.
//
// Each connection has a reader, which owns the channels and calls the broker, and
// a writer, which encodes the broker's events. The reader's replies pass through
// the same outbox as those events, and that alone keeps them in protocol order.
package amqp091

import (
	"log/slog"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/frontend"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp091/wire"
)

// The large buffer holds the largest frame with as much again to spare.
var inputBuffers = &frontend.Buffers{SmallBytes: 2 << 10, LargeBytes: 2 * maxFrameBytes, Keep: frontend.IdleTime}

// Options configures a Server.
type Options struct {
	Logger  *slog.Logger // nil: no log
	Version string       // the release, as clients see it
	Sibling Sibling      // nil: none
}

// Sibling is another protocol on the same listeners.
type Sibling interface {
	// Speaks reports whether a protocol header is its own.
	Speaks(header []byte) bool
	// Serve runs a connection whose header is still unread.
	Serve(*frontend.Conn)
}

func (s *Server) dispatch(conn *frontend.Conn) {
	const size = len(wire.ProtocolHeader)
	for len(conn.Input.Unread) < size {
		if conn.Fill(false) != nil {
			s.serve(conn) // which meets the same failure, and logs it
			return
		}
	}
	if sibling := s.options.Sibling; sibling != nil && sibling.Speaks(conn.Input.Unread[:size]) {
		sibling.Serve(conn)
	} else {
		s.serve(conn)
	}
}

// Server serves AMQP clients. Closing it tells each of them CONNECTION_FORCED.
type Server struct {
	*frontend.Server
	gate    *auth.Gate
	options Options
}

// New returns a server with no listeners yet.
func New(gate *auth.Gate, options Options) *Server {
	s := &Server{gate: gate, options: options}
	s.Server = frontend.NewServer(frontend.Protocol{Name: "amqp", Buffers: inputBuffers, Serve: s.dispatch}, options.Logger)
	return s
}
