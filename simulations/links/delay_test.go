package links

import (
	"strings"
	"testing"
	"time"
)

// expectHealthy looks at what an operator would be told of messages that merely wait for a packet.
func (f *fleet) expectHealthy() {
	f.Helper()
	for name, s := range f.sites {
		status := s.Status()
		for _, backlog := range append(status.Backlogs, status.Relayed...) {
			if backlog.State != "moving" && backlog.State != "empty" || backlog.FullSeconds != nil {
				f.Fatalf("%s shows %+v", name, backlog)
			}
		}
		if len(status.Problems) > 0 {
			f.Fatalf("%s reports %+v", name, status.Problems)
		}
	}
}

func TestALongMaxDelayIsNoStallAndDoesNotAddUp(t *testing.T) {
	const delay = "max_delay = '70s'\n"
	for name, source := range map[string]string{
		"direct":         line(0) + delay,
		"beyond a relay": line(1) + delay,
		"on every link":  strings.ReplaceAll(line(2), "[[link]]\n", "[[link]]\n"+delay),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			simulate(t, source, func(f *fleet) {
				f.startOverWAN()
				r := f.readings("edge", "hub")
				r.send(50, 3*time.Second, f.expectHealthy)
				if r.expectAllWithin(72 * time.Second); r.slowest < 69*time.Second || f.link("hub").MaxDelaySeconds != 70 {
					t.Errorf("the longest wait was %v, on %+v", r.slowest, f.link("hub"))
				}
			})
		})
	}
}

func TestWhatMayNotWaitIgnoresMaxDelay(t *testing.T) {
	for name, keys := range map[string]string{
		"urgent":          `priority = "urgent"`,
		"a small backlog": `backlog = { max_bytes = "1KiB", overflow = "reject" }`,
		"a short max_age": `backlog = { max_age = "3s" }`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The relay does not know the origin's limits, and neither it nor the hub may hold back a receipt.
			source := strings.ReplaceAll(line(1), "[[link]]\n", "[[link]]\nmax_delay = '5s'\n")
			simulate(t, strings.Replace(source, `to = "hub"`, `to = "hub", `+keys, 1), func(f *fleet) {
				f.startOverWAN()
				r := f.readings("edge", "hub")
				r.send(15, time.Second, func() {
					if held := f.heldMessages("edge"); held > 0 && name != "urgent" {
						t.Fatalf("%d are unacknowledged", held)
					}
				})
				r.expectAllWithin(time.Second)
			})
		})
	}
}

func TestMaxDelayHoldsNeitherABacklogNorWhatOutlivesTheKey(t *testing.T) {
	t.Parallel()
	simulate(t, pair("max_delay = '1m'"), func(f *fleet) {
		f.startOverWAN()
		w := f.flow("edge", "hub")
		w.send(100, 1000)
		w.receive(80, 5*time.Second)
		time.Sleep(5 * time.Second)
		w.send(1, 100)
		f.apply("hub", pair(""))
		w.receive(w.sent, 5*time.Second)
	})
}

func TestAValueThatKeepsChangingStillLeaves(t *testing.T) {
	t.Parallel()
	simulate(t, strings.Replace(line(0), `to = "hub"`, `to = "hub", backlog = { keep = "latest" }`, 1)+"max_delay = '5s'", func(f *fleet) {
		f.startOverWAN()
		w := f.flow("edge", "hub")
		defer w.trickle()()
		select {
		case <-w.in:
		case <-time.After(7 * time.Second):
			t.Error("nothing came")
		}
	})
}

func TestAStallBehindMaxDelayIsStillReported(t *testing.T) {
	t.Parallel()
	simulate(t, line(0)+"max_delay = '5s'", func(f *fleet) {
		f.startOverWAN()
		defer f.flow("edge", "hub").trickle()()
		time.Sleep(12 * time.Second)
		f.sites["hub"].disk.Pause(true)
		defer f.sites["hub"].disk.Pause(false)
		f.within(25*time.Second, "the edge sees a stall", func() bool { return f.backlog("edge").State == "stalled" })
	})
}
