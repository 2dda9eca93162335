package report

import (
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/check"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

func TestPageKeepsNamesAsText(t *testing.T) {
	const name = `"><script>x</script>`
	deliveries := []check.Delivery{{Queue: oracle.Place{Site: name, Name: name}, At: time.Minute}}
	r := Result{
		Scenario: name, Duration: time.Hour, Graph: []byte("<svg></svg>"), DroppedBy: map[string]int64{name: 1},
		Failures: []check.Failure{{Message: name, Examples: []string{name}}}, Faults: []Fault{{Subject: name}},
		Sites: []Site{{Name: name, PeakBacklogMessages: 9}}, Limits: []Limit{{Name: name}}, Links: []Link{{A: name}},
		Backlogs: []Sample{{Messages: []int64{9}}}, Deliveries: deliveries, Queues: Queues(deliveries),
	}
	var page strings.Builder
	if err := r.WriteHTML(&page); err != nil {
		t.Fatal(err)
	}
	for _, unwanted := range []string{"<script", "NaN", "Inf", "ZgotmplZ", "src=", "href="} {
		if strings.Contains(page.String(), unwanted) {
			t.Errorf("the page has %q", unwanted)
		}
	}
	if !strings.Contains(page.String(), "&lt;script&gt;x") {
		t.Error("the page lacks the name")
	}
}

func TestSeconds(t *testing.T) {
	for seconds, want := range map[float64]string{0: "0s", 0.042: "42ms", 1.26: "1.3s", 59.7: "1m", 90: "1m 30s", 7199: "2h", 90000: "1d 1h", 3 * year: "3 years"} {
		if got := Seconds(seconds); got != want {
			t.Errorf("%v: got %s, want %s", seconds, got, want)
		}
	}
}
