package demo

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"

	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/topology"
)

const replicatedText = `network = "demo"
site.hq.replicas = { a = %q, b = %q, c = %q }

[[queue]]
name = "ledger"
type = "quorum"
dedupe = true
`

// replicatedSite is three replicas in this process.
type replicatedSite struct {
	dir      string
	replicas []*replicaMachine
}

type replicaMachine struct {
	name, dir string
	port      net.Listener // bound before the first start, because the topology must name it
	node      *node.Node
	listeners node.Listeners
	dead      atomic.Bool // nothing that it sends arrives
}

func startReplicas() (_ *replicatedSite, err error) {
	s := new(replicatedSite)
	if s.dir, err = os.MkdirTemp("", "ferry-demo-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.close())
		}
	}()
	var addresses []any
	for range 3 {
		port, err := net.Listen("tcp", anyLoopbackPort)
		if err != nil {
			return nil, err
		}
		s.replicas, addresses = append(s.replicas, &replicaMachine{port: port}), append(addresses, port.Addr())
	}
	network, problems := topology.Parse("demo.toml", fmt.Appendf(nil, replicatedText, addresses...))
	if network == nil {
		return nil, fmt.Errorf("the demo's topology is wrong: %v", problems)
	}
	folders, err := node.Init(network, s.dir)
	for i := 0; i < len(folders) && err == nil; i++ {
		s.replicas[i].name, s.replicas[i].dir = folders[i].Replica, folders[i].Dir
		err = s.replicas[i].start()
	}
	return s, err
}

func (m *replicaMachine) start() (err error) {
	m.node, err = node.Start(node.Config{Dir: m.dir, AMQP: anyLoopbackPort, HTTP: "off", Network: node.Network{
		ListenPacket: func(string) (net.PacketConn, error) { return net.ListenPacket("udp", anyLoopbackPort) }, // there is no other site
		ListenLink:   func(string) (net.Listener, error) { return mortalListener{m.port, &m.dead}, nil },
		DialLink: func(ctx context.Context, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
			return mortalConn{conn, &m.dead}, err
		},
	}})
	if err == nil {
		m.listeners = m.node.Status().Listeners
	}
	return err
}

func (m *replicaMachine) restart() (err error) {
	if err := m.node.Close(); err != nil {
		return err
	}
	if m.port, err = net.Listen("tcp", m.listeners.Link); err != nil {
		return err
	}
	m.dead.Store(false)
	return m.start()
}

// leader is nil during an election.
func (s *replicatedSite) leader() *replicaMachine {
	for _, m := range s.replicas {
		if _, leads := m.node.Leading(); leads && !m.dead.Load() {
			return m
		}
	}
	return nil
}

func (s *replicatedSite) close() (err error) {
	for _, m := range s.replicas {
		if m.node != nil {
			err = errors.Join(err, m.node.Close())
		} else if m.port != nil {
			_ = m.port.Close()
		}
	}
	return errors.Join(err, os.RemoveAll(s.dir))
}

type mortalListener struct {
	net.Listener
	dead *atomic.Bool
}

func (l mortalListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return mortalConn{conn, l.dead}, err
}

// mortalConn falls silent when its machine dies, as a real one does.
type mortalConn struct {
	net.Conn
	dead *atomic.Bool
}

func (c mortalConn) Write(data []byte) (int, error) {
	if c.dead.Load() {
		return len(data), nil
	}
	return c.Conn.Write(data)
}
