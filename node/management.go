package node

import (
	"net/http"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/admin/management"
	"github.com/ferrymq/ferry/topology"
)

// withManagement puts RabbitMQ's management API in front of the node's own routes.
func (n *Node) withManagement(own http.Handler) http.Handler {
	started := time.Now()
	server := &management.Server{
		Gate: n.gate, Core: n.broker, Node: "standalone",
		Site:  func() management.Site { return n.managedSite(started) },
		Users: func() []topology.User { return n.config.Users },
	}
	if n.member != nil {
		server.Node = n.member.Site()
		server.Users = func() []topology.User { return n.member.Current().Topology.Users(server.Node) }
	}
	return server.Before(own)
}

func (n *Node) managedSite(started time.Time) management.Site {
	process, l := processStatus(), &n.listeners
	site := management.Site{
		Version: Version, UptimeMillis: time.Since(started).Milliseconds(),
		ResidentBytes: process.ResidentBytes, OpenFiles: process.OpenFiles, DiskFull: n.store.Health().Full,
	}
	if err := n.readiness(); err != nil {
		site.NotReady = err.Error()
	}
	site.Listeners = slices.DeleteFunc([]management.Listener{
		{Protocol: "amqp", Address: l.AMQP},
		{Protocol: "amqp/ssl", Address: l.AMQPS},
		{Protocol: "mqtt", Address: l.MQTT},
		{Protocol: "mqtt/ssl", Address: l.MQTTS},
		{Protocol: "stomp", Address: l.STOMP},
		{Protocol: "stomp/ssl", Address: l.STOMPS},
		{Protocol: "http", Address: l.HTTP},
		{Protocol: "https", Address: l.HTTPS},
	}, func(each management.Listener) bool { return each.Address == "" })
	return site
}
