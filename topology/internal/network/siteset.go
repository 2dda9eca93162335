package network

import (
	"iter"
	"math/bits"
	"slices"
)

// SiteSet has one bit for each site. The sets of one topology have one length, except that nil is
// an empty set too. Only Add, Remove, Merge and Admit change a set.
type SiteSet []uint64

// Add puts a site in.
func (s SiteSet) Add(site int) { s[site/64] |= 1 << (site % 64) }

// Remove takes a site out.
func (s SiteSet) Remove(site int) { s[site/64] &^= 1 << (site % 64) }

// Merge adds the other set's sites.
func (s SiteSet) Merge(other SiteSet) {
	for i, word := range other {
		s[i] |= word
	}
}

// Admit adds the other set's sites, and appends those that are new to a list.
func (s SiteSet) Admit(other SiteSet, list []int) []int {
	for i, word := range other {
		for fresh := word &^ s[i]; fresh != 0; fresh &= fresh - 1 {
			list = append(list, i*64+bits.TrailingZeros64(fresh))
		}
		s[i] |= word
	}
	return list
}

// Has reports whether a site is in the set.
func (s SiteSet) Has(site int) bool { return s != nil && s[site/64]&(1<<(site%64)) != 0 }

// Count is the number of sites.
func (s SiteSet) Count() (n int) {
	for _, word := range s {
		n += bits.OnesCount64(word)
	}
	return n
}

// Empty reports whether the set has no site.
func (s SiteSet) Empty() bool { return s.First() < 0 }

// First returns the lowest site, or -1.
func (s SiteSet) First() int {
	for site := range s.All() {
		return site
	}
	return -1
}

// HasOther reports whether the set holds any site but this one.
func (s SiteSet) HasOther(site int) bool {
	for member := range s.All() {
		if member != site {
			return true
		}
	}
	return false
}

// Overlaps reports whether the sets have a site in common.
func (s SiteSet) Overlaps(other SiteSet) bool {
	for i := range min(len(s), len(other)) {
		if s[i]&other[i] != 0 {
			return true
		}
	}
	return false
}

// Contains reports whether the set has all sites of the other.
func (s SiteSet) Contains(other SiteSet) bool {
	for i, word := range other {
		if word != 0 && (s == nil || word&^s[i] != 0) {
			return false
		}
	}
	return true
}

// Union returns the sites of either set.
func (s SiteSet) Union(other SiteSet) SiteSet {
	if s == nil {
		return slices.Clone(other)
	}
	result := slices.Clone(s)
	result.Merge(other)
	return result
}

// Without returns the sites that the other set lacks.
func (s SiteSet) Without(other SiteSet) SiteSet {
	result := slices.Clone(s)
	for i := range min(len(s), len(other)) {
		result[i] &^= other[i]
	}
	return result
}

// Intersection returns the sites of both sets.
func (s SiteSet) Intersection(other SiteSet) SiteSet { return s.Without(s.Without(other)) }

// All yields the sites in order.
func (s SiteSet) All() iter.Seq[int] {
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
