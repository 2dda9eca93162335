package topology

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/topology/internal/network"
)

// These are defined beside the code that reads them.
type (
	// Site is one place that runs a node, or several replicas that act as one.
	Site = network.Site
	// Replica is one of the machines of a replicated site.
	Replica = network.Replica
	// Link is one site's view of its connection to a peer.
	Link = network.Link
	// Path is a way over links to one destination.
	Path = network.Path

	siteSet = network.SiteSet
)

// ReplicaFolder names the folder that "ferry init" writes for a replica.
func ReplicaFolder(site, replica string) string { return network.ReplicaFolder(site, replica) }

// Sites returns every site, sorted by name.
func (t *Topology) Sites() []Site { return slices.Clone(t.sites.All()) }

// Site looks a site up by name.
func (t *Topology) Site(name string) (Site, bool) {
	if site, found := t.sites.Find(name); found {
		return t.sites.At(site), true
	}
	return Site{}, false
}

// Select returns the sorted union of names, globs ("shop-*"), ranges ("shop-{01..04}") and labels
// ("role=dc"), less those that start with "!". A term that matches no site is an error.
func (t *Topology) Select(set ...string) ([]string, error) { return t.sites.Select(set...) }

// Links returns a site's links, sorted by peer.
func (t *Topology) Links(site string) []Link { return t.links.Of(site) }

// Link returns the link from a to b, if there is one.
func (t *Topology) Link(a, b string) (Link, bool) { return t.links.Between(a, b) }

// LongestDelay is the greatest max_delay of any link.
func (t *Topology) LongestDelay() time.Duration { return t.links.LongestDelay() }

// Paths returns the cheapest path from a site to each other site that it can reach, over the links for which up is true (nil: all).
func (t *Topology) Paths(from string, up func(a, b string) bool) map[string]Path {
	return t.links.Paths(from, up)
}
