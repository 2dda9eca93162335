package admin

import (
	"context"
	"sync"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/connector"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/node/internal/status"
	"github.com/ferrymq/ferry/store"
)

// selfCheckInterval bounds how late the start of a problem is noticed while nobody asks for the status.
const selfCheckInterval = time.Minute

// Status reports the site's state. It never waits for the network; Survey adds what other sites say.
func (s *Site) Status() status.Status {
	now := s.localStatus()
	now.Process = status.ReadProcess()
	return now
}

// Survey is Status with the reports and problems of the other sites. It waits at most 2 s for those within reach, and shows
// the last report of the rest. If site is not empty, it asks only that site, for its whole report and for up to 10 s.
func (s *Site) Survey(ctx context.Context, site string) status.Status {
	if s.Member == nil {
		return s.Status()
	}
	s.Member.Survey(ctx, site)
	return s.withReports(false)
}

// Watch is Survey for a caller that never stops looking, such as Prometheus. It asks quiet sites less often.
func (s *Site) Watch(ctx context.Context) status.Status {
	if s.Member == nil {
		return s.Status()
	}
	s.Member.Watch(ctx)
	return s.withReports(true)
}

func (s *Site) withReports(watching bool) status.Status {
	now := s.Status()
	s.Member.AddReports(&now.Status, watching)
	now.MergeByCause(s.Member.Current().Topology)
	now.Assess()
	return now
}

// Audit compares what each origin says it has sent with what each destination says it has received.
// Sites that have not answered when ctx ends are listed as not asked.
func (s *Site) Audit(ctx context.Context) (federation.Audit, error) {
	if s.Member == nil {
		return federation.Audit{}, ErrStandalone
	}
	return s.Member.Audit(ctx), nil
}

// Monitor answers other sites' questions about this one, and checks the status regularly so that problems are dated.
func (s *Site) Monitor() (stop func()) {
	if s.Member != nil {
		s.Member.Report(s.reportTo, s.kept, s.diskQuotas)
		federation.Answer(s.Member, holdingsTopic, s.holdings)
	}
	stopped := make(chan struct{})
	var checking sync.WaitGroup
	checking.Go(func() {
		for {
			s.localStatus()
			select {
			case <-time.After(selfCheckInterval):
			case <-stopped:
				return
			}
		}
	})
	if s.Listeners.HTTP != "" || s.Listeners.HTTPS != "" { // only the management API shows rates
		checking.Go(func() { s.Broker.Inventory.KeepRates(stopped) })
	}
	return func() {
		close(stopped)
		checking.Wait()
		s.localStatus() // so that the next start does not inherit a problem that has cleared since the last check
	}
}

// kept counts, for the audit, the messages that reached this site and entered no queue.
func (s *Site) kept(tx *store.Tx) (kept federation.Kept) {
	counts := s.parkingCounts(tx)
	kept.Parked, kept.Discarded, kept.Unrouted, kept.ParkedDropped = counts.Parked, counts.Discarded, counts.Unrouted, counts.Overflowed
	kept.Damaged = records.Damaged(tx, records.InQueue) + records.Damaged(tx, records.InParking)
	kept.OutsideWaiting = connector.Waiting(tx)
	s.countTransformed(tx, &kept)
	return kept
}

// diskQuotas are the node's and each vhost's limits on the disk, for the forecasts of backlogs.
func (s *Site) diskQuotas(tx *store.Tx) (all []federation.Quota) {
	for _, u := range s.Broker.Vhosts.Usages(tx) {
		if u.Resource != quota.Disk {
			continue
		}
		quota := federation.Quota{Bytes: int64(max(u.Limit-u.Used, 0))}
		if u.Vhost != "" {
			quota.Lanes = s.Forwarder.LanesOf(tx, u.Vhost)
		}
		all = append(all, quota)
	}
	return all
}
