package monitor

import (
	"fmt"
	"hash/fnv"
	"math/bits"
	"time"
)

// A scraper looks for ever, and a report each time would cost an idle link more than its heartbeats do.
// So a watch asks a site less often the longer its reports have said the same.
const (
	quietPerReuse     = 4 // a report serves for this fraction of the time for which nothing has changed
	leastWatchReuse   = 5 * time.Second
	mostWatchReuse    = 5 * time.Minute
	meteredWatchReuse = 10 * time.Minute
	// busyWatchReuse keeps the rates of a site that moves messages from coming in lumps.
	busyWatchReuse = time.Minute
	// troubledWatchReuse lets the end of a problem show soon.
	troubledWatchReuse = 15 * time.Second
)

// watchReuse is how long a watch goes by the site's last report.
func (s *surveyed) watchReuse() time.Duration {
	most := mostWatchReuse
	switch {
	case s.metered:
		most = meteredWatchReuse
	case s.suspect || s.report != nil && len(s.report.Problems) > 0:
		most = troubledWatchReuse
	case s.busy:
		most = busyWatchReuse
	}
	return min(max(s.heardAt.Sub(s.changedAt)/quietPerReuse, leastWatchReuse), most)
}

// noteChange compares a new report with the last.
func (s *surveyed) noteChange(report *SiteReport) {
	if s.report == nil || report.gist() != s.report.gist() {
		s.changedAt = s.askedAt
	}
	s.busy = s.report != nil && report.moved() != s.report.moved()
}

func (r *SiteReport) moved() int64 {
	if r.Totals == nil {
		return 0
	}
	return r.Totals.Published + r.Totals.Arrived + r.Totals.Delivered
}

// gist stays the same while a site only carries on as before. It takes amounts by their order of magnitude, and leaves out what is merely in flight.
func (r *SiteReport) gist() uint64 {
	sum := fnv.New64a()
	note := func(facts ...any) { _, _ = fmt.Fprintln(sum, facts...) } // a hash takes every write
	size := func(count int64) int { return bits.Len64(uint64(count)) }
	note(size(r.Parked))
	if t := r.Totals; t != nil {
		note(t.NotReady, t.Term, size(int64(t.Ready)), size(int64(t.Consumers)))
	}
	for _, p := range r.Problems {
		note(p.Code, p.Site)
	}
	var held int64
	for _, backlog := range r.Backlogs {
		if backlog.State != stateMoving || backlog.OldestSeconds > stallTimeout.Seconds() {
			held += backlog.Messages
		}
	}
	note(size(held))
	return sum.Sum64()
}
