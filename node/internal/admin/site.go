// Package admin implements each thing that an operator can ask of a site, once: status, audit, topology changes,
// parked messages, link overrides, traces and backups. It knows nothing of HTTP. Its subpackages (api, management,
// metrics and console) are views that parse a request, call a Site and format the answer, and node.Node forwards to it too.
//
// Every operation also works on a stand-alone broker, or says why it does not apply there.
package admin

import (
	"errors"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/connector"
	"github.com/ferrymq/ferry/node/internal/forward"
	"github.com/ferrymq/ferry/node/internal/limits"
	"github.com/ferrymq/ferry/node/internal/logs"
	"github.com/ferrymq/ferry/node/internal/parking"
	"github.com/ferrymq/ferry/node/internal/status"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// diskStalledAfter is how long a write may take before the disk counts as stalled.
const diskStalledAfter = 10 * time.Second

// ErrStandalone is the error of an operation that needs a topology.
var ErrStandalone = errors.New(`this is a stand-alone broker, with no topology; make a network with "ferry init"`)

// Parts are the running pieces of a node. The node owns them, and closes them.
type Parts struct {
	Dir, Version     string
	Listeners        status.Listeners
	LocalUsers       []topology.User // of a stand-alone broker
	Started, Stopped <-chan struct{}

	Log         *logs.Log
	Store       *store.Store
	Broker      *broker.Broker
	Gate        *auth.Gate
	Limits      *limits.Limits
	Issuer      *auth.Issuer      // nil without tokens
	Certificate *auth.Certificate // nil without TLS

	// These are nil in a stand-alone broker.
	Forwarder  *forward.Forwarder
	Member     *federation.Member
	Connectors *connector.Pumps

	// Replication describes the site's replicas, if it has any. It may be nil.
	Replication func() status.Replication
}

// Site runs the admin operations on one node. It is safe for concurrent use.
type Site struct {
	Parts
	parked *parking.Manager
	onsets *status.Onsets // guarded by the store's lock; nil until the first status
}

// New starts nothing; see Monitor.
func New(parts Parts) *Site {
	s := &Site{Parts: parts}
	s.parked = parking.NewManager(s.Store, s.Broker.Vhosts.Parking(), parkedRouter{s}, s.Stopped)
	return s
}

// Name is the site's name, or "standalone".
func (s *Site) Name() string {
	if s.Member == nil {
		return status.Standalone
	}
	return s.Member.Site()
}

// Network is the network's name, or empty for a stand-alone broker.
func (s *Site) Network() string {
	if s.Member == nil {
		return ""
	}
	return s.Member.Current().Topology.Network()
}

// Users lists who may log in with a password or a certificate.
func (s *Site) Users() []topology.User {
	if s.Member == nil {
		return s.LocalUsers
	}
	return s.Member.Users()
}

// Declares reports whether the topology has a site of that name.
func (s *Site) Declares(site string) (declared bool) {
	if s.Member != nil {
		_, declared = s.Member.Current().Topology.Site(site)
	}
	return declared
}

// CheckReady says why the node cannot take messages, if it cannot. Links do not count, since every site works alone.
// Anyone may read the answer, so it names no path or cause.
func (s *Site) CheckReady() error {
	select {
	case <-s.Started:
	default:
		return errors.New("the node is starting")
	}
	switch health := s.Store.Health(); {
	case health.Err != nil || health.Failing != nil:
		return errors.New("the disk is failing")
	case health.Waiting > diskStalledAfter:
		return errors.New("the disk does not answer")
	case health.Full:
		return errors.New("the disk is full")
	case s.Replication != nil && s.Replication().Fault != "":
		return errors.New("no quorum: too few replicas store what the leader sends")
	case s.Broker.Vhosts.AtDiskLimit():
		return errors.New("the node has reached its disk limit")
	}
	return nil
}

// ConnectionsByClient finds the connection behind each of the broker's clients. Shovels and HTTP polls have none.
func (s *Site) ConnectionsByClient() map[*broker.Client]auth.Connection {
	connections := map[*broker.Client]auth.Connection{}
	for _, each := range s.Gate.Connections() {
		connections[each.Client] = each
	}
	return connections
}
