package replicatest

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"

	"github.com/ferrymq/ferry/store/replica"
)

// Network connects replicas in memory. What is sent to or from one that is cut off vanishes without an error.
type Network struct {
	mu        sync.Mutex
	listeners map[string]chan arrival
	cut       map[string]bool
}

type arrival struct {
	conn net.Conn
	from string
}

// Cut separates a replica from all others, or ends that.
func (n *Network) Cut(name string, cut bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.cut == nil {
		n.cut = map[string]bool{}
	}
	n.cut[name] = cut
}

// Attach returns a replica's end of the network, in place of any earlier one.
func (n *Network) Attach(name string) replica.Transport {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.listeners == nil {
		n.listeners = map[string]chan arrival{}
	}
	n.listeners[name] = make(chan arrival)
	return endpoint{n, name, n.listeners[name]}
}

// reach returns where connections from one replica to another arrive, or nil if they do not.
func (n *Network) reach(from, to string) chan arrival {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.cut[from] || n.cut[to] {
		return nil
	}
	return n.listeners[to]
}

type endpoint struct {
	network  *Network
	name     string
	arrivals chan arrival
}

func (e endpoint) Dial(ctx context.Context, name string) (net.Conn, error) {
	arrivals := e.network.reach(e.name, name)
	if arrivals == nil {
		return nil, errors.New("no route")
	}
	near, far := net.Pipe()
	open := func() bool { return e.network.reach(e.name, name) != nil }
	select {
	case arrivals <- arrival{&lossyConn{Conn: far, open: open}, e.name}:
		return &lossyConn{Conn: near, open: open}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (e endpoint) Accept(ctx context.Context) (net.Conn, string, error) {
	select {
	case a := <-e.arrivals:
		return a.conn, a.from, nil
	case <-ctx.Done():
		return nil, "", ctx.Err()
	}
}

// lossyConn carries nothing more once it has lost something.
type lossyConn struct {
	net.Conn
	open func() bool
	lost bool
}

func (c *lossyConn) Write(data []byte) (int, error) {
	if c.lost = c.lost || !c.open(); c.lost {
		return io.Discard.Write(data)
	}
	return c.Conn.Write(data)
}
