package oracle

import (
	"cmp"
	"hash/fnv"
	"slices"
)

// ownerOf returns the site with the highest score for a routing key.
func ownerOf(key string, sites []string) string {
	return slices.MaxFunc(sites, func(a, b string) int { return cmp.Compare(rendezvous(key, a), rendezvous(key, b)) })
}

// rendezvous is SplitMix64's output function, over the FNV-1a hashes of both texts.
func rendezvous(key, name string) uint64 {
	hash := func(text string) uint64 {
		h := fnv.New64a()
		_, _ = h.Write([]byte(text))
		return h.Sum64()
	}
	scramble := func(z uint64) uint64 {
		for _, round := range [][2]uint64{{30, 0xbf58476d1ce4e5b9}, {27, 0x94d049bb133111eb}, {31, 1}} {
			z = (z ^ z>>round[0]) * round[1]
		}
		return z
	}
	return scramble(hash(key) ^ scramble(hash(name)))
}
