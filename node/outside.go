package node

import (
	"context"
	"net"
	"strings"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/connector"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

func dial(ctx context.Context, hostPort string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", hostPort)
}

// withPumps makes the pumps for outside brokers, and has them follow each topology that the host adopts.
func (n *Node) withPumps(host federation.Host) federation.Host {
	n.pumps = connector.New(connector.Config{
		Dir: n.config.Dir, Store: n.store, Broker: n.broker, Logger: n.config.Logger, Dial: n.config.Network.Dial, Park: n.bridge.ParkReturned,
	})
	adopt := host.Adopt
	host.Adopt = func(tx *store.Tx, lanes federation.Lanes, t *topology.Topology, part *topology.Part) {
		adopt(tx, lanes, t, part)
		n.pumps.Adopt(part.Outside)
	}
	return host
}

// startPumps is the last step of starting, so that the pumps stop while the broker can still take their acknowledgements.
func (n *Node) startPumps() error {
	if n.pumps != nil {
		n.pumps.Recover()
		n.pumps.Start()
		n.onClose(n.pumps.Close)
	}
	return nil
}

func (n *Node) reportOutside(queues []QueueStatus, problem raise) {
	if n.pumps == nil {
		return
	}
	for _, fault := range n.pumps.Problems() {
		problem("outside-down", "%s", fault.Text).Subject = federation.Subject{Lane: fault.Lane, Name: fault.Broker}
	}
	for _, q := range queues {
		held := q.Ready + q.Waiting + q.Delayed + q.Unacked
		if held > 0 && q.Vhost == broker.DefaultVhost && strings.HasPrefix(q.Name, topology.StandInPrefix) && !n.pumps.Empties(q.Name) {
			problem("outside-stranded", "queue %q holds %s for an outside broker whose shovel has left the topology; bring the shovel back, or empty the queue", q.Name, counted(held, "message")).
				Subject = federation.Subject{Vhost: q.Vhost, Queue: q.Name}
		}
	}
}
