package topology

import "github.com/ferrymq/ferry/topology/match"

// SiteForKey returns the index of the site, among a shovel's, that gets a routing key under balance = "key".
//
// It is rendezvous hashing: each site has a score for the key, and the highest wins. So the answer does not depend on the order
// of the sites, a new site takes keys only for itself, and a site that leaves gives up only its own.
// Sites of different releases must agree on it, so the score can never change.
func SiteForKey(sites []string, key string) (index int) {
	var best uint64
	for i, site := range sites {
		if score := match.Rendezvous(key, site); i == 0 || score > best {
			index, best = i, score
		}
	}
	return index
}
