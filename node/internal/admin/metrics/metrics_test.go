package metrics

import (
	"fmt"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/status"
	"github.com/ferrymq/ferry/node/internal/vhosts"
)

// hub has so many neighbours, with twenty lanes to each. Each of them reports so many queues.
func hub(sites, queues int) snapshot {
	s := snapshot{Status: status.Status{Site: "hub", Limits: []status.Limit{{Name: "disk", Used: 1, Limit: 2}}}}
	s.Problems = []federation.Problem{{Code: "link-down", Site: "shop-0"}, {Code: "link-down", Site: "shop-1"}}
	s.Replicas = []status.Replica{{Name: "a", Role: status.Leader}, {Name: "b", Role: status.Learner, LagBytes: 7}}
	s.Transforms = []status.Transform{{Shovel: "s", TransformCounts: status.TransformCounts{Filtered: 3}}}
	for i := range sites {
		name, report := fmt.Sprint("shop-", i), &federation.SiteReport{AgeSeconds: 9, Stale: i == 0, Totals: &federation.Totals{Queues: queues}}
		report.Backlogs = []federation.Backlog{{To: "hub", Messages: 37}}
		for q := range queues {
			report.Queues = append(report.Queues, federation.QueueReport{Vhost: "/", Name: fmt.Sprint(q)})
		}
		s.Sites = append(s.Sites, federation.SiteStatus{Name: name, State: "alive", Health: "ok", TopologyVersion: 3, OfflineSeconds: 60, Report: report})
		s.Links = append(s.Links, federation.LinkStatus{Peer: name, State: "up", Stalled: i == 0, Away: i == 0})
		s.Backlogs = append(s.Backlogs, federation.Backlog{To: name, Away: i == 0, Lanes: make([]federation.LaneBacklog, 20)})
	}
	s.Links[sites-1].State = "paused"
	s.Links[sites-2].State, s.Links[sites-2].NotInstalled = "down", true
	s.Backlogs[sites-2].State = federation.NotInstalled
	s.Figures.Report, s.Listed = s.Status.Report("1.0"), make([]vhosts.QueueDetails, 1)
	s.Figures.Report.Totals.FreeBytes, s.Figures.Report.Queues = new(int64(5)), []federation.QueueReport{{Vhost: "/", Name: "a\"\n", Stream: true}}
	return s
}

func serve(write collector) string {
	answer := httptest.NewRecorder()
	handler(func() []prometheus.Collector { return []prometheus.Collector{write} })(answer, httptest.NewRequest("GET", "/metrics", nil))
	return answer.Body.String()
}

func expect(t *testing.T, text string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !strings.Contains(text, "\n"+line+"\n") {
			t.Errorf("%s is missing from %.300s", line, text)
		}
	}
}

func TestSeriesAreBounded(t *testing.T) {
	text := serve(hub(500, 0).writeOwn)
	expect(t, text, `ferry_queue_stream{queue="a\"\n",vhost="/"} 1`, `ferry_info{network="",site="hub",version="1.0"} 1`,
		`ferry_link_up{peer="shop-0"} 0`, `ferry_link_up{peer="shop-1"} 1`, `ferry_link_paused{peer="shop-499"} 1`,
		`ferry_problems{code="link-down",severity=""} 2`, `ferry_replica_role{replica="a",role="leader"} 1`, `ferry_replica_lag_bytes{replica="b"} 7`,
		`ferry_transform_inputs_total{result="filtered",shovel="s"} 3`)
	if series := strings.Count(text, "\nferry_"); series > 80+12*500 {
		t.Errorf("there are %d series", series)
	}
}

func TestTheFleetHasEverySiteInBoundedSeries(t *testing.T) {
	const sites = 400
	text := serve(hub(sites, 32).writeFleet)
	expect(t, text, `ferry_backlog_messages{site="shop-0",to="hub"} 37`, `ferry_backlog_messages{site="hub",to="shop-399"} 0`,
		`ferry_problems{code="link-down",severity="",site="shop-1"} 1`, `ferry_report_age_seconds{site="shop-7"} 9`,
		`ferry_topology_version{site="shop-7"} 3`, `ferry_ready{site="shop-1"} 1`, `ferry_queues_unlisted{site="shop-7"} 22`)
	if strings.Contains(text, `ferry_ready{site="shop-0"}`) {
		t.Error("a stale report says that its site is ready")
	}
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(line, "#") && !strings.Contains(line, `site="`) {
			t.Fatalf("%s has no site", line)
		}
	}
	if series := strings.Count(text, "\nferry_"); series > 60*sites+6*fleetRows {
		t.Errorf("there are %d series", series)
	}
}

func TestAFaultyReportHidesNoOtherSite(t *testing.T) {
	s := hub(3, 1)
	s.Sites[1].Report.Queues = []federation.QueueReport{{Name: "twice"}, {Name: "twice"}, {Name: "\xff"}}
	s.Sites[0].Report.Totals = nil
	expect(t, serve(s.writeFleet), `ferry_backlog_messages{site="shop-0",to="hub"} 37`, `ferry_ready{site="shop-2"} 1`)
}

func TestTheExamplesAndTheManualNameRealMetrics(t *testing.T) {
	fleet, name := serve(hub(3, 1).writeFleet), regexp.MustCompile(`\bferry_[a-z_]+`)
	for _, path := range []string{"configs/prometheus-alerts.yml", "configs/grafana-dashboard.json", "docs/reference/metrics.md"} {
		served := fleet
		if strings.HasPrefix(path, "docs") {
			served += serve(hub(3, 1).writeOwn)
		}
		text, err := os.ReadFile("../../../../" + path)
		named := name.FindAllString(string(text), -1)
		if err != nil || len(named) == 0 {
			t.Fatalf("%s names no metric: %v", path, err)
		}
		for _, each := range named {
			if !strings.Contains(served, "# TYPE "+each+" ") {
				t.Errorf("%s names %s, which is not served", path, each)
			}
		}
		for _, each := range name.FindAllString(served, -1) {
			if strings.HasPrefix(path, "docs") && !strings.Contains(string(text), "`"+each+"`") {
				t.Errorf("%s does not describe %s", path, each)
			}
		}
	}
}
