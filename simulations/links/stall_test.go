package links

import (
	"fmt"
	"testing"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/wan"
)

// line has messages go from the edge to the hub by way of the relays r1, r2 and so on.
func line(relays int) string {
	source := `network = "test"
exchange = [{ name = "from-edge", type = "fanout" }]
federation = [{ exchange = "from-edge", from = "edge", to = "hub" }]
queue = [{ name = "from-edge", at = "hub", bind = [{ exchange = "from-edge" }] }]
[site.edge]
`
	for i, last := 1, "edge"; last != "hub"; i++ {
		name := fmt.Sprint("r", i)
		if i > relays {
			name = "hub"
		}
		source += fmt.Sprintf("[site.%s]\naddress = '%[1]s.example:7400'\n[[link]]\nbetween = [%q, %[1]q]\n", name, last)
		last = name
	}
	return source
}

// trickle sends a message each second until stop is called.
func (w *flow) trickle() (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			w.send(1, 100)
			select {
			case <-time.After(time.Second):
			case <-stopping:
				return
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}

func TestAStallIsAProblemWithinTwentySecondsAndClearsByItself(t *testing.T) {
	t.Parallel()
	hang := func(f *fleet, on bool) { f.sites["hub"].disk.Pause(on) }
	fill := func(f *fleet, on bool) { f.sites["hub"].disk.Fill(on) }
	pause := func(f *fleet, on bool) { f.sites["hub"].host.Pause(on); hang(f, on) }
	var heal func()
	mute := func(f *fleet, on bool) {
		if on {
			heal = f.change(cut, "hub")
		} else {
			heal()
		}
	}
	for name, c := range map[string]struct {
		source     string
		fault      func(*fleet, bool)
		code, says string
	}{
		"hung disk":                {pair(""), hang, "link-stalled", "hub is connected to edge but takes nothing, because its disk hangs"},
		"hung disk over TCP":       {pair(`transport = "tcp"`), hang, "link-stalled", "hub is connected to edge but takes nothing, because its disk hangs"},
		"full disk":                {pair(""), fill, "link-stalled", "hub is connected to edge but takes nothing, because its disk is full"},
		"paused process":           {pair(""), pause, "destination-unreachable", ""},
		"one way cut":              {pair(""), mute, "destination-unreachable", ""},
		"hung disk behind a relay": {relayed(""), hang, "route-stalled", "nothing from edge reaches hub: hub is connected to relay but takes nothing, because its disk hangs"},
		"hung disk behind five":    {line(5), hang, "route-stalled", "nothing from edge reaches hub: hub is connected to r5 but takes nothing, because its disk hangs"},
		"full disk behind five":    {line(5), fill, "route-stalled", "nothing from edge reaches hub: hub is connected to r5 but takes nothing, because its disk is full"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			simulate(t, c.source, func(f *fleet) {
				f.start()
				w := f.flow("edge", "hub")
				w.cross(1, 100, time.Minute)
				time.Sleep(10 * time.Second)
				c.fault(f, true)
				w.send(20, 100_000) // more than the log has set aside
				stop := w.trickle()
				f.within(20*time.Second, c.code, func() bool { return f.reports("edge", c.code) })
				for range 60 {
					time.Sleep(time.Second)
					if state := f.backlog("edge").State; state == "moving" || !f.reports("edge", c.code) {
						f.Fatalf("the backlog is %s, with %+v", state, f.sites["edge"].Status().Problems)
					}
				}
				if p := f.sites["edge"].Status().Problems[0]; string(p.Code) != c.code || c.says != "" && p.Message != c.says || p.ForSeconds < 60 || p.Action == "" {
					f.Errorf("the first problem is %+v", p)
				}
				if health := f.siteAsSeen("hub", "edge").Health; health != "critical" {
					f.Errorf("the hub is %s", health)
				}
				c.fault(f, false)
				f.within(20*time.Second, "no problems", func() bool { return len(f.sites["edge"].Survey(f.Context(), "").Problems) == 0 })
				stop()
				w.receive(w.sent, time.Minute)
			})
		})
	}
}

