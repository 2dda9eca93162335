package metrics

import (
	"fmt"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/status"
)

// hub has so many neighbours and client-made queues, and twenty lanes to each neighbour.
func hub(sites, queues int) string {
	s := snapshot{Status: status.Status{Limits: []status.Limit{{Name: "disk", Used: 1, Limit: 2}}}}
	s.Problems = []federation.Problem{{Code: "link-down"}, {Code: "link-down"}}
	s.Replicas = []status.Replica{{Name: "a", Role: status.Leader}, {Name: "b", Role: status.Learner, LagBytes: 7}}
	s.Transforms = []status.Transform{{Shovel: "s", TransformCounts: status.TransformCounts{Filtered: 3}}}
	for i := range sites {
		name := fmt.Sprint("shop-", i)
		s.Links = append(s.Links, federation.LinkStatus{Peer: name, State: "up", Stalled: i == 0})
		s.Backlogs = append(s.Backlogs, federation.Backlog{To: name, Lanes: make([]federation.LaneBacklog, 20)})
	}
	s.Links[sites-1].State = "paused"
	s.Links[sites-2].State, s.Links[sites-2].NotInstalled = "down", true
	s.Backlogs[sites-2].State = federation.NotInstalled
	for _, spec := range []routing.QueueSpec{{Name: "\xff", Durable: true}, {Name: "amq.gen-1", Durable: true}, {Name: "fleeting"}, {Name: "a\"\n", Durable: true}} {
		s.queues = append(s.queues, broker.QueueDetails{Spec: spec})
	}
	for i := range queues {
		s.queues = append(s.queues, broker.QueueDetails{Spec: routing.QueueSpec{Name: fmt.Sprint(i), Durable: true}, Ready: i})
	}
	s.queues = append(s.queues, broker.QueueDetails{Vhost: "/", Spec: routing.QueueSpec{Name: "zebra"}, Declared: true})
	answer := httptest.NewRecorder()
	handler(func() snapshot { return s })(answer, httptest.NewRequest("GET", "/metrics", nil))
	return answer.Body.String()
}

func TestSeriesAreBounded(t *testing.T) {
	text := hub(500, 10_000)
	for _, want := range []string{
		`ferry_queue_consumers{queue="zebra",vhost="/"} 0`, `queue="a\"\n"`, "ferry_queues_unlisted 9805", "ferry_deepest_queue_messages 9999",
		`ferry_link_up{peer="shop-0"} 0`, `ferry_link_up{peer="shop-1"} 1`, `ferry_link_paused{peer="shop-499"} 1`,
		`ferry_problems{code="link-down",severity=""} 2`, `ferry_replica_role{replica="a",role="leader"} 1`, `ferry_replica_lag_bytes{replica="b"} 7`,
		`ferry_transform_inputs_total{result="filtered",shovel="s"} 3`,
	} {
		if !strings.Contains(text, want) {
			t.Errorf("%s is missing from %.300s", want, text)
		}
	}
	const perTransform = 7
	if series := strings.Count(text, "\nferry_"); series > 50+8*maxListedQueues+12*500+perTransform {
		t.Errorf("there are %d series", series)
	}
	if strings.Contains(text, "amq.gen") || strings.Contains(text, "fleeting") {
		t.Error("a short-lived queue has series of its own")
	}
}

func TestTheExamplesAndTheManualNameRealMetrics(t *testing.T) {
	served, name := hub(3, 1), regexp.MustCompile(`\bferry_[a-z_]+`)
	for _, path := range []string{"configs/prometheus-alerts.yml", "configs/grafana-dashboard.json", "docs/reference/metrics.md"} {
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
