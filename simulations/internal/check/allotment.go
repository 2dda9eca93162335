package check

// allotment matches messages to the sites' counts, where each message may be at any of several sites.
type allotment struct {
	left  map[string]int64
	given map[string][][]string // by site: the choice that each message there had
}

func newAllotment(counts map[string]int64) *allotment {
	return &allotment{left: counts, given: map[string][][]string{}}
}

// take uses up one of the count of any of the sites. It moves earlier messages to their other sites if that makes room.
func (a *allotment) take(sites []string) bool { return a.place(sites, map[string]bool{}) }

func (a *allotment) place(sites []string, tried map[string]bool) bool {
	for _, site := range sites {
		if a.left[site] > 0 {
			a.left[site]--
			a.given[site] = append(a.given[site], sites)
			return true
		}
	}
	for _, site := range sites {
		if tried[site] {
			continue
		}
		tried[site] = true
		for i, earlier := range a.given[site] {
			if a.place(earlier, tried) {
				a.given[site][i] = sites
				return true
			}
		}
	}
	return false
}
