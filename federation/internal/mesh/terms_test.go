package mesh

import (
	"testing"
	"time"
)

func TestALaterLeaderTakesTheLinkFromOneThatStillAnswers(t *testing.T) {
	const source = "network = 'test'\nsite.east.address = 'east:1'\nsite.hq.replicas = { a = 'a:1', b = 'b:1', c = 'c:1' }"
	simulate(t, source, func(f *fleet) {
		f.start("east")
		f.launch("a", "hq.a", Config{Term: 2, Advertise: "a:1"})
		f.within(time.Minute, "the first leader has the link", func() bool { return f.link("a", "east") != nil })
		f.launch("b", "hq.b", Config{Term: 3, Advertise: "b:1"})
		f.within(3*time.Second, "its successor takes it", func() bool { return f.link("b", "east") != nil })
		time.Sleep(time.Minute)
		if f.expectSteady("b", "east"); f.link("a", "east") != nil || f.reportsAnywhere(SiteCloned) {
			f.Errorf("%+v", f.nodes["east"].Status())
		}

		// Terms start again when every replica is wiped.
		f.crash("a")
		f.crash("b")
		f.launch("c", "hq.c", Config{Term: 1, Advertise: "c:1"})
		f.within(5*time.Second, "an earlier term replaces a dead one", func() bool { return f.link("c", "east") != nil })
	})
}

func TestACloneGainsNothingByNamingATerm(t *testing.T) {
	simulate(t, pair, func(f *fleet) {
		f.startPair()
		f.launch("copy", "edge", Config{Term: 9})
		time.Sleep(5 * time.Minute)
		if f.expectSteady("edge", "hub"); f.link("copy", "hub") != nil || !f.reports("hub", SiteCloned) {
			f.Errorf("%+v", f.nodes["hub"].Status())
		}
	})
}
