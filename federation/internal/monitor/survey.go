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
	reusePerSite    = 10 * time.Millisecond
	maxReuse        = 3 * time.Second
	meteredReuse    = 10 * time.Second
	staleAfter      = 15 * time.Second
	meteredStaleAge = 15 * time.Minute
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
func (sv *Survey) Serve(describe func() SiteReport) {
	rpc.HandleJSON(sv.mesh.Calls, reportTopic, func(_ context.Context, _ string, request reportRequest) (SiteReport, error) {
		report := describe()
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
}

// Refresh asks the sites within reach for their reports, unless recent ones are at hand, and waits at most 2 s.
// If site is not empty it asks that one alone, for its whole report and for up to 10 s, even where a metered link's budget is spent.
// AddReports gives the result.
func (sv *Survey) Refresh(ctx context.Context, site string) {
	timeout := surveyTimeout
	if site != "" {
		timeout = reportTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for _, answered := range sv.askForReports(site) {
		select {
		case <-answered:
		case <-ctx.Done():
			return
		}
	}
}

func (sv *Survey) askForReports(only string) (awaited []chan struct{}) {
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
	await := sv.mesh.Calls.Start(rpc.Request{To: name, Topic: reportTopic, Routine: !whole}, reportRequest{whole})
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), reportTimeout)
		defer cancel()
		report := new(SiteReport)
		metered, err := await(ctx, report)
		sv.mu.Lock()
		defer sv.mu.Unlock()
		if err == nil {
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
func (sv *Survey) AddReports(status *Status) {
	sv.mu.Lock()
	defer sv.mu.Unlock()
	for i := range status.Sites {
		site, s := &status.Sites[i], sv.sites[status.Sites[i].Name]
		if s == nil {
			continue
		}
		alive := site.State == mesh.Alive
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
		report.Stale = !alive || age > meteredStaleAge || age > staleAfter && !s.metered
		report.Problems = slices.Clone(report.Problems)
		for j := range report.Problems {
			p := &report.Problems[j]
			p.ReportedBy, p.AgeSeconds, p.Stale, p.ForSeconds = site.Name, report.AgeSeconds, report.Stale, p.ForSeconds+report.AgeSeconds
		}
		site.Report, status.Problems = &report, append(status.Problems, report.Problems...)
	}
	addAbsences(status)
}

// addAbsences names the sites out of reach that no fresh problem explains, such as those behind a lost relay.
func addAbsences(status *Status) {
	explained := map[string]bool{}
	for _, p := range status.Problems {
		for _, site := range p.Sites() {
			explained[site] = explained[site] || !p.Stale && p.Code == "link-down"
		}
	}
	for _, site := range status.Sites {
		if site.State != mesh.Alive && site.HeardSeconds != nil && !explained[site.Name] {
			status.problem("site-unreachable", site.Name, "no working path leads to %s", site.Name).ForSeconds = *site.HeardSeconds
		}
	}
}
