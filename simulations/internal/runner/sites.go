package runner

import (
	"fmt"
	"path/filepath"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/simulations/internal/scenario"
	"github.com/ferrymq/ferry/topology"
)

// initSites makes a folder for each site of each topology, as "ferry init" does, and returns the sites.
func (r *run) initSites() (sites []topology.Site, err error) {
	made := map[string]bool{}
	for _, t := range r.Topologies() {
		known := len(sites)
		for _, site := range t.Sites() {
			if !made[site.Name] {
				made[site.Name], sites = true, append(sites, site)
			}
		}
		if len(sites) == known {
			continue
		}
		if _, err := federation.Init(t, filepath.Join(r.scratch, "sites")); err != nil {
			return nil, fmt.Errorf("make the simulated sites: %w", err)
		}
	}
	return sites, nil
}

// startAdded switches on the machines that a topology is the first to list.
func (r *run) startAdded(t *topology.Topology) {
	for _, declared := range t.Sites() {
		if s := r.sites[declared.Name]; s != nil {
			s.change(func() { s.awaitsApply = false })
		}
	}
}

// retired returns the sites that the newest topology does not list.
func (r *run) retired() map[string]bool {
	t, retired := r.rollout.newest(), map[string]bool{}
	for _, name := range r.names {
		if !scenario.Lists(t, name) {
			retired[name] = true
		}
	}
	return retired
}
