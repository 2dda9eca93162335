package node

import (
	"context"
	"net"

	"github.com/ferrymq/ferry/topology"
)

// listenForTCPLinks opens the TCP twin of the UDP port, unless the site only dials out.
// It lets the client listeners go first, in case one of them was given that number.
func (n *Node) listenForTCPLinks(ctx context.Context, site topology.Site) (net.Listener, error) {
	if n.config.Network.ListenLink == nil || site.Address == "" && n.config.Advertise == "" {
		return nil, nil
	}
	select {
	case <-n.started:
		return n.config.Network.ListenLink(n.listeners.Link)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
