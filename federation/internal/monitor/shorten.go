package monitor

import (
	"cmp"
	"slices"
)

// maxReportRows bounds each list of a routine report, or a survey of a full mesh would grow with the square of its sites.
const maxReportRows = 32

// shorten keeps what matters most.
func (r *SiteReport) shorten() {
	troubled := func(l LinkStatus) bool { return l.Stalled || l.State != "up" }
	slices.SortStableFunc(r.Links, func(a, b LinkStatus) int {
		return map[[2]bool]int{{true, false}: -1, {false, true}: 1}[[2]bool{troubled(a), troubled(b)}]
	})
	for _, backlogs := range [][]Backlog{r.Backlogs, r.Relayed} {
		slices.SortStableFunc(backlogs, func(a, b Backlog) int {
			return cmp.Or(cmp.Compare(stateRank(b.State), stateRank(a.State)), cmp.Compare(b.Bytes, a.Bytes))
		})
	}
	r.Links, r.Backlogs = cut(r.Links, &r.Omitted), cut(r.Backlogs, &r.Omitted)
	r.Relayed, r.Arrivals = cut(r.Relayed, &r.Omitted), cut(r.Arrivals, &r.Omitted)
	for i := range r.Relayed {
		r.Relayed[i].Lanes = cut(r.Relayed[i].Lanes, &r.Omitted)
	}
	all := len(r.Problems)
	r.Problems = foldProblems(r.Problems)
	r.Omitted += all - len(r.Problems)
}

func cut[T any](list []T, omitted *int) []T {
	kept := min(len(list), maxReportRows)
	*omitted += len(list) - kept
	return list[:kept]
}

// foldProblems expects problems worst first, with those of one code together. It keeps the oldest of every code and as
// many more as fit. The last that is kept of a code counts the rest and names their sites, so totals and health stay true.
func foldProblems(problems []Problem) (kept []Problem) {
	if len(problems) <= maxReportRows {
		return problems
	}
	var groups [][]Problem
	for i, p := range problems {
		if i == 0 || p.Code != problems[i-1].Code {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], p)
	}
	spare := max(maxReportRows-len(groups), 0)
	for _, group := range groups {
		slices.SortStableFunc(group, func(a, b Problem) int { return cmp.Compare(b.ForSeconds, a.ForSeconds) })
		listed := min(len(group), 1+spare)
		spare -= listed - 1
		last := &group[listed-1]
		for _, p := range group[listed:] {
			last.More, last.MoreSites = last.More+1, append(last.MoreSites, p.Site)
		}
		slices.Sort(last.MoreSites)
		last.MoreSites = slices.Compact(last.MoreSites)
		kept = append(kept, group[:listed]...)
	}
	return kept
}
