package node

import (
	"cmp"
	"context"
	"fmt"
	"net"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/connector"
	"github.com/ferrymq/ferry/node/internal/forward"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// join connects a site to its network.
func (n *service) join() (err error) {
	if n.config.Standalone {
		n.broker.Vhosts.Resume()
		return nil
	}
	n.forwarder = forward.New(n.store, n.broker.Vhosts, n.broker.Binders, n.config.Logger)
	n.onClose(n.forwarder.Close)
	if n.config.ObserveTransforms != nil {
		n.forwarder.Transforms().Observe(n.config.ObserveTransforms())
	}
	n.pumps = connector.New(connector.Config{
		Dir: n.config.Dir, Store: n.store, Broker: n.broker, Logger: n.config.Logger, Dial: n.config.Network.Dial, Park: n.forwarder.ParkReturned,
	})
	n.member, err = federation.Join(federation.Config{
		Dir: n.config.Dir, Store: n.store, Logger: n.config.Logger, Receiver: n.forwarder, Prepare: n.forwarder.Prepare,
		OnTopology: n.adopt, OnRetired: n.forwarder.SetRetired, OnChange: n.forwarder.LanesChanged, OnLink: n.forwarder.Linked, RoomBytes: n.broker.Vhosts.RoomBytes,
		Listen: n.listenForLinks, Resolve: n.config.Network.Resolve, Advertise: n.config.Advertise, Term: n.termNumber(),
		ListenTCP: n.listenForTCPLinks, DialTCP: n.config.Network.DialLink,
	})
	if err == nil {
		n.closers = append(n.closers, n.member.Close)
	}
	return err
}

// adopt has the forwarder, the connectors, the users and the limits follow each topology that the site adopts.
func (n *service) adopt(tx *store.Tx, lanes federation.Lanes, t *topology.Topology, part *topology.SiteConfig) {
	n.forwarder.Adopt(tx, lanes, t, part)
	n.pumps.Adopt(part.Outside)
	_ = n.gate.SetUsers(tx, lanes.Users()) // the topology has checked them
	n.forwarder.UsersChanged(tx, n.gate)
	n.limits.Adopt(tx, t.Limits(lanes.Site()))
	site, _ := t.Site(lanes.Site())
	n.onTopology(tx, site)
}

// linkAddress is where to listen, given the address that the topology declares. A site with none takes any port, since it only dials out.
func (c *Config) linkAddress(declared string) string {
	host, port, _ := net.SplitHostPort(cmp.Or(c.Advertise, declared, ":0"))
	if !isLoopback(host) {
		host = ""
	}
	return cmp.Or(c.Listen, net.JoinHostPort(host, port))
}

func (n *service) listenForLinks(site topology.Site) (net.PacketConn, error) {
	address := n.config.linkAddress(site.Address)
	conn, err := n.config.Network.ListenPacket(address)
	if err != nil {
		return nil, fmt.Errorf(`listen for other sites on %s: %w; choose another address with "listen"`, address, err)
	}
	n.listeners.Link = conn.LocalAddr().String()
	return conn, nil
}

// listenForTCPLinks opens the TCP port with the same number as the UDP one, unless the site only dials out.
// It lets the client listeners go first, in case one of them was given that number.
func (n *service) listenForTCPLinks(ctx context.Context, site topology.Site) (net.Listener, error) {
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
