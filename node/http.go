package node

import (
	"encoding/json"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/admin/api"
	"github.com/ferrymq/ferry/node/internal/admin/console"
	"github.com/ferrymq/ferry/node/internal/admin/management"
	"github.com/ferrymq/ferry/node/internal/admin/metrics"
	"github.com/ferrymq/ferry/node/internal/admin/remote"
	"github.com/ferrymq/ferry/node/internal/auth"
	httpfrontend "github.com/ferrymq/ferry/node/internal/frontend/http"
	"github.com/ferrymq/ferry/node/internal/frontend/websocket"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/node/internal/socket"
)

// routes lists what the HTTP listeners serve, apart from RabbitMQ's management API and WebSockets.
func (n *service) routes() []httpapi.Route {
	messages := httpfrontend.New(n.gate)
	messages.Logger = n.config.Logger
	n.onClose(messages.Close)
	sites := httpapi.JSON(func(*http.Request) (any, error) { return json.RawMessage(n.directory.JSON()), nil })
	return slices.Concat(api.Routes(n.admin), console.Routes(n.admin), messages.Routes(), metrics.Routes(n.admin), []httpapi.Route{
		httpapi.NewRoute("GET /api/v1/sites", auth.Client, sites), httpapi.Description(),
	})
}

// newHTTPHandler serves the routes, and hands WebSockets to the other front ends.
func (n *service) newHTTPHandler(sockets websocket.Protocols) http.Handler {
	return remote.Handler(n.admin, management.Handler(n.admin, httpapi.Handler(n.gate, append(n.routes(), socketRoutes(sockets)...))))
}

func socketRoutes(sockets websocket.Protocols) (routes []httpapi.Route) {
	for _, path := range sockets.Paths() {
		// The client logs in afterwards, in the protocol that it has chosen.
		routes = append(routes, httpapi.NewRoute("GET "+path, auth.Public, sockets.ServeHTTP))
	}
	return routes
}

// newHTTPServer returns a server with no handler yet.
func newHTTPServer(logger *slog.Logger) *http.Server {
	fresh, idle := socket.NewWaitingRoom(socket.LoginGrace), socket.NewWaitingRoom(0)
	return &http.Server{
		ConnState: func(conn net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				fresh.Enter(conn)
			case http.StateIdle:
				idle.Enter(conn)
			default:
				fresh.Leave(conn)
				idle.Leave(conn)
			}
		},
		ConnContext:       websocket.ConnContext,
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, IdleTimeout: time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelDebug),
	}
}
