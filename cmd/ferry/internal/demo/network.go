package demo

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync/atomic"

	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/topology"
)

const anyLoopbackPort = "127.0.0.1:0"

// The links are capped so that the drain is slow enough to watch.
const topologyText = `network = "demo"
site.hq.address = %q
site.shop = {}
site.ship = {}

[[link]]
between = [["shop", "ship"], "hq"]
bandwidth = "1Mbit"

[[exchange]]
name = "sales"
type = "topic"

[[queue]]
name = "ledger"
at = "hq"
bind = [{ exchange = "sales", key = "sale.#" }]

[[federation]]
exchange = "sales"
from = ["shop", "ship"]
to = "hq"

# The rest carries traffic only with --keep.

[[exchange]]
name = "prices"
type = "topic"

[[exchange]]
name = "stock"
type = "topic"

[[queue]]
name = "price-feed"
at = ["shop", "ship"]
bind = [{ exchange = "prices", key = "price.#" }]

[[queue]]
name = "stock-counts"
at = "hq"
bind = [{ exchange = "stock", key = "stock.#" }]
dead_letter = ""
dead_letter_key = "stock-rejected"

[[queue]]
name = "stock-rejected"
at = "hq"
max_length = 100
overflow = "drop-oldest"

[[federation]]
name = "prices-out"
exchange = "prices"
from = "hq"
to = ["shop", "ship"]

[[federation]]
name = "stock-in"
exchange = "stock"
from = ["shop", "ship"]
to = "hq"
`

var (
	siteNames = []string{"hq", "shop", "ship"}
	origins   = siteNames[1:]
)

// Network is three nodes in this process, talking over real loopback sockets.
type Network struct {
	dir     string
	sockets map[string]net.PacketConn
	Sites   map[string]*node.Node

	Cut      atomic.Bool // every packet between sites is dropped
	ShipAway atomic.Bool // only those of the ship are dropped
}

// StartNetwork starts the sites hq, shop and ship.
func StartNetwork() (*Network, error) {
	dir, err := os.MkdirTemp("", "ferry-demo-")
	if err != nil {
		return nil, err
	}
	n := &Network{dir: dir, sockets: map[string]net.PacketConn{}, Sites: map[string]*node.Node{}}
	if err := n.start(); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

func (n *Network) start() error {
	// The sockets come first, because the topology must name hq's port.
	for _, name := range siteNames {
		socket, err := net.ListenPacket("udp", anyLoopbackPort)
		if err != nil {
			return err
		}
		n.sockets[name] = socket
	}
	network, problems := topology.Parse("demo.toml", fmt.Appendf(nil, topologyText, n.sockets["hq"].LocalAddr()))
	if network == nil {
		return fmt.Errorf("the demo's topology is wrong: %v", problems)
	}
	folders, err := node.Init(network, n.dir)
	if err != nil {
		return err
	}
	for _, folder := range folders {
		cut := func() bool { return n.Cut.Load() || folder.Site == "ship" && n.ShipAway.Load() }
		wan := func(string) (net.PacketConn, error) { return cuttableSocket{n.sockets[folder.Site], cut}, nil }
		site, err := node.Start(node.Config{
			Dir: folder.Dir, AMQP: anyLoopbackPort, MQTT: anyLoopbackPort, HTTP: anyLoopbackPort,
			Network: node.Network{ListenPacket: wan}, Logger: slog.New(slog.DiscardHandler),
		})
		if err != nil {
			return fmt.Errorf("start %s: %w", folder.Site, err)
		}
		n.Sites[folder.Site] = site
	}
	return nil
}

// backlog is what the origins hold that hq has not acknowledged.
func (n *Network) backlog() (messages int64) {
	for _, origin := range origins {
		for _, backlog := range n.Sites[origin].Status().Backlogs {
			messages += backlog.Messages
		}
	}
	return messages
}

// Close stops the sites and removes their data.
func (n *Network) Close() (err error) {
	for _, site := range n.Sites {
		err = errors.Join(err, site.Close())
	}
	for _, socket := range n.sockets {
		socket.Close()
	}
	return errors.Join(err, os.RemoveAll(n.dir))
}

// cuttableSocket loses every packet while the WAN is cut, silently, as a dead line does.
type cuttableSocket struct {
	net.PacketConn
	cut func() bool
}

func (s cuttableSocket) WriteTo(packet []byte, to net.Addr) (int, error) {
	if s.cut() {
		return len(packet), nil
	}
	return s.PacketConn.WriteTo(packet, to)
}

func (s cuttableSocket) ReadFrom(packet []byte) (int, net.Addr, error) {
	for {
		if size, from, err := s.PacketConn.ReadFrom(packet); err != nil || !s.cut() {
			return size, from, err
		}
	}
}

// SetReadBuffer keeps QUIC from warning of a socket that it cannot tune. The demo's trickle needs no tuning.
func (cuttableSocket) SetReadBuffer(int) error { return nil }

// SetWriteBuffer is as SetReadBuffer.
func (cuttableSocket) SetWriteBuffer(int) error { return nil }
