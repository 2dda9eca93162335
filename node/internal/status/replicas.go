package status

import (
	"cmp"
	"fmt"

	"github.com/ferrymq/ferry/federation"
)

// The roles of a replica.
const (
	Leader      = "leader"
	Follower    = "follower"
	Learner     = "learner" // it is catching up, and has no vote yet
	Unreachable = "unreachable"
)

// behindBytes is the lag at which a follower no longer counts as keeping up.
const behindBytes = 64 << 20

// Replication is the state of a site's replicas. It is empty at a site of one machine.
type Replication struct {
	Replica  string    `json:"replica,omitempty"` // the one whose view this is: the leader, if there is one
	Term     uint64    `json:"term,omitempty"`    // Raft's, which grows with each election
	Replicas []Replica `json:"replicas,omitempty"`

	Fault        string  `json:"-"` // why the site confirms nothing
	FaultSeconds float64 `json:"-"` // how long that has been so
	Removed      bool    `json:"-"` // the topology no longer lists this replica
	Growing      bool    `json:"-"` // the site is still one machine
}

// Replica is one machine of a replicated site.
type Replica struct {
	Name     string `json:"name"`
	Role     string `json:"role"`
	Address  string `json:"address,omitempty"`
	LagBytes int64  `json:"lag_bytes"`       // how much of the log it lacks
	Fault    string `json:"fault,omitempty"` // what is wrong with it, if that is known

	RoleSeconds float64 `json:"-"` // how long this machine has seen it in that role
}

// Unavailable says why a replica has no leader to serve its clients. Anyone may read it, so it names no address or path.
func (r Replication) Unavailable() string {
	voters := 0
	for _, each := range r.Replicas {
		if each.Role == Leader || each.Role == Follower {
			voters++
		}
	}
	switch needed := len(r.Replicas)/2 + 1; {
	case r.Removed:
		return fmt.Sprintf("replica %s has been removed from its site", r.Replica)
	case voters < needed:
		return fmt.Sprintf("no quorum: replica %s is in touch with %d of %d voting replicas, itself included, and needs %d to confirm anything",
			r.Replica, voters, len(r.Replicas), needed)
	}
	return fmt.Sprintf("replica %s cannot reach a leader yet", r.Replica)
}

// AddReplication adds the replicas and their problems. Serving says whether this machine runs the site's broker.
func (s *Status) AddReplication(r Replication, serving bool) {
	s.Replication = r
	switch {
	case r.Removed && !serving:
		p := s.Raise(ReplicaRemoved, "the topology no longer lists replica %s of %s", r.Replica, s.Site)
		p.Subject, p.ForSeconds = federation.Subject{Name: r.Replica}, r.FaultSeconds
		return
	case r.Fault != "":
		s.Raise(NoQuorum, "%s confirms nothing at replica %s: %s", s.Site, r.Replica, r.Fault).ForSeconds = r.FaultSeconds
	}
	for _, each := range r.Replicas {
		var p *federation.Problem
		switch {
		case each.Role == Unreachable && r.Growing:
			p = s.Raise(ReplicaUnreachable, "%s stays one machine until replica %s answers: %s", s.Site, each.Name, each.Fault)
		case each.Role == Unreachable:
			p = s.Raise(ReplicaUnreachable, "replica %s of %s cannot be reached from %s: %s", each.Name, s.Site, r.Replica, cmp.Or(each.Fault, "it does not answer"))
		case each.Role == Learner:
			p = s.Raise(ReplicaBehind, "replica %s of %s has no vote yet: %s", each.Name, s.Site, cmp.Or(each.Fault, "it is catching up"))
		case each.Fault != "":
			p = s.Raise(ReplicaFailing, "replica %s of %s: %s", each.Name, s.Site, each.Fault)
		case each.LagBytes > behindBytes:
			p = s.Raise(ReplicaBehind, "replica %s of %s is %d MiB behind the leader", each.Name, s.Site, each.LagBytes>>20)
		default:
			continue
		}
		if p.Subject = (federation.Subject{Name: each.Name}); each.Role == Unreachable || each.Role == Learner {
			p.ForSeconds = each.RoleSeconds
		}
	}
}
