package federation

import (
	"context"

	"github.com/ferrymq/ferry/federation/internal/mesh"
	"github.com/ferrymq/ferry/federation/internal/monitor"
	"github.com/ferrymq/ferry/federation/internal/monitor/audit"
	"github.com/ferrymq/ferry/store"
)

// NotInstalled is the state and the health of a declared site that has never joined, and the state of its backlog.
const NotInstalled = mesh.NotInstalled

// The status model. Each type is described where it is defined.
type (
	Status         = monitor.Status
	TopologyStatus = monitor.TopologyStatus
	SiteStatus     = monitor.SiteStatus
	SiteReport     = monitor.SiteReport
	Totals         = monitor.Totals
	Depth          = monitor.Depth
	QueueReport    = monitor.QueueReport
	ReplicaReport  = monitor.ReplicaReport
	LinkStatus     = monitor.LinkStatus
	LinkOverride   = monitor.LinkOverride
	Backlog        = monitor.Backlog
	Pace           = monitor.Pace
	LaneBacklog    = monitor.LaneBacklog
	Arrivals       = monitor.Arrivals
	Problem        = monitor.Problem
	Code           = monitor.Code
	Subject        = monitor.Subject
	Quota          = monitor.Quota
)

// The audit's model.
type (
	Audit   = audit.Audit
	Account = audit.Account
	Flow    = audit.Flow
	Holder  = audit.Holder
	Drop    = audit.Drop
	Kept    = audit.Kept
	Absent  = audit.Absent
)

// Status reports what this site knows. It never waits for the network.
func (m *Member) Status() Status { return m.monitor.Status() }

// Report says how this site describes itself to a survey, what its host adds to an audit, and the host's limits on the disk.
func (m *Member) Report(describe func(asker string) SiteReport, kept func(*store.Tx) Kept, quotas func(*store.Tx) []Quota) {
	m.store.Update(func(tx *store.Tx) {
		m.auditor.SetKept(tx, kept)
		m.monitor.SetQuotas(tx, quotas)
	})
	m.survey.Serve(describe)
}

// Survey fetches the reports of the sites within reach, or the whole report of one site. AddReports gives the result.
func (m *Member) Survey(ctx context.Context, site string) { m.survey.Refresh(ctx, site) }

// Watch is Survey for a caller that never stops looking, so it asks quiet sites less often.
func (m *Member) Watch(ctx context.Context) { m.survey.Watch(ctx) }

// AddReports completes a status with what a Survey or a Watch has brought: each site's report, and its problems.
func (m *Member) AddReports(status *Status, watching bool) { m.survey.AddReports(status, watching) }

// Audit asks every site for its counts, and accounts for every message that has been put on a lane.
func (m *Member) Audit(ctx context.Context) Audit {
	// A site that joins during the audit is not to be called unreachable, so its state is read first.
	sites := m.Status().Sites
	result := m.auditor.Run(ctx, m.Current().Topology)
	for _, site := range sites {
		if site.State == NotInstalled {
			result.MarkNotInstalled(site.Name)
		}
	}
	return result
}
