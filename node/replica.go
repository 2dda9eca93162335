package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/gateway"
	"github.com/ferrymq/ferry/node/internal/replication"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// replicaNode is a node that runs as a replica. It holds the listeners, which outlast each term's service.
type replicaNode struct {
	*Node
	life      *replication.Replica
	roster    *federation.Roster
	listeners Listeners
	gateway   *gateway.Gateway
	standby   *service
}

func (n Network) replicaEndpoint(roster *federation.Roster) *federation.ReplicaEndpoint {
	return &federation.ReplicaEndpoint{Roster: roster, Resolve: n.Resolve, DialTCP: n.DialLink}
}

func (n *Node) startReplica(roster *federation.Roster) (_ *replicaNode, err error) {
	r := &replicaNode{Node: n, roster: roster}
	port, err := r.listenForReplicas()
	if err != nil {
		return nil, err
	}
	opened, err := bindClients(&n.config, n.certificate, &r.listeners)
	var standby *gateway.Backend
	if err == nil {
		standby, err = r.startStandby()
	}
	if err != nil {
		opened.close()
		return nil, errors.Join(err, port.Close())
	}
	endpoint := n.config.Network.replicaEndpoint(roster)
	r.gateway = gateway.New(gateway.Config{Standby: standby, Listeners: r.listeners, Dial: func(ctx context.Context, name string) (net.Conn, error) {
		return endpoint.Dial(ctx, name, federation.ForClient)
	}})
	r.life = replication.New(replication.Config{
		Folder: n.config.folder(), Endpoint: endpoint, Port: port, Gateway: r.gateway, Logger: n.config.Logger, Lead: r.lead,
	})
	n.replica.Store(r)
	n.service.Store(nil)
	if err := r.life.Start(); err != nil {
		opened.close()
		return nil, errors.Join(err, r.closeClients())
	}
	r.gateway.ServeHTTP(newHTTPServer(n.config.Logger), opened["http"])
	delete(opened, "http")
	for protocol, listeners := range opened {
		for _, listener := range listeners {
			r.gateway.Serve(protocol, listener)
		}
	}
	return r, nil
}

// listenForReplicas opens the TCP side of the link address. Only the leader holds the UDP side, so that other sites find no follower.
func (r *replicaNode) listenForReplicas() (net.Listener, error) {
	network, address := r.config.Network, r.config.linkAddress(r.roster.View().Self.Address)
	if network.ListenLink == nil || network.DialLink == nil {
		return nil, errors.New("replicas talk over TCP, so their Network needs ListenLink and DialLink")
	}
	port, err := network.ListenLink(address)
	if err != nil {
		return nil, fmt.Errorf(`listen for other replicas on %s: %w; choose another address with "listen"`, address, err)
	}
	r.listeners.Link = port.Addr().String()
	return port, nil
}

func (r *replicaNode) lead(term replication.Term) (replication.Service, error) {
	s := r.newService()
	s.term, s.listeners, s.replication = &term, r.listeners, r.life.Status
	s.onTopology = func(tx *store.Tx, _ topology.Site) { tx.AfterSync(func(*store.Tx) { term.Adopted.Raise() }) }
	s.config.Listen, s.config.Advertise = r.listeners.Link, cmp.Or(r.config.Advertise, r.roster.View().Self.Address)
	s.config.Network.ListenLink = func(string) (net.Listener, error) { return term.Links, nil }
	if err := s.start(); err != nil {
		return replication.Service{}, err
	}
	r.service.Store(s)
	return replication.Service{Backend: s.backend, Member: s.member, Stop: func() {
		r.service.Store(nil)
		if s.farewell = "the leadership is moving to another replica; reconnect"; errors.Is(term.Store.Health().Err, store.ErrDeposed) {
			s.farewell = "no quorum follows this replica any more; reconnect, and resend what was not confirmed"
		}
		_ = s.Close() // the store of a deposed leader has failed, as it should
	}}, nil
}

func (n *service) termNumber() uint64 {
	if n.term == nil {
		return 0
	}
	return n.term.Number
}

// run returns once the replica has stopped, and says whether the node is to go on as a whole site.
func (r *replicaNode) run(ctx context.Context) (alone bool, err error) {
	select {
	case <-r.life.Alone():
		alone = true
	case <-r.life.Failed():
		r.config.Logger.Error("the store has failed, so this replica stops")
	case <-ctx.Done():
	}
	if err := errors.Join(r.life.Close(), r.closeClients()); err != nil || !alone {
		return false, err
	}
	r.config.Logger.Info("the site is one machine again")
	return true, r.config.folder().Dissolve()
}

func (r *replicaNode) closeClients() error {
	r.gateway.Close()
	return r.standby.Close()
}
