// Package node runs one Ferry site, or one replica of it: its store, its broker, its links to other
// sites and its client listeners. A Go program can embed one with Start.
//
// This package only reads the settings, wires the parts together, and starts and stops them.
// The work is done by the packages under internal.
package node

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"sync/atomic"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/logs"
	"github.com/ferrymq/ferry/node/internal/replication"
)

// Node is a running site, or one of its replicas.
type Node struct {
	config      Config
	log         *logs.Log
	certificate *auth.Certificate // nil without TLS

	service atomic.Pointer[service]     // nil at a replica that does not lead
	replica atomic.Pointer[replicaNode] // nil at a site of one machine

	stop context.CancelFunc
	done chan struct{}
	err  error
}

// phase is a node's time as a whole site, or as a replica. It returns once all that it started has stopped, and says whether the other is to follow.
type phase func(ctx context.Context) (again bool, err error)

// Start opens the site's data, and returns once clients are served. It waits neither for the network nor for other replicas.
func Start(config Config) (*Node, error) {
	n := &Node{config: config, log: logs.New(cmp.Or(config.Logger, slog.New(slog.DiscardHandler)).Handler()), done: make(chan struct{})}
	n.config.Network, n.config.Logger = config.Network.orSystem(), n.log.Logger()
	var run phase
	err := n.check()
	if err == nil {
		run, err = n.begin()
	}
	if err != nil {
		n.log.Close()
		return nil, err
	}
	var ctx context.Context
	ctx, n.stop = context.WithCancel(context.Background())
	go func() {
		defer close(n.done)
		defer n.log.Close()
		for again := true; again && n.err == nil; {
			if again, n.err = run(ctx); again && n.err == nil {
				n.keepPorts()
				run, n.err = n.begin()
			}
		}
	}()
	return n, nil
}

// begin starts whichever the folder calls for.
func (n *Node) begin() (phase, error) {
	if n.config.Standalone {
		return n.startSite()
	}
	folder := n.config.folder()
	roster, err := folder.Roster()
	if err != nil {
		return nil, err
	}
	if isReplica, err := folder.IsReplica(roster); err != nil {
		return nil, err
	} else if !isReplica {
		return n.startSite()
	}
	r, err := n.startReplica(roster)
	if err != nil {
		return nil, err
	}
	return r.run, nil
}

func (n *Node) startSite() (phase, error) {
	s, folder := n.newService(), n.config.folder()
	growth := replication.NewGrowth(func() *federation.ReplicaEndpoint {
		roster, err := folder.Roster()
		if err != nil || n.config.Network.DialLink == nil {
			s.config.Logger.Error("this site cannot reach any replicas", "error", err)
			return nil
		}
		return n.config.Network.replicaEndpoint(roster)
	})
	s.onTopology, s.replication = growth.Adopt, growth.Status
	if listen := n.config.Network.ListenLink; listen != nil {
		s.config.Network.ListenLink = func(address string) (net.Listener, error) {
			port, err := listen(address)
			if err != nil {
				return nil, err
			}
			return federation.OverhearReplicas(port, growth.Endpoint), nil
		}
	}
	if err := s.start(); err != nil {
		return nil, err
	}
	n.service.Store(s)
	n.replica.Store(nil)
	return func(ctx context.Context) (bool, error) {
		working, stop := context.WithCancel(ctx)
		defer stop()
		go func() {
			select {
			case <-s.store.Failed():
				s.config.Logger.Error("the store has failed, so this node stops", "error", s.store.Health().Err)
				stop()
			case <-working.Done():
			}
		}()
		roster := growth.Await(working)
		if err := s.Close(); err != nil || roster == nil {
			return false, err
		}
		s.config.Logger.Info("the site has replicas now, and this machine becomes one", "replica", roster.View().Self.Name)
		return true, folder.Save(roster)
	}, nil
}

// keepPorts makes the next phase listen for clients where the last one did, even if the system chose the ports.
func (n *Node) keepPorts() {
	bound := n.Status().Listeners
	for _, e := range endpoints(&n.config, &bound) {
		if _, port, _ := net.SplitHostPort(e.wanted()); port == "0" {
			*e.address = *e.bound
		}
	}
}

// Leading reports whether this node runs its site's broker now, and under which Raft term. A site of one machine always does, under term 0.
func (n *Node) Leading() (term uint64, ok bool) {
	if s := n.service.Load(); s != nil {
		return s.termNumber(), true
	}
	return 0, false
}

// Close stops the node and syncs its data. It returns what Err then does.
func (n *Node) Close() error {
	n.stop()
	<-n.done
	return n.err
}

// Done is closed once the node has stopped: by Close, or by itself because its disk failed.
func (n *Node) Done() <-chan struct{} { return n.done }

// Err says what went wrong, once Done is closed.
func (n *Node) Err() error {
	select {
	case <-n.done:
		return n.err
	default:
		return nil
	}
}
