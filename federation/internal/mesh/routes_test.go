package mesh

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func (f *fleet) awaitRoute(limit time.Duration, from, to string, want Route) {
	f.Helper()
	f.within(limit, fmt.Sprintf("%s routes to %s by %+v", from, to, want), func() bool { return f.route(from, to) == want })
}

func TestTrafficGoesRoundAFailureAndReturns(t *testing.T) {
	simulate(t, describe("a x@ y@ b", "a x", "x b", "a y cost=5", "y b cost=5", "x y cost=20"), func(f *fleet) {
		f.start("a", "x", "y", "b")
		f.settle()
		cheap, dear := Route{Next: "x", Live: true, Cost: 2}, Route{Next: "y", Live: true, Cost: 10}
		f.awaitRoute(time.Second, "a", "b", cheap)
		f.cut("x", "b", true)
		f.awaitRoute(13*time.Second, "a", "b", dear)
		f.cut("y", "b", true)
		f.awaitRoute(13*time.Second, "a", "b", Route{Next: "x", Cost: 2})
		if state := f.site("a", "b").State; state != Unreachable {
			f.Errorf("a site with no live path is %s", state)
		}
		f.cut("x", "b", false)
		f.awaitRoute(3*time.Second, "a", "b", cheap)
	})
}

func TestStandbyLinkDoesNotHideADeadSite(t *testing.T) {
	simulate(t, describe("a x@ y@", "x y", "a x", "a y cost=10"), func(f *fleet) {
		f.start("a", "x", "y")
		f.settle()
		time.Sleep(time.Minute)
		f.crash("a")
		f.within(18*time.Second, "both hubs miss it", func() bool {
			return f.site("x", "a").State == Unreachable && f.site("y", "a").State == Unreachable
		})
	})
}

func TestWipedRelayOutbidsItsOldRecords(t *testing.T) {
	simulate(t, describe("a@ b@ c@ d@ e", "a b", "b c", "c d", "d e"), func(f *fleet) {
		f.start("a", "b", "c", "d", "e")
		for range 5 { // raises d's sequence number
			f.settle()
			f.stop("e")
			time.Sleep(time.Second)
			f.start("e")
		}
		f.settle()
		for _, site := range []string{"e", "d", "c", "b"} {
			f.crash(site) // only a still holds d's last record, which says that e is up
			f.wipe(site)
		}
		f.start("b", "c", "d")
		f.settle()
		f.awaitRoute(time.Second, "a", "e", Route{Next: "b", Cost: 4})
		f.start("e")
		f.settle()
	})
}

func TestMovedSiteIsFoundAndRemembered(t *testing.T) {
	simulate(t, describe("hub@ other@ edge", "hub other", "edge hub", "edge other"), func(f *fleet) {
		f.start("hub", "other", "edge")
		f.settle()
		f.crash("hub")
		f.launch("hub", "hub", Config{Advertise: "elsewhere:1"})
		f.within(15*time.Second, "the edge follows", f.pairUp)
		if address := f.site("edge", "hub").Address; address != "elsewhere:1" {
			f.Errorf("the edge lists the hub at %s", address)
		}
		f.stop("other")
		f.stop("edge")
		f.start("edge")
		f.within(time.Second, "the edge remembers", f.pairUp)
	})
}

func TestMovedSiteIsFoundThroughAMemberItHasNoLinkTo(t *testing.T) {
	simulate(t, describe("hub@ other@ edge", "edge hub", "edge other"), func(f *fleet) {
		f.start("other", "edge")
		f.launch("hub", "hub", Config{Advertise: "elsewhere:1"})
		f.within(20*time.Second, "the edge finds the hub", f.pairUp)
	})
}

func TestMembershipReturnsAfterADayApart(t *testing.T) {
	if testing.Short() {
		t.Skip("left out by -short")
	}
	simulate(t, describe("a x@ y@ b", "a x metered=true", "x y", "y b metered=true"), func(f *fleet) {
		f.start("a", "x", "y", "b")
		f.settle()
		f.cut("x", "y", true)
		time.Sleep(25 * time.Hour)
		if f.site("a", "b").State != Unreachable || f.site("a", "x").State != Alive {
			f.Errorf("%+v", f.nodes["a"].Status())
		}
		f.cut("x", "y", false)
		f.within(5*time.Second, "everyone is back", f.converged)
	})
}

// spreadAcross starts a fleet behind three hubs, applies a version at one edge,
// and returns how long every site took to hold it and to know that all do.
func spreadAcross(t *testing.T, edges int, idle time.Duration) (held, known time.Duration) {
	source := describe(fmt.Sprintf("hub-1@ hub-2@ hub-3@ edge-{001..%03d}", edges), "hub-* *")
	simulate(t, source, func(f *fleet) {
		f.delay = 40 * time.Millisecond
		for _, site := range f.parse(source).Sites() {
			f.start(site.Name)
		}
		f.settle()
		time.Sleep(idle)
		began := time.Now()
		f.apply("edge-001", source)
		f.within(2*time.Second, "every site holds version 2", func() bool {
			synctest.Wait()
			for host := range f.nodes {
				if f.version(host) != 2 {
					return false
				}
			}
			return true
		})
		held = time.Since(began)
		f.within(3*time.Second, "every site knows it", f.converged)
		known = time.Since(began)
		f.expectNoDrops()
	})
	return held, known
}

func TestVersionReachesAFleet(t *testing.T) {
	size := 40
	if testing.Short() {
		size = 10
	}
	spreadAcross(t, size, time.Minute)
}
