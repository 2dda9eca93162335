package admin

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/status"
	"github.com/ferrymq/ferry/node/internal/vhosts"
)

// maxListedQueues have figures of their own. The totals cover every queue.
const maxListedQueues = 200

// Figures are a site at one moment: what it reports to others, and the details behind that.
type Figures struct {
	Report federation.SiteReport
	Listed []vhosts.QueueDetails // the queues of the report
	Totals vhosts.Totals
}

// Figures completes the report of a status that has just been taken.
func (s *Site) Figures(now *status.Status) Figures { return s.figures(now, true) }

func (s *Site) reportTo(asker string) federation.SiteReport {
	now := s.Status()
	return s.figures(&now, s.showsClientQueues(asker)).Report
}

// showsClientQueues lets only a relay or a managing site hear of the queues that clients made here. Every site knows the topology's.
func (s *Site) showsClientQueues(asker string) bool {
	t := s.Member.Current().Topology
	site, _ := t.Site(asker)
	return asker == s.Name() || site.Relay || t.Manages(asker, s.Name())
}

func (s *Site) figures(now *status.Status, clientQueues bool) Figures {
	queues, health := s.Broker.Inventory.Queues(vhosts.Scope{}), s.Store.Health()
	f := Figures{Report: now.Report(s.Version), Listed: listed(queues, clientQueues), Totals: s.Broker.Inventory.Totals()}
	t := f.Report.Totals
	if t.NotReady, t.DiskFull = s.CheckReady() != nil, health.Full; health.FreeBytes >= 0 {
		t.FreeBytes = &health.FreeBytes
	}
	t.Published, t.Unrouted, t.Delivered, t.Acked, t.Refused = f.Totals.Published, f.Totals.Unrouted, f.Totals.Delivered, f.Totals.Acked, f.Totals.Refused
	t.Connections, t.Removed = map[string]int{}, map[string]int64{}
	for reason, count := range map[string]int64{"expired": f.Totals.Expired, "overflowed": f.Totals.Overflowed, "discarded": f.Totals.Discarded, "damaged": f.Totals.Damaged} {
		if count > 0 {
			t.Removed[reason] = count
		}
	}
	for _, c := range s.Gate.Connections() {
		t.Connections[c.Protocol]++
	}
	for _, q := range f.Listed {
		var counts status.Queue
		if at, found := slices.BinarySearchFunc(now.Queues, q, byName); found {
			counts = now.Queues[at]
		}
		f.Report.Queues = append(f.Report.Queues, federation.QueueReport{
			Vhost: q.Vhost, Name: q.Spec.Name, Stream: q.Spec.Type != nil && *q.Spec.Type == routing.Stream, Bytes: q.Bytes,
			Depth:   federation.Depth{Ready: q.Ready, Unacked: q.Unacked, Waiting: q.Waiting, Delayed: q.Delayed, Consumers: q.Consumers},
			Dropped: counts.Expired + counts.Overflowed, Discarded: counts.Discarded,
		})
	}
	return f
}

func byName(a status.Queue, b vhosts.QueueDetails) int {
	return cmp.Or(cmp.Compare(a.Vhost, b.Vhost), cmp.Compare(a.Name, b.Spec.Name))
}

// listed chooses the topology's queues, then other durable ones, each by name. Queues that come and go with their clients would leave ever more series behind.
func listed(queues []vhosts.QueueDetails, clientQueues bool) (chosen []vhosts.QueueDetails) {
	for _, declared := range []bool{true, false} {
		for _, q := range queues {
			_, shared := routing.SubscriptionOf(q.Spec.Name)
			lasting := q.Spec.Durable && !q.Spec.Exclusive && !q.Spec.AutoDelete && q.Spec.Expires == nil && (!q.Managed || shared)
			named := !strings.HasPrefix(q.Spec.Name, "amq.") && utf8.ValidString(q.Spec.Name)
			if q.Declared == declared && (declared || clientQueues && lasting && named) && len(chosen) < maxListedQueues {
				chosen = append(chosen, q)
			}
		}
	}
	return chosen
}
