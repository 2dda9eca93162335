// Package amqp10 is the AMQP 1.0 front end. It shares the listeners of AMQP 0-9-1, which hands it a connection
// after seeing its first bytes. A session is a channel of the broker, and a link that a client receives on is a consumer.
//
// The reader owns the sessions and links, and calls the broker. The writer owns each session's outgoing ids and window,
// and hears from the reader by notes in the broker's outbox, which keeps them in order with deliveries and confirms.
// The two share only a session's tables of unsettled deliveries. Work that may wait long, a blocked publish or a commit,
// goes to the session's backlog, so that the connection's consumers can go on making room.
package amqp10

import (
	"log/slog"
	"time"

	"github.com/ferrymq/ferry/node/internal/auth"
)

// Options configures a Server.
type Options struct {
	Logger  *slog.Logger     // nil: no log
	Version string           // the release, as clients see it
	Clock   func() time.Time // by which a time of delivery is read; nil: the operating system's
}

// Server serves AMQP 1.0 clients on connections that another server has accepted.
type Server struct {
	gate    *auth.Gate
	options Options
}

// New returns a server.
func New(gate *auth.Gate, options Options) *Server {
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	if options.Clock == nil {
		options.Clock = time.Now
	}
	return &Server{gate: gate, options: options}
}

// Speaks reports whether the eight bytes of a protocol header ask for AMQP 1.0, at any of its layers.
func (*Server) Speaks(header []byte) bool {
	return string(header[:4]) == "AMQP" && string(header[5:]) == "\x01\x00\x00"
}
