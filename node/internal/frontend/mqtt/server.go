// Package mqtt is the front end for MQTT 3.1, 3.1.1 and 5. The broker keeps the sessions,
// and a topic is a routing key on one topic exchange.
//
// Each connection has a reader, which calls the broker, and a writer, which encodes
// the broker's events. The reader's answers pass through the broker's outbox, which
// holds each back until what it acknowledges is on disk.
package mqtt

import (
	"cmp"
	"log/slog"
	"time"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend"
)

const defaultExchange = "amq.topic"

// A node may have very many MQTT clients, so none keeps a large buffer between packets.
var inputBuffers = &frontend.Buffers{SmallBytes: 512, LargeBytes: pooledBufferBytes}

// Options configures a Server. The zero value is right for a node.
type Options struct {
	Logger         *slog.Logger
	Exchange       string        // a topic exchange, in whichever vhost a client opens
	MaxKeepAlive   time.Duration // imposed on MQTT 5 clients that ask for more, or for none; 0: no limit
	RefusedFilters []string      // that nobody may subscribe to, written exactly so
	Sites          func() []byte // the payload of sitesTopic
}

// Server serves MQTT clients.
type Server struct {
	*frontend.Server
	gate     *auth.Gate
	sessions *broker.Sessions
	options  Options
}

// New returns a server with no listener yet.
func New(gate *auth.Gate, sessions *broker.Sessions, options Options) *Server {
	options.Exchange = cmp.Or(options.Exchange, defaultExchange)
	s := &Server{gate: gate, sessions: sessions, options: options}
	s.Server = frontend.NewServer(frontend.Protocol{Name: "mqtt", Buffers: inputBuffers, Serve: s.serve}, options.Logger)
	return s
}
