package federation

import (
	"net"

	"github.com/ferrymq/ferry/federation/internal/replicas"
	"github.com/ferrymq/ferry/federation/internal/rollout"
	"github.com/ferrymq/ferry/topology"
)

// The replicas of a site reach each other without a Member, since only their leader has one.
type (
	// Roster is what one machine knows of its site's replicas.
	Roster = replicas.Roster
	// RosterView is a Roster at one moment.
	RosterView = replicas.View
	// ReplicaEndpoint makes and takes a machine's connections to the other replicas.
	ReplicaEndpoint = replicas.Endpoint
	// ReplicaConn is one of those connections.
	ReplicaConn = replicas.Conn
)

// What a connection between replicas is for.
const (
	ForRaft   = replicas.ForRaft
	ForClient = replicas.ForClient
	ForCheck  = replicas.ForCheck
)

// TopologyKey is where a site's store holds the signed topology in force.
const TopologyKey = rollout.CurrentKey

// NewRoster reads a site's folder, and goes by the topology that it was made with.
func NewRoster(dir string) (*Roster, error) { return replicas.NewRoster(dir) }

// CheckReplicas returns the error that signing a topology after the current one would give for its changes of replicas.
func CheckReplicas(m *Member, next *topology.Topology) error {
	current, _ := m.mesh.Versions()
	return current.CheckMachines(next)
}

// OverhearReplicas wraps the link port of a site that is one machine, so that it learns from any replica that dials it.
func OverhearReplicas(port net.Listener, endpoint func() *ReplicaEndpoint) net.Listener {
	return replicas.Overhear(port, endpoint)
}
