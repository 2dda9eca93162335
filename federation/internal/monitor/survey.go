package monitor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/federation/internal/mesh"
	"github.com/ferrymq/ferry/federation/internal/rpc"
)

// Sites are asked for reports only while somebody looks, so a network that nobody watches sends none.
const (
	reportTopic = "report"
	// surveyTimeout is how long a survey waits. Answers that come later serve the next.
	surveyTimeout = 2 * time.Second
	reportTimeout = 10 * time.Second
	// A report is reused for a second, or in a large network for this long for each site.
	reusePerSite = 10 * time.Millisecond
	maxReuse     = 3 * time.Second
	meteredReuse = 10 * time.Second
	staleAfter   = 15 * time.Second
	// A metered link that carries nothing else can afford a report about every 20 minutes.
	meteredStaleAge = time.Hour
)

type reportRequest struct {
	Whole bool `json:"whole,omitempty"`
}

// Survey holds the last report of each site that has been asked. It is safe for concurrent use.
type Survey struct {
	mesh *mesh.Mesh

	mu    sync.Mutex
	sites map[string]*surveyed
}

// NewSurvey returns a survey that has asked nobody yet.
func NewSurvey(network *mesh.Mesh) *Survey { return &Survey{mesh: network} }

// Serve answers other sites' surveys with what describe gives.
func (sv *Survey) Serve(describe func(asker string) SiteReport) {
	rpc.HandleJSON(sv.mesh.Calls, reportTopic, func(_ context.Context, asker string, request reportRequest) (SiteReport, error) {
		report := describe(asker)
		if !request.Whole {
			report.shorten()
		}
		return report, nil
	})
}

type surveyed struct {
	report           *SiteReport
	askedAt, heardAt time.Time     // heardAt is when the report was asked for
	asking           chan struct{} // closed by the answer; nil if there is no question out
	metered, whole   bool
	silentSince      time.Time // the first of the latest questions, if they went unanswered

	// These say how often a watch asks.
	busy      bool      // it moved messages between its last two reports
	changedAt time.Time // when a report last had another gist, or the site came back
	suspect   bool      // this site has a problem about it
}

// Refresh asks the sites within reach for their reports, unless recent ones are at hand, and waits at most 2 s.
// If site is not empty it asks that one alone, for its whole report and for up to 10 s, even where a metered link's budget is spent.
// AddReports gives the result.
func (sv *Survey) Refresh(ctx context.Context, site string) {
	timeout := surveyTimeout
	if site != "" {
		timeout = reportTimeout
	}
	await(ctx, timeout, sv.askForReports(site, false))
}

// Watch is Refresh for a caller that never stops looking. It leaves a quiet site alone for up to five minutes, or ten over a metered link.
func (sv *Survey) Watch(ctx context.Context) { await(ctx, surveyTimeout, sv.askForReports("", true)) }

func await(ctx context.Context, timeout time.Duration, answers []chan struct{}) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for _, answered := range answers {
		select {
		case <-answered:
		case <-ctx.Done():
			return
		}
	}
}

func (sv *Survey) askForReports(only string, watching bool) (awaited []chan struct{}) {
	current, _ := sv.mesh.Versions()
	sites, declared := sv.mesh.Status().Sites, current.Topology
	reuse := min(max(time.Second, time.Duration(len(sites))*reusePerSite), maxReuse)
	sv.mu.Lock()
	defer sv.mu.Unlock()
	known := map[string]*surveyed{}
	var live []string
	for _, site := range sites {
		known[site.Name] = cmp.Or(sv.sites[site.Name], &surveyed{})
		if site.State == mesh.Alive && site.Name != sv.mesh.Calls.Self && (only == "" || only == site.Name) {
			live = append(live, site.Name)
		}
	}
	sv.sites = known
	// A metered link carries only the first few: those heard longest ago, and of those the relays, which know most.
	leaf := func(name string) int {
		site, _ := declared.Site(name)
		return map[bool]int{false: 1}[site.Relay]
	}
	slices.SortStableFunc(live, func(a, b string) int {
		return cmp.Or(known[a].heardAt.Compare(known[b].heardAt), cmp.Compare(leaf(a), leaf(b)))
	})
	for _, name := range live {
		s := known[name]
		due := time.Since(s.askedAt) >= reuse && (!s.metered || time.Since(s.heardAt) >= meteredReuse)
		if watching && time.Since(s.heardAt) < s.watchReuse() {
			due = false
		}
		if s.asking == nil && (due || only != "" && !s.whole) {
			sv.askForReportLocked(name, s, only != "")
		}
		if s.asking != nil && s.silentSince.IsZero() {
			awaited = append(awaited, s.asking)
		}
	}
	return awaited
}

// askForReportLocked starts a goroutine that ends with the mesh.
func (sv *Survey) askForReportLocked(name string, s *surveyed, whole bool) {
	if time.Since(s.askedAt) > reportTimeout+staleAfter {
		s.silentSince = time.Time{} // nobody has looked meanwhile
	}
	s.askedAt, s.asking, s.whole = time.Now(), make(chan struct{}), whole
	answer := sv.mesh.Calls.Start(rpc.Request{To: name, Topic: reportTopic, Routine: !whole}, reportRequest{whole})
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), reportTimeout)
		defer cancel()
		report := new(SiteReport)
		metered, err := answer(ctx, report)
		sv.mu.Lock()
		defer sv.mu.Unlock()
		if err == nil {
			s.noteChange(report)
			s.report, s.heardAt, s.metered = report, s.askedAt, metered
		}
		if errors.Is(err, rpc.ErrNoReply) {
			s.silentSince = cmp.Or(s.silentSince, s.askedAt)
		} else {
			s.silentSince = time.Time{}
		}
		close(s.asking)
		s.asking = nil
	}()
}

// AddReports completes a status with what surveys have brought: each site's report, and its problems.
// After a Watch, a report is not stale while the watch has had no cause to renew it.
func (sv *Survey) AddReports(status *Status, watching bool) {
	suspects, freshFor := map[string]bool{}, staleAfter
	for _, p := range status.Problems {
		suspects[p.Site] = true
	}
	if watching {
		freshFor += mostWatchReuse
	}
	sv.mu.Lock()
	defer sv.mu.Unlock()
	for i := range status.Sites {
		site, s := &status.Sites[i], sv.sites[status.Sites[i].Name]
		if s == nil {
			continue
		}
		alive := site.State == mesh.Alive
		if suspect := suspects[site.Name]; suspect != s.suspect || !alive {
			s.suspect, s.changedAt = suspect, time.Now()
		}
		if !alive {
			s.silentSince = time.Time{}
		} else if !s.silentSince.IsZero() {
			status.problem("site-silent", site.Name, "a working path leads to %s, but it does not answer", site.Name).ForSeconds = time.Since(s.silentSince).Seconds()
		}
		if s.report == nil {
			continue
		}
		report, age := *s.report, time.Since(s.heardAt)
		report.AgeSeconds = age.Seconds()
		report.Stale = !alive || age > meteredStaleAge || age > freshFor && !s.metered
		report.Problems = slices.Clone(report.Problems)
		for j := range report.Problems {
			p := &report.Problems[j]
			p.ReportedBy, p.AgeSeconds, p.Stale, p.ForSeconds = site.Name, report.AgeSeconds, report.Stale, p.ForSeconds+report.AgeSeconds
		}
		site.Report, status.Problems = &report, append(status.Problems, report.Problems...)
	}
}
