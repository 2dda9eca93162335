package node

import (
	httpfrontend "github.com/ferrymq/ferry/node/internal/frontend/http"
	"github.com/ferrymq/ferry/node/internal/frontend/stomp"
	"github.com/ferrymq/ferry/node/internal/httpapi"
)

func (n *Node) newSTOMP() frontEnd {
	return stomp.New(n.gate, stomp.Options{Logger: n.config.Logger, Version: Version, Failover: n.failover})
}

// messageRoutes starts the HTTP front end.
func (n *Node) messageRoutes() []httpapi.Route {
	server := httpfrontend.New(n.gate)
	n.onClose(server.Close)
	return append(server.Routes(), n.directoryRoute(), httpapi.Description())
}
