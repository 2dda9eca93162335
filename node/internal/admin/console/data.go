package console

import (
	"encoding/json"
	"net/http"

	"github.com/ferrymq/ferry/node/internal/admin"
	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/topology"
)

const maxConsumersShown = 200

type handlers struct{ *admin.Site }

// Routes serves the console, and the data that only it asks for. Nothing under /console is a stable API.
func Routes(site *admin.Site) []httpapi.Route {
	h, route, answer := handlers{site}, httpapi.NewRoute, httpapi.JSON
	return append(fileRoutes(),
		route("GET /console/data/user", auth.Client, answer(getUser)),
		route("GET /console/data/layout", auth.Monitor, answer(h.getLayout)),
		route("GET /console/data/consumers", auth.Monitor, answer(h.getConsumers)),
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
	some, total := h.Broker.Inventory.ConsumersOf(r.URL.Query().Get("vhost"), r.URL.Query().Get("queue"), maxConsumersShown)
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
