package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/connector"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/node/internal/problem"
	"github.com/ferrymq/ferry/store"
)

const (
	// selfCheckInterval bounds how late a problem's start is noticed while nobody looks.
	selfCheckInterval = time.Minute
	diskStalledAfter  = 10 * time.Second
	auditPatience     = 50 * time.Second
)

// Survey is Status with the reports and problems of the other sites. It waits at most 2 s for those within
// reach, and shows the last that was heard of the rest. If site is not empty, it asks that one alone, for its whole report and for up to 10 s.
func (n *Node) Survey(ctx context.Context, site string) Status {
	if n.member == nil {
		return n.Status()
	}
	n.member.Survey(ctx, site)
	status := n.Status()
	n.member.AddReports(&status.Status)
	status.judge()
	return status
}

// Audit compares what each origin says it has sent with what each destination says it has received.
// Sites that have not answered when ctx ends are listed as not asked.
func (n *Node) Audit(ctx context.Context) (federation.Audit, error) {
	if n.member == nil {
		return federation.Audit{}, errStandalone
	}
	return n.member.Audit(ctx), nil
}

func (n *Node) kept(tx *store.Tx) (kept federation.Kept) {
	counts := n.parkingCounts(tx)
	kept.Parked, kept.Discarded, kept.Unrouted, kept.ParkedDropped = counts.Parked, counts.Discarded, counts.Unrouted, counts.Overflowed
	kept.Damaged = broker.Damaged(tx, broker.InQueue) + broker.Damaged(tx, broker.InParking)
	kept.OutsideWaiting = connector.Waiting(tx)
	return kept
}

// diskQuotas are the node's and each vhost's limits on the disk, for the forecasts of backlogs.
func (n *Node) diskQuotas(tx *store.Tx) (all []federation.Quota) {
	for _, u := range n.broker.Usages(tx) {
		if u.Resource != broker.Disk {
			continue
		}
		quota := federation.Quota{Bytes: int64(max(u.Limit-u.Used, 0))}
		if u.Vhost != "" {
			quota.Lanes = n.bridge.LanesOf(tx, u.Vhost)
		}
		all = append(all, quota)
	}
	return all
}

func (n *Node) getStatus(r *http.Request) (any, error) {
	query := r.URL.Query()
	site := query.Get("site")
	switch scope := query.Get("scope"); {
	case scope == "local" && site == "":
		return n.Status(), nil
	case scope != "" && scope != "network":
		return nil, errors.New(`the scope must be "network", or else "local" with no site`)
	case site != "" && n.member == nil:
		return nil, errStandalone
	case site != "":
		if _, declared := n.member.Current().Topology.Site(site); !declared {
			return nil, &httpapi.Refusal{Status: http.StatusNotFound, Text: fmt.Sprintf("the topology has no site %q", site)}
		}
	}
	return n.Survey(r.Context(), site), nil
}

func (n *Node) auditRoute() httpapi.Route {
	return httpapi.NewRoute("GET /api/v1/audit", auth.Monitor, httpapi.JSON(func(r *http.Request) (any, error) {
		ctx, cancel := context.WithTimeout(r.Context(), auditPatience)
		defer cancel()
		return n.Audit(ctx)
	}))
}

// startReporting is the last step of starting, since a report reads all that the others have set up.
func (n *Node) startReporting() error {
	if n.member != nil {
		n.member.Report(n.report, n.kept, n.diskQuotas)
	}
	stop := make(chan struct{})
	var checking sync.WaitGroup
	checking.Go(func() {
		for {
			n.siteStatus()
			select {
			case <-time.After(selfCheckInterval):
			case <-stop:
				return
			}
		}
	})
	if n.listeners.HTTP != "" || n.listeners.HTTPS != "" { // only the management API shows rates
		checking.Go(func() { n.broker.KeepRates(stop) })
	}
	n.onClose(func() {
		close(stop)
		checking.Wait()
		n.siteStatus() // so that the next start does not take up a problem that has cleared since the last check
	})
	return nil
}

// report is what any member may learn of this site: counts and problems, and nothing of its messages, clients or settings.
func (n *Node) report() federation.SiteReport {
	s := n.siteStatus()
	for i, p := range s.Problems {
		s.Problems[i] = federation.Problem{Code: p.Code, Severity: p.Severity, Site: p.Site, Subject: p.Subject, Message: p.Message, ForSeconds: p.ForSeconds}
		if p.Code == codeParked {
			s.Problems[i].Message = describeParked(s.Parked, "")
		}
		if problem.Private(p.Code) {
			kind, _ := problem.Find(p.Code)
			s.Problems[i].Message, s.Problems[i].Name = kind.Means, ""
		}
	}
	return federation.SiteReport{
		Release: Version, DiskBytes: s.DiskBytes, Parked: s.Parked,
		Links: s.Links, Backlogs: s.Backlogs, Relayed: s.Relayed, Arrivals: s.Arrivals, Problems: s.Problems,
	}
}

// date says how long each of this site's problems has lasted, across restarts too.
func (n *Node) date(tx *store.Tx, status *Status) {
	if n.onsets == nil {
		n.onsets = problem.LoadOnsets(tx)
	}
	n.onsets.Date(tx, status.Problems)
	downFor := map[string]float64{}
	for _, p := range status.Problems {
		if p.Code == "link-down" {
			downFor[p.Site] = p.ForSeconds
		}
	}
	for i, link := range status.Links {
		status.Links[i].ForSeconds = max(link.ForSeconds, downFor[link.Peer])
	}
}

// judge gives each problem its advice and its place, worst first, and each site its health.
func (s *Status) judge() {
	now, ranks := time.Now().UTC(), map[string]int{}
	for i, kind := range problem.All() {
		ranks[kind.Code] = i
	}
	complete := func(problems []federation.Problem) {
		for i := range problems {
			p := &problems[i]
			kind, known := problem.Find(p.Code)
			if known || p.Severity != problem.Critical {
				p.Severity = kind.Severity
			}
			p.Action, p.ReportedBy = kind.Do, cmp.Or(p.ReportedBy, s.Site)
			p.Since = now.Add(-time.Duration(min(max(p.ForSeconds, 0), maxProblemAge.Seconds()) * float64(time.Second))).Truncate(time.Second)
		}
	}
	complete(s.Problems)
	stale := map[bool]int{true: 1}
	slices.SortStableFunc(s.Problems, func(a, b federation.Problem) int {
		// "critical" sorts before "warning".
		return cmp.Or(cmp.Compare(stale[a.Stale], stale[b.Stale]), cmp.Compare(a.Severity, b.Severity), cmp.Compare(ranks[a.Code], ranks[b.Code]))
	})
	worst := map[string]string{}
	for _, p := range s.Problems {
		for _, site := range append(p.Sites(), p.ReportedBy) {
			if !p.Stale && worst[site] != problem.Critical {
				worst[site] = p.Severity
			}
		}
	}
	for i := range s.Sites {
		site := &s.Sites[i]
		site.Health = cmp.Or(worst[site.Name], "unknown")
		if site.Name == s.Site || site.Report != nil && !site.Report.Stale {
			site.Health = cmp.Or(worst[site.Name], "ok")
		}
		if site.Report != nil {
			complete(site.Report.Problems)
		}
	}
}

// maxProblemAge keeps another site's word within what a date can hold.
const maxProblemAge = 100 * 365 * 24 * time.Hour
