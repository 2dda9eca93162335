package report

import (
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/check"
)

func TestEachFaultHasItsOwnDrainTime(t *testing.T) {
	fault := func(start, end float64) Fault { return Fault{Kind: "isolate", StartSeconds: start, EndSeconds: &end} }
	delivery := func(confirmed, at time.Duration) check.Delivery {
		return check.Delivery{Sent: confirmed * time.Second, Confirmed: confirmed * time.Second, At: at * time.Second, Prompt: true}
	}
	sample := func(at, oldest time.Duration) Sample {
		return Sample{At: at * time.Second, Oldest: oldest * time.Second}
	}
	r := Result{
		Duration: time.Hour, DrainSeconds: new(40.0),
		Faults: []Fault{
			fault(10, 100),
			fault(200, 300),   // no fast consumer waits for its backlog
			fault(500, 1000),  // the last to end
			fault(600, 700),   // inside the one before
			fault(2000, 2000), // an act that takes no time
		},
		Deliveries: []check.Delivery{delivery(50, 107), delivery(650, 703), delivery(550, 1040)},
		Backlogs:   []Sample{sample(100, 90), sample(150, 0), sample(310, 100), sample(320, 1), sample(800, 300), sample(1020, 500), sample(1100, 0)},
	}
	r.MeasureDrains()
	for i, want := range []float64{7, 20, 40, 3} {
		if got := r.Faults[i].DrainSeconds; got == nil || *got != want {
			t.Errorf("fault %d: %s, want %vs", i, r.Faults[i].timing(), want)
		}
	}
	if r.Faults[4].DrainSeconds != nil {
		t.Error("an act that takes no time has a drain time")
	}
}

func TestPageExplainsItsNumbers(t *testing.T) {
	r := Result{
		Duration: time.Hour, Totals: check.Totals{Confirmed: 10, Skipped: 1234, Delivered: 20},
		Faults: []Fault{{Kind: "crash", Subject: "hub", EndSeconds: new(60.0), DrainSeconds: new(7.0)}},
		Links:  []Link{{A: "a", B: "b", Packets: 5000, DroppedPackets: 4321, Drops: 2}},
	}
	var page strings.Builder
	if err := r.WriteHTML(&page); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"drained in 7s", "<b>1,234</b>skipped", "Publishes", "Copies", "Packets dropped", "<td>4,321</td>", "Times down"} {
		if !strings.Contains(page.String(), want) {
			t.Errorf("the page lacks %q", want)
		}
	}
}
