package runner

import (
	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/simulations/internal/check"
	"github.com/ferrymq/ferry/simulations/internal/scenario"
	"github.com/ferrymq/ferry/simulations/internal/wan"
	"github.com/ferrymq/ferry/topology"
)

// smallestMTU is what QUIC's first packets need.
const smallestMTU = 1228

// reach says which sites the emulated network joins at this moment, whatever the sites believe.
type reach struct {
	network  *wan.Network
	sites    map[string]*site
	machines map[string]scenario.Machine
}

// usable reports whether two sites could hold a link now.
func (r reach) usable(t *topology.Topology, a, b string) bool {
	return r.sites[a].serving() != nil && r.sites[b].serving() != nil && r.passable(t, a, b)
}

// passable reports whether the network would let them, if both ran.
func (r reach) passable(t *topology.Topology, a, b string) bool {
	there, back := r.network.Conditions(a, b), r.network.Conditions(b, a)
	if there.Cut || back.Cut || max(there.Loss, back.Loss) >= 1 {
		return false
	}
	link, _ := t.Link(a, b)
	quic := link.Transport != "tcp" && there.PassesUDP(smallestMTU) && back.PassesUDP(smallestMTU)
	tcp := link.Transport != "quic" && !there.BlockTCP && !back.BlockTCP
	listens := func(name string) bool {
		declared, _ := t.Site(name)
		return declared.Address != "" && r.machines[name].NATTimeout == 0
	}
	return (listens(a) || listens(b)) && (quic || tcp)
}

// reachable returns the sites that usable links and relays join to this one, and itself.
func (r reach) reachable(t *topology.Topology, from string) map[string]bool {
	return spread(t, from, func(site string) []string { return r.neighbours(t, site) })
}

func (r reach) neighbours(t *topology.Topology, site string) (peers []string) {
	for _, link := range t.Links(site) {
		if r.usable(t, site, link.Peer) {
			peers = append(peers, link.Peer)
		}
	}
	return peers
}

func spread(t *topology.Topology, from string, neighbours func(site string) []string) map[string]bool {
	reached := map[string]bool{from: true}
	for pending := []string{from}; len(pending) > 0; pending = pending[1:] {
		if declared, _ := t.Site(pending[0]); pending[0] != from && !declared.Relay {
			continue
		}
		for _, peer := range neighbours(pending[0]) {
			if !reached[peer] {
				reached[peer], pending = true, append(pending, peer)
			}
		}
	}
	return reached
}

// membership checks what each site believes against what the emulated network allows.
func (r *run) membership(statuses map[string]*node.Status) []check.Failure {
	t, neighbours := r.rollout.newest(), map[string][]string{}
	var views []check.View
	for _, name := range r.names {
		status := statuses[name]
		if status == nil || !scenario.Lists(t, name) {
			continue
		}
		neighbours[name] = r.reach.neighbours(t, name)
		view := check.View{Site: name, TopologyHash: status.Topology.Hash, States: map[string]string{}}
		for _, other := range status.Sites {
			view.States[other.Name] = other.State
		}
		for _, link := range status.Links {
			if _, declared := t.Link(name, link.Peer); declared && link.State != "up" && r.reach.usable(t, name, link.Peer) {
				view.LinksDown = append(view.LinksDown, link.Peer)
			}
		}
		views = append(views, view)
	}
	joined := map[string]map[string]bool{}
	for _, view := range views {
		joined[view.Site] = spread(t, view.Site, func(site string) []string { return neighbours[site] })
	}
	return check.Membership(views, func(a, b string) bool { return joined[a][b] })
}
