package topology

import (
	"iter"
	"math/bits"
	"slices"
)

// siteSet has one bit for each site. The sets of one topology have one length, except that nil is
// an empty set too. Only add, remove, merge and admit change a set.
type siteSet []uint64

func (t *Topology) newSet(sites ...int) siteSet {
	set := make(siteSet, (len(t.sites)+63)/64)
	for _, site := range sites {
		set.add(site)
	}
	return set
}

func (s siteSet) add(site int) { s[site/64] |= 1 << (site % 64) }

func (s siteSet) remove(site int) { s[site/64] &^= 1 << (site % 64) }

func (s siteSet) merge(other siteSet) {
	for i, word := range other {
		s[i] |= word
	}
}

// admit adds the other set's sites, and appends those that are new to a list.
func (s siteSet) admit(other siteSet, list []int) []int {
	for i, word := range other {
		for fresh := word &^ s[i]; fresh != 0; fresh &= fresh - 1 {
			list = append(list, i*64+bits.TrailingZeros64(fresh))
		}
		s[i] |= word
	}
	return list
}

func (s siteSet) has(site int) bool { return s != nil && s[site/64]&(1<<(site%64)) != 0 }

func (s siteSet) count() (n int) {
	for _, word := range s {
		n += bits.OnesCount64(word)
	}
	return n
}

func (s siteSet) empty() bool { return s.first() < 0 }

// first returns the lowest site, or -1.
func (s siteSet) first() int {
	for site := range s.all() {
		return site
	}
	return -1
}

// hasOther reports whether the set holds any site but this one.
func (s siteSet) hasOther(site int) bool {
	for member := range s.all() {
		if member != site {
			return true
		}
	}
	return false
}

func (s siteSet) overlaps(other siteSet) bool {
	for i := range min(len(s), len(other)) {
		if s[i]&other[i] != 0 {
			return true
		}
	}
	return false
}

func (s siteSet) contains(other siteSet) bool {
	for i, word := range other {
		if word != 0 && (s == nil || word&^s[i] != 0) {
			return false
		}
	}
	return true
}

func (s siteSet) union(other siteSet) siteSet {
	if s == nil {
		return slices.Clone(other)
	}
	result := slices.Clone(s)
	result.merge(other)
	return result
}

func (s siteSet) without(other siteSet) siteSet {
	result := slices.Clone(s)
	for i := range min(len(s), len(other)) {
		result[i] &^= other[i]
	}
	return result
}

func (s siteSet) intersection(other siteSet) siteSet { return s.without(s.without(other)) }

func (s siteSet) all() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, word := range s {
			for ; word != 0; word &= word - 1 {
				if !yield(i*64 + bits.TrailingZeros64(word)) {
					return
				}
			}
		}
	}
}

// names returns the set's sites, sorted.
func (t *Topology) names(set siteSet) []string {
	names := slices.Grow([]string(nil), set.count())
	for site := range set.all() {
		names = append(names, t.sites[site].Name)
	}
	return names
}
