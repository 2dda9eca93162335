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
	"sync/atomic"

	"github.com/ferrymq/ferry/node/internal/logs"
)

// Node is a running site, or one of its replicas.
type Node struct {
	log     *logs.Log
	service atomic.Pointer[service] // nil at a replica that does not lead

	stop context.CancelFunc
	done chan struct{}
	err  error
}

// Start opens the site's data, and returns once clients are served. It does not wait for the network.
func Start(config Config) (*Node, error) {
	n := &Node{log: logs.New(cmp.Or(config.Logger, slog.New(slog.DiscardHandler)).Handler()), done: make(chan struct{})}
	config.Network, config.Logger = config.Network.orSystem(), n.log.Logger()
	s, err := startService(config, n.log)
	if err != nil {
		n.log.Close()
		return nil, err
	}
	n.service.Store(s)
	var ctx context.Context
	ctx, n.stop = context.WithCancel(context.Background())
	go func() {
		select {
		case <-s.store.Failed():
			config.Logger.Error("the store has failed, so this node stops", "error", s.store.Health().Err)
		case <-ctx.Done():
		}
		n.err = s.Close()
		n.log.Close()
		close(n.done)
	}()
	return n, nil
}

// Leading reports whether this node runs its site's broker now, and under which Raft term. A site of one machine always does, under term 0.
func (n *Node) Leading() (term uint64, ok bool) { return 0, n.service.Load() != nil }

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
