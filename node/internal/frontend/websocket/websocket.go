// Package websocket carries the client protocols over the HTTP listeners.
package websocket

import (
	"context"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/coder/websocket"

	"github.com/ferrymq/ferry/node/internal/httpapi"
)

const sharedPath = "/ws"

// Protocol is a front end that takes WebSockets: at /NAME, and at /ws from clients that ask for one of its subprotocols.
type Protocol struct {
	Name         string
	Subprotocols []string
	Serve        func(net.Conn) // is given a *Conn, and must close it
}

// Protocols chooses among front ends.
type Protocols []Protocol

// Paths lists where ServeHTTP belongs.
func (all Protocols) Paths() (paths []string) {
	for _, p := range all {
		paths = append(paths, "/"+p.Name)
	}
	return append(paths, sharedPath)
}

// ServeHTTP upgrades a request, and hands the connection to the front end that it asks for.
func (all Protocols) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	asked := strings.FieldsFunc(strings.Join(r.Header.Values("Sec-WebSocket-Protocol"), ","), func(c rune) bool { return c == ',' || c == ' ' })
	var offered []string
	for _, p := range all {
		offered = append(offered, p.Subprotocols...)
		named := slices.ContainsFunc(p.Subprotocols, func(name string) bool { return slices.Contains(asked, name) })
		// RabbitMQ's Web STOMP asks for no subprotocol, so some of its clients name none.
		if r.URL.Path == "/"+p.Name || r.URL.Path == sharedPath && (named || len(asked) == 0 && p.Name == "stomp") {
			if conn, err := Upgrade(w, r, p.Subprotocols...); err == nil {
				p.Serve(conn)
			}
			return
		}
	}
	httpapi.WriteError(w, httpapi.Refuse(http.StatusBadRequest, "open a WebSocket with one of the subprotocols %q", offered))
}

type socketKey struct{}

// ConnContext belongs in the http.Server. It lets a Conn set deadlines on the socket beneath it.
func ConnContext(ctx context.Context, socket net.Conn) context.Context {
	return context.WithValue(ctx, socketKey{}, socket)
}

// Upgrade turns a request into a connection, which outlives the handler. If it fails, it has answered the request.
func Upgrade(w http.ResponseWriter, r *http.Request, subprotocols ...string) (*Conn, error) {
	// A page of any origin may connect, since it must then log in. It just cannot
	// borrow what the browser has: a place on loopback, or a certificate.
	cork := new(cork)
	upgraded, err := websocket.Accept(corkedResponse{w, cork}, r, &websocket.AcceptOptions{Subprotocols: subprotocols, InsecureSkipVerify: true})
	if err != nil {
		return nil, err
	}
	attempt := httpapi.Attempt(r)
	attempt.User, attempt.Password = "", ""
	if attempt.TLS != nil && httpapi.CrossOrigin(r) {
		state := *attempt.TLS
		state.VerifiedChains, attempt.TLS = nil, &state
	}
	return newConn(upgraded, cork, r.Context().Value(socketKey{}).(net.Conn), attempt), nil
}
