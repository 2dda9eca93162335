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
	"github.com/ferrymq/ferry/node/internal/auth"
	httpfrontend "github.com/ferrymq/ferry/node/internal/frontend/http"
	"github.com/ferrymq/ferry/node/internal/frontend/websocket"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/node/internal/socket"
)

// routes lists what the HTTP listeners serve, apart from RabbitMQ's management API and WebSockets.
func (n *service) routes() []httpapi.Route {
	messages := httpfrontend.New(n.gate)
	n.onClose(messages.Close)
	sites := httpapi.JSON(func(*http.Request) (any, error) { return json.RawMessage(n.directory.JSON()), nil })
	return slices.Concat(api.Routes(n.admin), console.Routes(n.admin), messages.Routes(), []httpapi.Route{
		metrics.Route(n.admin), httpapi.NewRoute("GET /api/v1/sites", auth.Client, sites), httpapi.Description(),
	})
}

// httpFrontEnd serves the routes, and hands WebSockets to the other front ends.
type httpFrontEnd struct{ server *http.Server }

func (n *service) newHTTP(sockets websocket.Protocols) httpFrontEnd {
	routes := n.routes()
	for _, path := range sockets.Paths() {
		// The client logs in afterwards, in the protocol that it has chosen.
		routes = append(routes, httpapi.NewRoute("GET "+path, auth.Public, sockets.ServeHTTP))
	}
	fresh, idle := socket.NewWaitingRoom(socket.LoginGrace), socket.NewWaitingRoom(0)
	return httpFrontEnd{&http.Server{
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
		Handler: management.Handler(n.admin, httpapi.Handler(n.gate, routes)), ConnContext: websocket.ConnContext,
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, IdleTimeout: time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(n.config.Logger.Handler(), slog.LevelDebug),
	}}
}

func (h httpFrontEnd) Serve(listener net.Listener) {
	go func() { _ = h.server.Serve(listener) }() // it ends with Close
}

func (h httpFrontEnd) Close() error { return h.server.Close() }
