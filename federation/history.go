package federation

import (
	"iter"
	"slices"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/topology"
)

// ownLanes are those that every site has, whatever its rules.
var ownLanes = []string{SignalLane, RetainedLane, UnverifiedLane, "~reply", "~subscription"}

// earlier gives the topologies under which a backlog may have been stamped, other than a version's own.
func (m *Member) earlier(version *identity.Version) iter.Seq[*topology.Topology] {
	return func(yield func(*topology.Topology) bool) {
		// The one that ran here before is not among the version's ancestors if it lost to a conflicting one.
		if _, previous := m.mesh.Versions(); previous != nil && version.Supersedes(previous.Ref()) && !yield(previous.Topology) {
			return
		}
		version.Earlier()(yield)
	}
}

// knownLanes returns a test of whether a version, or an earlier one, gives an origin a lane. It belongs to the store's lock.
func (m *Member) knownLanes(version *identity.Version) func(origin, lane string) bool {
	type siteIn struct {
		topology *topology.Topology
		site     string
	}
	found := map[siteIn][]topology.Lane{}
	gives := func(t *topology.Topology, origin, lane string) bool {
		if _, declared := t.Site(origin); !declared || slices.Contains(ownLanes, lane) {
			return declared
		}
		lanes, cached := found[siteIn{t, origin}]
		if !cached {
			part := t.SiteConfig(origin)
			lanes = slices.Clone(part.Lanes)
			for _, vhost := range part.Vhosts { // each has its own for replies and subscriptions
				lanes = append(lanes, topology.Lane{Name: "~reply@" + vhost}, topology.Lane{Name: "~subscription@" + vhost})
			}
			found[siteIn{t, origin}] = lanes
		}
		return slices.ContainsFunc(lanes, func(each topology.Lane) bool { return each.Name == lane })
	}
	return func(origin, lane string) bool {
		if gives(version.Topology, origin, lane) {
			return true
		}
		for t := range m.earlier(version) {
			if gives(t, origin, lane) {
				return true
			}
		}
		return false
	}
}
