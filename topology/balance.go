package topology

// SiteForKey returns the index of the site, among a shovel's, that gets a routing key under balance = "key".
//
// It is rendezvous hashing: each site has a score for the key, and the highest wins. So the answer does not depend on the order
// of the sites, a new site takes keys only for itself, and a site that leaves gives up only its own.
// Sites of different releases must agree on it, so the score can never change.
func SiteForKey(sites []string, key string) (index int) {
	var best uint64
	hashed := fnv1a(key)
	for i, site := range sites {
		if score := mix(hashed ^ mix(fnv1a(site))); i == 0 || score > best {
			index, best = i, score
		}
	}
	return index
}

// fnv1a is the 64-bit hash of hash/fnv, for a string and with no allocation.
func fnv1a(text string) uint64 {
	hash := uint64(14695981039346656037)
	for i := range len(text) {
		hash = (hash ^ uint64(text[i])) * 1099511628211
	}
	return hash
}

// mix is the last step of SplitMix64. Without it, names that differ in their last byte would get scores that rise together.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
