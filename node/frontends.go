package node

import (
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/node/internal/rest"
	"github.com/ferrymq/ferry/node/internal/stomp"
)

func (n *Node) newSTOMP() frontEnd {
	return stomp.New(n.gate, stomp.Options{Logger: n.config.Logger, Version: Version, Failover: n.failover})
}

// messageRoutes starts the HTTP front end.
func (n *Node) messageRoutes() []httpapi.Route {
	server := rest.New(n.gate)
	n.onClose(server.Close)
	return append(server.Routes(), n.directoryRoute(), httpapi.Description())
}
