package links

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/wan"
)

// measuring is set by make bench, and lengthens the tests that print figures.
var measuring = os.Getenv("FERRY_MEASURE") != ""

// TestHeal times the first message after silent cuts that end at every stage of noticing and redialling.
func TestHeal(t *testing.T) {
	skipIfShort(t)
	step, lengths := 2730*time.Millisecond, []time.Duration{10 * time.Minute}
	if measuring {
		step, lengths = 130*time.Millisecond, []time.Duration{10 * time.Minute, time.Hour, 24 * time.Hour}
	}
	for length := step; length < 25*time.Second; length += step {
		lengths = append(lengths, length)
	}
	for name, udp := range map[string]func(*wan.Conditions){"quic": func(*wan.Conditions) {}, "tcp": blockUDP} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			simulate(t, pair(""), func(f *fleet) {
				f.change(func(c *wan.Conditions) { c.RTT, c.BitsPerSecond = 150*time.Millisecond, 50_000_000 })
				f.change(udp)
				f.start()
				var worst, sum time.Duration
				flows := []*flow{f.flow("edge", "hub"), f.flow("hub", "edge")}
				for _, length := range lengths {
					for _, w := range flows {
						time.Sleep(time.Minute + length%time.Second)
						w.cross(1, 1000, time.Second)
						heal := f.change(cut)
						w.send(20, 1000)
						time.Sleep(length)
						heal()
						took := w.receive(w.received+1, time.Minute)
						if worst, sum = max(worst, took), sum+took; took > 3*time.Second {
							f.Errorf("after a cut of %s the first message %s took %s", length, w.name, took)
						}
						w.receive(w.sent, time.Minute)
					}
				}
				cuts := len(lengths) * len(flows)
				fmt.Printf("heal transport=%s cuts=%d mean_seconds=%.2f worst_seconds=%.2f\n", name, cuts, sum.Seconds()/float64(cuts), worst.Seconds())
			})
		})
	}
}
