package scenario

import (
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/topology"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// These stand for whichever replica has the role when a fault starts, unless one has that name.
const (
	Leader   = "leader"
	Follower = "follower"
)

// Replicas returns the names of a site's replicas, or nil for a single machine.
func (s *Scenario) Replicas(site string) []string {
	for _, t := range s.Topologies() {
		if declared, listed := t.Site(site); listed {
			return replicaNames(declared)
		}
	}
	return nil
}

func replicaNames(site topology.Site) (names []string) {
	for _, replica := range site.Replicas {
		names = append(names, replica.Name)
	}
	return names
}

// On returns the fault narrowed to some replicas of its sites.
func (f Fault) On(replicas ...string) Fault {
	f.Replicas, f.Subject = replicas, f.Subject+" ("+strings.Join(replicas, ", ")+")"
	return f
}

// narrow makes most drawn faults at a replicated site strike one of its machines.
func (s *Scenario) narrow(f Fault, choices []string, earlier []Fault, random *rand.Rand) Fault {
	site := f.Sites[0]
	if s.Replicas(site) == nil {
		return f
	}
	if f.Kind == Clone {
		f.Kind = Crash
	}
	if !slices.Contains(faultKeys[f.Kind], "replica") || choices == nil && random.IntN(3) == 0 {
		return f
	}
	if choices == nil {
		choices = []string{Leader, Leader, Follower}
	}
	// A second wipe might come before the first replica has caught up, and only an operator can mend a lost majority.
	wipedBefore := slices.ContainsFunc(earlier, func(other Fault) bool {
		return other.Kind == Wipe && other.Replicas != nil && slices.Contains(other.Sites, site)
	})
	switch {
	case f.Kind == Wipe && wipedBefore:
		f.Kind = PowerCut
	case f.Kind == Isolate && random.IntN(2) == 0:
		f.Kind = Split
	}
	return f.On(choices[random.IntN(len(choices))])
}

func (r *reader) readReplicaFault(fault *Fault, entry tomlfile.Value) {
	if fault.Kind == Split {
		entry.Require("replica", `"leader"`)
	}
	if replicas := r.readReplicas(entry.Get("replica"), fault.Sites); replicas != nil {
		*fault = fault.On(replicas...)
	}
	if fault.Kind == Clone && slices.ContainsFunc(fault.Sites, func(site string) bool { return r.Replicas(site) != nil }) {
		entry.Get(string(Clone)).Report("a replicated site cannot be cloned in the simulator", "name a site that is one machine")
	}
}

// readReplicas reads names and roles that each of the sites must have.
func (r *reader) readReplicas(value tomlfile.Value, sites []string) (replicas []string) {
	if value.Exists() && len(value.List()) == 0 {
		value.Report("this names no replica", `write a name, "leader" or "follower"`)
	}
	for _, item := range value.List() {
		for _, site := range sites {
			names := r.Replicas(site)
			if names == nil {
				item.Report(site+" has no replicas", `remove "replica", or name only replicated sites`)
				return nil
			}
			if _, known := item.Choice(append(names, Leader, Follower)...); !known {
				return nil
			}
		}
		name, _ := item.Text()
		replicas = append(replicas, name)
	}
	return replicas
}

func (r *reader) requireSameReplicas(file tomlfile.Value, applied *topology.Topology) {
	for _, site := range applied.Sites() {
		known := slices.ContainsFunc(r.Topologies(), func(t *topology.Topology) bool { return Lists(t, site.Name) })
		if known && !slices.Equal(r.Replicas(site.Name), replicaNames(site)) {
			file.Report("this changes the replicas of "+site.Name+", which the simulator cannot do", "give the site the same replicas in both topologies")
		}
	}
}
