package mesh

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/federation/internal/rollout"
)

var chain = describe("a x@ y@ b", "a x", "x y", "y b")

func (f *fleet) awaitVersion(limit time.Duration, number uint64, sites ...string) {
	f.Helper()
	f.within(limit, "the version spreads", func() bool {
		return !slices.ContainsFunc(sites, func(site string) bool { return f.version(site) != number })
	})
}

func TestVersionSpreadsAndIsKept(t *testing.T) {
	simulate(t, chain, func(f *fleet) {
		f.start("a", "x", "y", "b")
		f.settle()
		applied := f.apply("a", chain+"# second\n")
		f.must(f.link("a", "x").WaitCurrent(f.Context()))
		if f.version("x") != 2 {
			f.Error("WaitCurrent returned before the peer had the version")
		}
		f.within(time.Second, "all know that all have it", f.converged)
		f.expectNoDrops()
		b := f.nodes["b"]
		b.see(func() {
			if !slices.Equal(b.versions, []uint64{1, 2}) {
				f.Errorf("OnTopology saw %v", b.versions)
			}
		})
		f.stopAll()
		f.start("b")
		if current, previous := f.nodes["b"].Versions(); current.Hash != applied.Hash || previous.Hash != applied.Parent {
			f.Errorf("after a restart: %s and %s", current.Ref(), previous.Ref())
		}
	})
}

func TestApplyRefusesWhatItShould(t *testing.T) {
	simulate(t, pair, func(f *fleet) {
		other := newFleet(f.TB, newWAN(), pair)
		defer other.stopAll()
		other.start("hub")
		f.start("hub")
		hub := f.nodes["hub"]
		first, _ := hub.Versions()
		conflicting := f.sign("hub", pair+"# rival\n")
		second := f.apply("hub", pair)
		if _, err := hub.Apply(f.Context(), second.Bytes()); err != nil {
			f.Errorf("a retry: %v", err)
		}
		for _, old := range [][]byte{first.Bytes(), conflicting} {
			if _, err := hub.Apply(f.Context(), old); err == nil || !strings.Contains(err.Error(), "not newer") {
				f.Errorf("an old version: %v", err)
			}
		}
		if _, err := hub.Apply(f.Context(), other.sign("hub", pair)); !errors.Is(err, identity.ErrForeign) {
			f.Errorf("a foreign version: %v", err)
		}
		if _, err := rollout.Current(other.nodes["hub"].config.Site, hub.store); !errors.Is(err, identity.ErrForeign) {
			f.Errorf("another network's data folder: %v", err)
		}
	})
}

func TestLinksChangeLive(t *testing.T) {
	simulate(t, chain, func(f *fleet) {
		f.start("a", "x", "y", "b")
		f.settle()
		kept := f.link("x", "y")
		f.apply("x", describe("a x@ y@ b", "a y", "x y cost=7 metered=true", "y b"))
		f.awaitRoute(2*time.Second, "a", "x", Route{Next: "y", Live: true, Cost: 8})
		if !f.down("a", "x") || f.link("x", "y") != kept || !kept.Metered() {
			f.Errorf("%+v", f.nodes["x"].Status())
		}
		f.apply("b", chain)
		f.apply("b", describe("a x@ y@ b", "a y", "x y", "y b"))
		f.apply("b", chain)
		f.awaitRoute(3*time.Second, "a", "b", Route{Next: "x", Live: true, Cost: 3})
	})
}

func TestRivalVersionsConvergeAndTheLoserIsReported(t *testing.T) {
	for applies := 1; applies <= 2; applies++ { // the winner has the same number, then a higher one
		simulate(t, chain, func(f *fleet) {
			sites := []string{"a", "x", "y", "b"}
			f.start(sites...)
			f.settle()
			f.cut("x", "*", true)
			f.apply("x", chain+"# west\n")
			for range applies {
				f.apply("b", chain+"# east\n")
			}
			time.Sleep(time.Minute)
			f.cut("x", "*", false)
			f.settle()
			f.stop("b")
			f.start("b")
			for _, site := range sites {
				if !f.reports(site, TopologySuperseded) {
					f.Errorf("%s does not report the loss", site)
				}
			}
			f.apply("a", chain)
			f.settle()
			for _, site := range sites {
				if f.reports(site, TopologySuperseded) {
					f.Errorf("%s still reports the loss", site)
				}
			}
		})
	}
}

func TestAVersionWhoseChangesTheWinnerHasIsNotReported(t *testing.T) {
	for name, c := range map[string]struct {
		west, east []string // what is applied on each side of a cut
		lost       bool
	}{
		"the same file, at a site that was behind":  {west: []string{"new"}, east: []string{"old", "older", "new"}},
		"the same file, and then a later change":    {west: []string{"new"}, east: []string{"old", "new", "newer"}},
		"one file twice":                            {west: []string{"new", "new"}, east: []string{"new", "newer", "newest"}},
		"going back to a file that both had before": {west: []string{"a", "b", "a"}, east: []string{"a", "b", "c", "d"}, lost: true},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, chain, func(f *fleet) {
				sites := []string{"a", "x", "y", "b"}
				f.start(sites...)
				f.settle()
				f.cut("x", "*", true)
				for at, files := range map[string][]string{"x": c.west, "b": c.east} {
					for _, file := range files {
						f.apply(at, chain+"# "+file+"\n")
					}
				}
				time.Sleep(time.Minute)
				f.cut("x", "*", false)
				f.settle()
				for _, site := range sites {
					if f.reports(site, TopologySuperseded) != c.lost {
						f.Errorf("%s has %+v", site, f.nodes[site].Status().Problems)
					}
				}
			})
		})
	}
}

