package node

import (
	"encoding/json"
	"net/http"

	"github.com/ferrymq/ferry/node/internal/admin/console"
	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/httpapi"
)

const maxConsumersShown = 200

// consoleRoutes serves the console, and what only it asks for. Nothing under /console is a stable API.
func (n *Node) consoleRoutes() []httpapi.Route {
	route, answer := httpapi.NewRoute, httpapi.JSON
	return append(console.Routes(),
		route("GET /console/data/user", auth.Client, answer(getUser)),
		route("GET /console/data/layout", auth.Monitor, answer(n.getLayout)),
		route("GET /console/data/consumers", auth.Monitor, answer(n.getConsoleConsumers)),
	)
}

func getUser(r *http.Request) (any, error) {
	who := httpapi.Caller(r)
	return map[string]string{"name": who.User, "role": who.Role.String()}, nil
}

func (n *Node) getLayout(*http.Request) (any, error) {
	if n.member == nil {
		return nil, errStandalone
	}
	layout, err := n.member.Current().Topology.Layout()
	return json.RawMessage(layout), err
}

func (n *Node) getConsoleConsumers(r *http.Request) (any, error) {
	some, total := n.broker.ConsumersOf(r.URL.Query().Get("vhost"), r.URL.Query().Get("queue"), maxConsumersShown)
	connections := map[*broker.Client]auth.Connection{}
	for _, each := range n.gate.Connections() {
		connections[each.Client] = each
	}
	consumers := []map[string]any{}
	for _, each := range some {
		via := connections[each.Client] // empty for one of the node's own
		consumers = append(consumers, map[string]any{
			"tag": each.Spec.Tag, "auto_ack": each.Spec.AutoAck, "prefetch": each.Prefetch, "unacked": each.Holding,
			"protocol": via.Protocol, "user": via.User, "peer": via.Peer, "name": via.Name,
		})
	}
	return map[string]any{"consumers": consumers, "total": total}, nil
}