func TestALinkThatComesBackIsNotHealthyUntilSomethingMoves(t *testing.T) {
	t.Parallel()
	simulate(t, relayed(""), func(f *fleet) {
		f.start()
		w := f.flow("edge", "hub")
		w.cross(1, 100, time.Minute)
		f.within(time.Minute, "it is acknowledged", func() bool { return f.backlog("edge").Messages == 0 })
		heal := f.around("edge", cut)
		f.sites["hub"].disk.Pause(true)
		w.send(1, 100)
		time.Sleep(time.Minute)
		heal()
		f.within(time.Minute, "a stall", func() bool {
			if f.backlog("edge").State == "moving" || len(f.sites["edge"].Status().Problems) == 0 {
				f.Fatalf("shown as healthy: %+v", f.backlog("edge"))
			}
			return f.reports("edge", "route-stalled")
		})
	})
}

func TestARelayThatDoesNotForwardStallsTheRoute(t *testing.T) {
	t.Parallel()
	simulate(t, relayed(""), func(f *fleet) {
		f.start()
		w := f.flow("edge", "hub")
		w.cross(1, 100, time.Minute)
		f.must(f.sites["relay"].PauseLink(f.Context(), "hub", time.Minute))
		stop := w.trickle()
		f.within(20*time.Second, "a stall", func() bool { return f.reports("edge", "route-stalled") })
		f.within(time.Minute, "its end", func() bool { return len(f.sites["edge"].Status().Problems) == 0 })
		stop()
	})
}

func TestAnotherWayToAHungDiskDoesNotEndTheStall(t *testing.T) {
	t.Parallel()
	simulate(t, line(2)+`[[link]]
between = ["edge", "r2"]
cost = 5
`, func(f *fleet) {
		f.start()
		w := f.flow("edge", "hub")
		w.cross(1, 100, time.Minute)
		time.Sleep(10 * time.Second)
		f.sites["hub"].disk.Pause(true)
		stop := w.trickle()
		defer stop()
		f.within(20*time.Second, "a stall", func() bool { return f.reports("edge", "route-stalled") })
		f.around("r1", cut)
		for range 300 {
			time.Sleep(100 * time.Millisecond)
			if f.backlog("edge").State == "moving" {
				f.Fatalf("shown as healthy by way of %s", f.siteAsSeen("hub", "edge").Via)
			}
		}
		if via := f.siteAsSeen("hub", "edge").Via; via != "r2" {
			f.Errorf("traffic goes by way of %q", via)
		}
	})
}

func TestADisksHiccupLeavesNoStallOnASlowLink(t *testing.T) {
	t.Parallel()
	simulate(t, relayed(""), func(f *fleet) {
		f.around("hub", slow)
		f.start()
		w := f.flow("edge", "hub")
		w.cross(1, 100, 2*time.Minute)
		time.Sleep(time.Minute)
		w.send(1, 400_000)
		time.Sleep(30 * time.Second)
		f.sites["hub"].disk.Pause(true)
		f.within(time.Minute, "a stall", func() bool { return f.reports("edge", "route-stalled") })
		f.sites["hub"].disk.Pause(false)
		f.within(30*time.Second, "its end", func() bool { return len(f.sites["edge"].Status().Problems) == 0 })
		if f.backlog("edge").Messages == 0 {
			f.Error("the link is too fast to show anything")
		}
	})
}

func slow(c *wan.Conditions) { c.BitsPerSecond, c.Queue = 19200, 4*time.Second }

func TestASlowLinkIsNoProblem(t *testing.T) {
	t.Parallel()
	// A small message crosses in one batch, which takes 15 s. A large one is acknowledged only after 90 s.
	for name, c := range map[string]struct{ source, slowAt string }{
		"direct": {pair(""), "edge"}, "before a relay": {relayed(""), "edge"}, "behind a relay": {relayed(""), "hub"},
		"amid five": {line(5), "r3"}, "behind five": {line(5), "hub"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			simulate(t, c.source, func(f *fleet) {
				f.around(c.slowAt, slow)
				f.start()
				w := f.flow("edge", "hub")
				w.cross(1, 100, 2*time.Minute)
				time.Sleep(time.Minute)
				w.send(2, 32_000)
				w.send(1, 200_000)
				time.Sleep(time.Second)
				took := f.within(5*time.Minute, "the messages cross", func() bool {
					for name, s := range f.sites {
						if problems := s.Status().Problems; len(problems) > 0 {
							f.Fatalf("%s has %+v", name, problems)
						}
					}
					return f.backlog("edge").Messages == 0
				})
				if took < 100*time.Second {
					f.Errorf("the link is too fast to show anything: %s", took)
				}
			})
		})
	}
}