func TestLateJoinerWaitsForApply(t *testing.T) {
	simulate(t, pair, func(f *fleet) {
		f.startPair()
		grown := describe("hub@ edge late")
		f.init(grown)
		f.start("late")
		time.Sleep(time.Minute)
		sent := f.sent("late")
		time.Sleep(10 * time.Minute)
		if !f.reports("late", AwaitingApply) || f.version("late") != 0 || f.version("hub") != 1 || !f.down("hub", "late") {
			f.Fatalf("%+v", f.nodes["late"].Status())
		}
		if more := f.sent("late") - sent; more > 700*26 {
			f.Errorf("waiting cost %d bytes, which is more than knocks", more)
		}
		f.apply("edge", grown)
		f.awaitVersion(3*time.Second, 2, "late")
		f.settle()
		if _, previous := f.nodes["late"].Versions(); previous != nil || f.reports("late", AwaitingApply) {
			f.Errorf("previous is %v, and %+v", previous, f.nodes["late"].Status())
		}
	})
}

func TestSiteFarBehindIsBroughtUpToDateByAStranger(t *testing.T) {
	simulate(t, describe("hub@ old@"), func(f *fleet) {
		f.start("hub")
		grown := describe("hub@ old@ young", "hub young", "young old")
		f.init(grown)
		for range 5 {
			f.apply("hub", grown)
		}
		f.start("young")
		f.settle()
		f.stop("hub")
		f.start("old")
		f.within(3*time.Second, "the link comes up", func() bool { return f.up("young", "old") })
		if f.version("old") != 6 || f.reports("old", TopologySuperseded) || f.reports("young", TopologySuperseded) {
			f.Errorf("%+v", f.nodes["old"].Status())
		}
	})
}

func TestRetiredSiteIsToldAndReadmitted(t *testing.T) {
	full, without := describe("hub@ edge b"), describe("hub@ b")
	for _, how := range []string{"connected", "away", "applied there"} {
		t.Run(how, func(t *testing.T) {
			simulate(t, full, func(f *fleet) {
				f.start("hub", "edge", "b")
				f.settle()
				switch how {
				case "away":
					f.stop("edge")
					f.apply("b", without)
					f.start("edge")
				case "applied there":
					f.apply("edge", without)
				default:
					f.apply("b", without)
				}
				f.within(time.Second, "the site is told", func() bool {
					return f.reports("edge", SiteRetired) && f.down("hub", "edge") && f.version("b") == 2
				})
				f.stop("edge")
				f.start("edge")
				if !f.reports("edge", SiteRetired) || f.version("edge") != 1 {
					f.Errorf("after a restart: %+v", f.nodes["edge"].Status())
				}
				time.Sleep(time.Minute)
				f.apply("hub", full)
				f.awaitVersion(3*time.Second, 3, "edge")
				f.settle()
				if problems := f.nodes["edge"].Status().Problems; len(problems) > 0 {
					f.Error(problems)
				}
			})
		})
	}
}

func TestCutOffSiteGetsTheNextVersion(t *testing.T) {
	for name, mistake := range map[string]string{
		"no link":       describe("a x@ y@ b", "a x", "x y"),
		"island":        describe("a x@ y@ b", "a x", "y b"),
		"wrong address": strings.NewReplacer("x:1", "typo:1", "y:1", "typo:2").Replace(chain),
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, chain, func(f *fleet) {
				f.start("a", "x", "y", "b")
				f.settle()
				f.apply("b", mistake)
				f.awaitVersion(time.Second, 2, "a", "x", "y", "b")
				f.stopAll()
				f.start("a", "x", "y", "b")
				time.Sleep(10 * time.Minute)
				f.apply("a", chain)
				f.awaitVersion(15*time.Second, 3, "b")
				f.settle()
			})
		})
	}
}

func TestUnreadableVersionIsRefusedCalmly(t *testing.T) {
	simulate(t, pair, func(f *fleet) {
		f.startPair()
		hub := f.nodes["hub"]
		key, err := os.ReadFile(filepath.Join(f.dir, "operator", "operator.key"))
		f.must(err)
		// The hub plays a later release, which can read what the edge cannot.
		future := resign(f, key, f.sign("hub", pair+"# marker\n"), "# marker", "teleport = true")
		known, err := hub.Verify(f.sign("hub", pair))
		f.must(err)
		hub.mu.Lock()
		conn := hub.peers["edge"].session.conn
		hub.mu.Unlock()
		time.Sleep(time.Second)
		_, err = conn.Control.Write(appendFrame(appendFrame(nil, 200, []byte("unknown")), versionFrame, future))
		f.must(err)
		time.Sleep(10 * time.Minute)
		if !f.reports("edge", TopologyUnreadable) || !f.reports("hub", TopologyUnreadable) || f.version("edge") != 1 {
			f.Errorf("%+v", f.nodes["edge"].Status())
		}
		f.expectNoDrops()
		_, err = hub.Apply(f.Context(), known.Bytes())
		f.must(err)
		f.apply("hub", pair)
		f.settle()
		if f.reports("edge", TopologyUnreadable) || f.reports("hub", TopologyUnreadable) {
			f.Error("the problem outlived a readable version")
		}
	})
}

// resign edits a version's content and signs it again with the operator's key.
func resign(f *fleet, keyPEM, signed []byte, old, replacement string) []byte {
	block, _ := pem.Decode(keyPEM)
	key, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	f.must(err)
	lines := strings.SplitAfter(strings.Replace(string(signed), old, replacement, 1), "\n")
	edited := []byte(lines[0] + lines[1])
	return fmt.Appendf(edited, "%x\n", ed25519.Sign(key.(ed25519.PrivateKey), edited))
}
