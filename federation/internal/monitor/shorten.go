package monitor

import (
	"cmp"
	"math"
	"slices"
)

// maxReportRows bounds each list of a routine report, or a survey of a full mesh would grow with the square of its sites.
const maxReportRows = 32

// shorten keeps what matters most.
func (r *SiteReport) shorten() {
	slices.SortStableFunc(r.Links, func(a, b LinkStatus) int { return cmp.Compare(b.Urgency(), a.Urgency()) })
	for _, backlogs := range [][]Backlog{r.Backlogs, r.Relayed} {
		slices.SortStableFunc(backlogs, func(a, b Backlog) int {
			return cmp.Or(cmp.Compare(stateRank(b.State), stateRank(a.State)), cmp.Compare(b.Bytes, a.Bytes))
		})
	}
	holds := func(q QueueReport) int { return min(q.Ready+q.Unacked+q.Waiting+q.Delayed, 1) }
	slices.SortStableFunc(r.Queues, func(a, b QueueReport) int { return cmp.Compare(holds(b), holds(a)) })
	r.Links, r.Backlogs = cut(r.Links, &r.Omitted), cut(r.Backlogs, &r.Omitted)
	r.Relayed, r.Arrivals, r.Queues = cut(r.Relayed, &r.Omitted), cut(r.Arrivals, &r.Omitted), cut(r.Queues, &r.Omitted)
	for i := range r.Relayed {
		r.Relayed[i].Lanes = cut(r.Relayed[i].Lanes, &r.Omitted)
	}
	all := len(r.Problems)
	r.Problems = foldProblems(r.Problems)
	r.Omitted += all - len(r.Problems)
	r.roundOff()
}

// roundOff drops the digits that nobody reads, which would not compress.
func (r *SiteReport) roundOff() {
	round := func(numbers ...*float64) {
		for _, number := range numbers {
			if number != nil {
				*number = math.Round(*number*1000) / 1000
			}
		}
	}
	for _, link := range pointers(r.Links) {
		round(&link.ForSeconds, &link.RTTMillis)
	}
	for _, backlog := range slices.Concat(pointers(r.Backlogs), pointers(r.Relayed)) {
		round(&backlog.OldestSeconds, &backlog.DrainPerSecond, &backlog.FillPerSecond, backlog.EmptySeconds, backlog.FullSeconds)
		for _, lane := range pointers(backlog.Lanes) {
			round(&lane.OldestSeconds, &lane.DrainPerSecond, &lane.FillPerSecond, lane.EmptySeconds, lane.FullSeconds)
		}
	}
	if r.Totals != nil {
		for name, share := range r.Totals.LimitShares {
			if r.Totals.LimitShares[name] = math.Round(share*100) / 100; share < 0.01 {
				delete(r.Totals.LimitShares, name)
			}
		}
	}
}

// Urgency ranks a link: 2 if something is wrong, 1 if it is down and that is expected, and 0 if it works.
func (l LinkStatus) Urgency() int {
	switch {
	case l.Away || l.NotInstalled:
		return 1
	case l.Stalled || l.State != "up":
		return 2
	}
	return 0
}

func cut[T any](list []T, omitted *int) []T {
	kept := min(len(list), maxReportRows)
	*omitted += len(list) - kept
	return list[:kept]
}

// foldProblems expects problems worst first. It keeps the oldest of every kind and as many more as fit.
// The last that is kept of a kind counts the rest and gives their sites and times, so totals and health stay true.
func foldProblems(problems []Problem) (kept []Problem) {
	if len(problems) <= maxReportRows {
		return problems
	}
	var groups [][]Problem
	groupOf := map[[2]string]int{}
	for _, p := range problems {
		kind := [2]string{string(p.Code)}
		if p.Code == "route-stalled" {
			kind[1] = p.Peer // the site at fault
		}
		if _, known := groupOf[kind]; !known {
			groupOf[kind], groups = len(groups), append(groups, nil)
		}
		groups[groupOf[kind]] = append(groups[groupOf[kind]], p)
	}
	spare := max(maxReportRows-len(groups), 0)
	for _, group := range groups {
		slices.SortStableFunc(group, func(a, b Problem) int { return cmp.Compare(b.ForSeconds, a.ForSeconds) })
		listed := min(len(group), 1+spare)
		spare -= listed - 1
		last, named := &group[listed-1], map[string]bool{}
		for _, p := range group[listed:] {
			if last.More++; !named[p.Site] {
				named[p.Site], last.MoreSites, last.MoreSeconds = true, append(last.MoreSites, p.Site), append(last.MoreSeconds, math.Round(p.ForSeconds))
			}
		}
		kept = append(kept, group[:listed]...)
	}
	return kept
}
