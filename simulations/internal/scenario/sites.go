package scenario

import (
	"slices"

	"github.com/ferrymq/ferry/topology"
)

// Topologies returns the first topology, and then those that faults apply.
func (s *Scenario) Topologies() []*topology.Topology {
	all := []*topology.Topology{s.Topology}
	for _, fault := range s.Faults {
		if fault.Topology != nil {
			all = append(all, fault.Topology)
		}
	}
	return all
}

// SiteNames returns the names of all sites, sorted. Those that are added or retired part-way are among them.
func (s *Scenario) SiteNames() []string {
	var names []string
	for _, t := range s.Topologies() {
		for _, site := range t.Sites() {
			names = append(names, site.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// selectSites returns the sites that a term matches in any of the topologies, some perhaps twice.
func (s *Scenario) selectSites(term string) (sites []string) {
	for _, t := range s.Topologies() {
		selected, _ := t.Select(term) // its only error is that nothing matches
		sites = append(sites, selected...)
	}
	return sites
}

// addMachines gives the default machine to each of a topology's sites that has none.
func (s *Scenario) addMachines(t *topology.Topology) {
	for _, site := range t.Sites() {
		if _, has := s.Machines[site.Name]; has {
			continue
		}
		machine := Machine{SyncLatency: defaultSyncLatency}
		if site.Address == "" {
			machine.NATTimeout = defaultNATTimeout
		}
		s.Machines[site.Name] = machine
	}
}

// Lists reports whether a topology has the site.
func Lists(t *topology.Topology, site string) bool {
	_, listed := t.Site(site)
	return listed
}
