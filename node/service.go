package node

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/admin"
	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/connector"
	"github.com/ferrymq/ferry/node/internal/directory"
	"github.com/ferrymq/ferry/node/internal/forward"
	"github.com/ferrymq/ferry/node/internal/gateway"
	"github.com/ferrymq/ferry/node/internal/limits"
	"github.com/ferrymq/ferry/node/internal/logs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/replication"
	"github.com/ferrymq/ferry/node/internal/status"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// service is a site at work: its broker, its links and its front ends, on one store. Its parts stop in the
// reverse of the order in which they started. A replica has one only while it leads.
type service struct {
	config      Config
	listeners   Listeners
	log         *logs.Log
	store       *store.Store
	broker      *broker.Broker
	sessions    *broker.Sessions
	gate        *auth.Gate
	limits      *limits.Limits
	directory   directory.Directory
	admin       *admin.Site
	issuer      *auth.Issuer       // nil without tokens
	certificate *auth.Certificate  // nil without TLS
	forwarder   *forward.Forwarder // nil if stand-alone
	member      *federation.Member // nil if stand-alone
	pumps       *connector.Pumps   // nil if stand-alone

	term        *replication.Term // nil unless it is a replica's
	backend     *gateway.Backend  // takes a replica's clients
	farewell    string            // why it stops, if clients should know
	replication func() status.Replication
	onTopology  func(*store.Tx, topology.Site)

	closers []func() error // in the order of starting
	closing sync.Once
	started chan struct{}
	done    chan struct{}
	err     error
}

func (n *Node) newService() *service {
	return &service{config: n.config, log: n.log, certificate: n.certificate, started: make(chan struct{}), done: make(chan struct{})}
}

// start returns once clients are served. It does not wait for the network.
func (n *service) start() error {
	for _, step := range []func() error{
		n.openStore, n.openGate, n.loadLimits, n.join, n.openSessions,
		n.prepareDirectory, n.serveClients, n.announceAddresses, n.startConnectors, n.startMonitor,
	} {
		if err := step(); err != nil {
			_ = n.Close()
			return err
		}
	}
	close(n.started)
	return nil
}

// check refuses a wrong folder or setting before anything is written.
func (n *Node) check() error {
	if durability := n.config.Durability; durability != "" {
		if err := new(Config).Set("durability", durability); err != nil {
			return err
		}
	}
	if err := n.checkAccess(); err != nil {
		return err
	}
	if n.config.Standalone {
		if n.config.Listen != "" || n.config.Advertise != "" {
			return errors.New(`a stand-alone broker has no links, so "listen" and "advertise" do not apply; run a site folder from "ferry init"`)
		}
		return nil
	}
	if advertise := n.config.Advertise; advertise != "" {
		if host, port, err := net.SplitHostPort(advertise); err != nil || host == "" || port == "" || port == "0" {
			return fmt.Errorf("cannot advertise %q: give the HOST:PORT where other sites reach this one", advertise)
		}
	}
	return nil
}

func (c *Config) folder() replication.Folder {
	return replication.Folder{Dir: c.Dir, Data: c.DataDir(), Store: store.Options{
		Disk: c.Disk, Clock: c.Clock, Logger: c.Logger, SyncDelay: c.SyncDelay, SyncBytes: c.SyncBytes,
	}}
}

func (n *service) openStore() (err error) {
	if folder := n.config.folder(); n.term != nil {
		n.store = n.term.Store
	} else if n.store, err = store.Open(folder.Data, folder.Store); err != nil {
		return err
	} else {
		n.closers = append(n.closers, n.store.Close)
	}
	if n.broker, err = broker.New(n.store, n.config.Logger); err != nil {
		return err
	}
	n.onClose(n.broker.Close)
	n.broker.Vhosts.SetDurability(cmp.Or(message.Durability(n.config.Durability), message.Sync))
	return nil
}

func (n *service) loadLimits() (err error) {
	n.limits, err = limits.Load(n.store, n.broker, n.config.Logger, n.done, n.config.Limits, n.config.Standalone)
	return err
}

// newAdmin needs the listeners to be bound, since the status shows their addresses.
func (n *service) newAdmin() *admin.Site {
	return admin.New(admin.Parts{
		Dir: n.config.Dir, Version: Version, Listeners: n.listeners, LocalUsers: n.config.Users, Started: n.started, Stopped: n.done,
		Log: n.log, Store: n.store, Broker: n.broker, Gate: n.gate, Limits: n.limits, Issuer: n.issuer, Certificate: n.certificate,
		Forwarder: n.forwarder, Member: n.member, Connectors: n.pumps, Replication: n.replication,
	})
}

// startConnectors comes after the front ends, so that the connectors stop while the broker can still take their acknowledgements.
func (n *service) startConnectors() error {
	if n.pumps != nil {
		n.pumps.Recover()
		n.pumps.Start()
		n.onClose(n.pumps.Close)
	}
	return nil
}

// startMonitor comes last, since a status reads all that the other steps have set up.
func (n *service) startMonitor() error {
	n.onClose(n.admin.Monitor())
	return nil
}

func (n *service) onClose(stop func()) {
	n.closers = append(n.closers, func() error {
		stop()
		return nil
	})
}

// Close stops the service and syncs its data.
func (n *service) Close() error {
	first := false
	n.closing.Do(func() { first = true })
	if first {
		for _, closer := range slices.Backward(n.closers) {
			n.err = errors.Join(n.err, closer())
		}
		if n.store != nil {
			select {
			case <-n.store.Failed():
				n.err = fmt.Errorf("the store has failed: %w", n.store.Health().Err)
			default:
			}
		}
		close(n.done)
	}
	<-n.done
	return n.err
}
