package node

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"path/filepath"
	"time"

	"github.com/ferrymq/ferry/node/internal/archive"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// Config says how to run one node. An empty address takes its default, and a client listener may be "off".
type Config struct {
	Dir        string // the site's folder; the node needs to write only to DataDir
	Data       string // the data folder; default: data/ within Dir
	Standalone bool   // run a lone broker, which needs no site identity in Dir

	Listen    string // UDP and TCP, for links and gossip; default: the port of the site's address
	Advertise string // where other sites dial this one; default: the site's address
	AMQP      string // default: 127.0.0.1:5672
	AMQPS     string // AMQP over TLS; default: off
	MQTT      string // default: off
	MQTTS     string // default: off
	STOMP     string // default: off; STOMP over WebSocket uses the HTTP listeners either way
	STOMPS    string // default: off
	HTTP      string // default: 127.0.0.1:15672
	HTTPS     string // default: off

	MQTTOptions MQTTOptions
	Limits      []topology.Limit // they override the topology's

	TLS   TLS // for every listener that has it
	JWT   JWT
	Users []topology.User // of a stand-alone broker; a site has those of its topology

	// ClientAddresses are the URLs that other sites tell their clients of, such as "amqps://hub.example.com:5671".
	// Nil means the listeners that can be reached at the site's address, and an empty list means none.
	ClientAddresses []string

	// Durability applies where neither a message nor its queue chooses: "sync" (the
	// default), "relaxed" or "transient". Relaxed messages are synced after SyncDelay
	// (200 ms), or sooner once SyncBytes of them wait.
	Durability string
	SyncDelay  time.Duration
	SyncBytes  int64

	// Clock reads the wall clock; nil is the operating system's, by which clients' certificates are judged either way.
	Clock func() time.Time

	Network Network
	Disk    store.Disk   // nil: the operating system's
	Logger  *slog.Logger // nil: no logs

	// ObserveTransforms is for the simulator. If set, it is called each time that a broker starts here.
	ObserveTransforms func() TransformObserver
}

// DataDir is the folder that holds all that the node writes, but for the list of replicas, which goes in Dir if it can.
func (c Config) DataDir() string { return cmp.Or(c.Data, filepath.Join(c.Dir, archive.DataFolder)) }

// Network is how a node reaches the outside. A nil function means the operating system's.
type Network struct {
	ListenPacket func(address string) (net.PacketConn, error)
	Listen       func(address string) (net.Listener, error)
	Resolve      func(ctx context.Context, hostPort string) ([]net.Addr, error)
	Dial         func(ctx context.Context, hostPort string) (net.Conn, error) // TCP, to outside brokers and the issuer of tokens

	// ListenLink and DialLink carry links over TCP; DialLink is given what Resolve returned. They are the
	// operating system's only if ListenPacket is, so that links never go round a network that was supplied.
	ListenLink func(address string) (net.Listener, error)
	DialLink   func(ctx context.Context, address string) (net.Conn, error)
}

func (n Network) orSystem() Network {
	if n.ListenPacket == nil {
		n.ListenPacket = func(address string) (net.PacketConn, error) { return net.ListenPacket("udp", address) }
		if n.ListenLink == nil {
			n.ListenLink = func(address string) (net.Listener, error) { return net.Listen("tcp", address) }
		}
		if n.DialLink == nil {
			n.DialLink = dial
		}
	}
	if n.Listen == nil {
		n.Listen = func(address string) (net.Listener, error) { return net.Listen("tcp", address) }
	}
	if n.Resolve == nil {
		n.Resolve = resolve
	}
	if n.Dial == nil {
		n.Dial = dial
	}
	return n
}

func resolve(ctx context.Context, hostPort string) ([]net.Addr, error) {
	host, service, err := net.SplitHostPort(hostPort)
	if err != nil {
		return nil, err
	}
	port, err := net.DefaultResolver.LookupPort(ctx, "udp", service)
	if err != nil {
		return nil, err
	}
	found, err := net.DefaultResolver.LookupIPAddr(ctx, host)
	addresses := make([]net.Addr, len(found))
	for i, ip := range found {
		addresses[i] = &net.UDPAddr{IP: ip.IP, Zone: ip.Zone, Port: port}
	}
	return addresses, err
}

func dial(ctx context.Context, hostPort string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", hostPort)
}
