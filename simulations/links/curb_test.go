package links

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/wan"
)

func (f *fleet) awaitState(state string) {
	f.Helper()
	f.within(time.Minute, "both ends say "+state, func() bool { return f.link("edge").State == state && f.link("hub").State == state })
}

// nothingComes lets time pass, and checks that no message has crossed.
func (f *fleet) nothingComes(lasting time.Duration, flows ...*flow) {
	f.Helper()
	time.Sleep(lasting)
	for _, w := range flows {
		select {
		case message := <-w.in:
			f.Fatalf("message %s %s crossed a paused link", message.MessageId, w.name)
		default:
		}
	}
}

func overEachTransport(t *testing.T, test func(f *fleet)) {
	for _, transport := range []string{"quic", "tcp"} {
		t.Run(transport, func(t *testing.T) {
			t.Parallel()
			simulate(t, pair(`transport = "`+transport+`"`), func(f *fleet) {
				f.start()
				f.await(time.Minute, transport)
				test(f)
			})
		})
	}
}

func TestAPauseHoldsBothWaysAndEndsByItself(t *testing.T) {
	t.Parallel()
	overEachTransport(t, func(f *fleet) {
		up, down := f.flow("edge", "hub"), f.flow("hub", "edge")
		up.cross(3, 100, time.Minute)
		f.must(f.sites["edge"].PauseLink(f.Context(), "hub", 5*time.Minute))
		f.awaitState("paused")
		up.send(20, 100)
		down.send(20, 100)
		f.apply("hub", pair(`transport = "`+f.link("hub").Transport+"\"\ncost = 2"))
		f.nothingComes(4*time.Minute, up, down)
		for name, s := range f.sites {
			status := s.Status()
			if link := status.Links[0]; status.Topology.Version != 2 || link.Pause.By != "edge" || link.Pause.LeftSeconds > 60 || link.Stalled || link.Drops > 0 {
				f.Errorf("%s is on version %d, with the link %+v", name, status.Topology.Version, link)
			}
			if len(status.Problems) != 1 || status.Problems[0].Code != "link-paused" {
				f.Errorf("%s reports %+v", name, status.Problems)
			}
		}
		up.receive(up.sent, 65*time.Second)
		down.receive(down.sent, 5*time.Second)
		f.awaitState("up")
	})
}

func TestAPauseOutlastsCrashesAndReachesAnAbsentNeighbour(t *testing.T) {
	t.Parallel()
	simulate(t, pair(""), func(f *fleet) {
		heal := f.change(cut)
		f.start()
		up := f.flow("edge", "hub")
		up.send(20, 100)
		f.must(f.sites["hub"].PauseLink(f.Context(), "edge", 10*time.Minute))
		heal()
		f.awaitState("paused")
		f.nothingComes(time.Minute, up)

		f.sites["hub"].crash()
		f.sites["edge"].crash()
		time.Sleep(5 * time.Minute)
		f.start()
		up.in = f.flow("edge", "hub").in
		f.awaitState("paused")
		f.nothingComes(2*time.Minute, up)
		up.receive(up.sent, 2*time.Minute)
	})
}

func TestTheOtherEndResumesForGood(t *testing.T) {
	t.Parallel()
	simulate(t, pair(""), func(f *fleet) {
		f.start()
		f.must(f.sites["hub"].PauseLink(f.Context(), "edge", time.Hour))
		f.awaitState("paused")
		heal := f.change(cut)
		f.awaitState("down")
		f.must(f.sites["edge"].ResumeLink(f.Context(), "hub"))
		f.sites["edge"].crash()
		heal()
		f.start()
		f.flow("hub", "edge").cross(5, 100, time.Minute)
		f.awaitState("up")
	})
}

func TestACapHoldsBothWaysUntilItIsLifted(t *testing.T) {
	t.Parallel()
	overEachTransport(t, func(f *fleet) {
		f.must(f.sites["hub"].CapLink(f.Context(), "edge", 80_000, time.Hour))
		f.within(time.Minute, "the edge knows", func() bool { return f.reports("edge", "link-capped") })
		up, down := f.flow("edge", "hub"), f.flow("hub", "edge")
		for _, w := range []*flow{up, down} {
			w.send(50, 2000) // ten seconds at the cap
			if took := w.receive(w.sent, 15*time.Second); took < 9*time.Second {
				f.Errorf("100 kB %s crossed in %s at 80 kbit/s", w.name, took)
			}
		}
		down.send(5, 200_000)
		time.Sleep(time.Second)
		f.must(f.sites["edge"].ResumeLink(f.Context(), "hub"))
		down.receive(down.sent, 4*time.Second)
	})
}

func TestOrdersThatCannotHoldAreRefused(t *testing.T) {
	t.Parallel()
	simulate(t, pair(`bandwidth = "1Mbit"`), func(f *fleet) {
		f.start()
		hub, ctx := f.sites["hub"], f.Context()
		for want, err := range map[string]error{
			`no link to "shop"`: hub.PauseLink(ctx, "shop", time.Hour),
			`no link to "hub"`:  hub.ResumeLink(ctx, "hub"),
			"to 30 days":        hub.PauseLink(ctx, "edge", 31*24*time.Hour),
			"from 1 second":     hub.CapLink(ctx, "edge", 1e5, 0),
			"at least 8kbit":    hub.CapLink(ctx, "edge", 0, time.Hour),
			"link at 1Mbit":     hub.CapLink(ctx, "edge", 2e6, time.Hour),
		} {
			if err == nil || !strings.Contains(err.Error(), want) {
				f.Errorf("got %v, want %q", err, want)
			}
		}
	})
}

func TestACapAndAPauseCoverEveryStripe(t *testing.T) {
	t.Parallel()
	if os.Getenv("FERRY_SOAK") == "" {
		t.Skip("set FERRY_SOAK=1")
	}
	simulate(t, pair(""), func(f *fleet) {
		f.change(func(c *wan.Conditions) { c.RTT, c.Loss = 150*time.Millisecond, 0.02 })
		f.start()
		f.await(time.Minute, "quic")
		up := f.flow("edge", "hub")
		up.send(200, 30_000)
		f.within(10*time.Second, "the link is striped", func() bool { return f.link("edge").Stripes > 2 })
		arrived := func(during time.Duration) int64 {
			time.Sleep(5 * time.Second) // for what is on the wire
			before := f.link("hub").ReceivedBytes
			time.Sleep(during)
			return f.link("hub").ReceivedBytes - before
		}
		f.must(f.sites["hub"].CapLink(f.Context(), "edge", 400_000, time.Hour))
		if bytes := arrived(10 * time.Second); bytes < 350_000 || bytes > 550_000 {
			f.Errorf("%d bytes came in ten seconds at 400 kbit/s", bytes)
		}
		f.must(f.sites["hub"].PauseLink(f.Context(), "edge", time.Hour))
		if bytes := arrived(10 * time.Second); bytes > 15_000 {
			f.Errorf("%d bytes came in ten seconds of a pause", bytes)
		}
		f.must(f.sites["edge"].ResumeLink(f.Context(), "hub"))
		up.receive(up.sent, time.Minute)
	})
}
