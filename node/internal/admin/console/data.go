package console

import (
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/admin"
	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/topology"
)

// maxRows bounds a list that the console shows.
const maxRows = 200

type handlers struct{ *admin.Site }

// Routes serves the console, and the data that only it asks for. Nothing under /console is a stable API.
func Routes(site *admin.Site) []httpapi.Route {
	h, route, answer := handlers{site}, httpapi.NewRoute, httpapi.JSON
	return append(fileRoutes(),
		route("GET /console/data/user", auth.Client, answer(getUser)),
		route("GET /console/data/layout", auth.Monitor, answer(h.getLayout)),
		route("GET /console/data/consumers", auth.Monitor, answer(h.getConsumers)),
		route("GET /console/data/connections", auth.Monitor, answer(h.getConnections)),
	)
}

// StandbyRoutes is Routes for a replica that has no leader. What needs a broker gets the refusal.
func StandbyRoutes(current func() *topology.Topology, refuse http.HandlerFunc) []httpapi.Route {
	return append(fileRoutes(),
		httpapi.NewRoute("GET /console/data/user", auth.Client, httpapi.JSON(getUser)),
		httpapi.NewRoute("GET /console/data/layout", auth.Monitor, httpapi.JSON(func(*http.Request) (any, error) { return layoutOf(current()) })),
		httpapi.NewRoute("GET /console/data/", auth.Public, refuse),
	)
}

func layoutOf(t *topology.Topology) (any, error) {
	layout, err := t.Layout()
	return json.RawMessage(layout), err
}

func getUser(r *http.Request) (any, error) {
	who := httpapi.Caller(r)
	return map[string]string{"name": who.User, "role": who.Role.String()}, nil
}

func (h handlers) getLayout(*http.Request) (any, error) {
	if h.Member == nil {
		return nil, admin.ErrStandalone
	}
	return layoutOf(h.Member.Current().Topology)
}

func (h handlers) getConsumers(r *http.Request) (any, error) {
	some, total := h.Broker.Inventory.ConsumersOf(r.URL.Query().Get("vhost"), r.URL.Query().Get("queue"), maxRows)
	connections, consumers := h.ConnectionsByClient(), []map[string]any{}
	for _, each := range some {
		via := connections[each.Client] // empty for a shovel or an HTTP poll
		consumers = append(consumers, map[string]any{
			"tag": each.Spec.Tag, "auto_ack": each.Spec.AutoAck, "prefetch": each.Prefetch, "unacked": each.Holding,
			"protocol": via.Protocol, "user": via.User, "peer": via.Peer, "name": via.Name,
		})
	}
	return map[string]any{"consumers": consumers, "total": total}, nil
}

func (h handlers) getConnections(r *http.Request) (any, error) {
	text, shown, total := strings.ToLower(r.URL.Query().Get("text")), []map[string]any{}, 0
	for _, each := range h.Gate.Connections() {
		if text != "" && !strings.Contains(strings.ToLower(strings.Join([]string{each.Peer, each.Name, each.User, each.Vhost, each.Protocol}, " ")), text) {
			continue
		}
		if total++; total > maxRows {
			continue
		}
		channels, blocked := each.Client.Describe()
		var consumers, unacked int
		for _, channel := range channels {
			consumers, unacked = consumers+channel.Consumers, unacked+channel.Unacked
		}
		shown = append(shown, map[string]any{
			"id": each.ID, "protocol": each.Protocol, "user": each.User, "vhost": each.Vhost, "peer": each.Peer, "name": each.Name, "tls": each.TLS,
			"for_seconds": time.Since(each.Since).Seconds(), "blocked": blocked, "channels": len(channels), "consumers": consumers, "unacked": unacked,
		})
	}
	return map[string]any{"connections": shown, "total": total}, nil
}
