package mesh

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation/internal/transport/dial"
)

var pair = describe("hub@ edge")

func (f *fleet) startPair() {
	f.Helper()
	f.start("hub", "edge")
	f.within(10*time.Second, "the link comes up", f.pairUp)
}

func (f *fleet) pairUp() bool { return f.up("hub", "edge") }

func (f *fleet) expectCrosses(from io.Writer, to io.Reader, size int) {
	f.Helper()
	sent, got := bytes.Repeat([]byte("ferry"), size/5), make([]byte, size/5*5)
	go func() { _, _ = from.Write(sent) }()
	if _, err := io.ReadFull(to, got); err != nil || !bytes.Equal(sent, got) {
		f.Fatalf("the bytes did not cross: %v", err)
	}
}

func TestLinkOverLoopbackUDP(t *testing.T) {
	hub, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	f := newFleet(t, nil, strings.Replace(pair, "hub:1", hub.LocalAddr().String(), 1))
	defer f.stopAll()
	edge, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	f.must(err)
	offer := func(links chan *Link) func(*Link) {
		return func(link *Link) {
			links <- link
			<-link.Context().Done()
		}
	}
	atHub, atEdge := make(chan *Link, 8), make(chan *Link, 8)
	f.launch("hub", "hub", Config{Conn: hub, OnLink: offer(atHub)})
	f.launch("edge", "edge", Config{Conn: edge, OnLink: offer(atEdge)})
	toEdge, toHub := <-atHub, <-atEdge
	f.expectCrosses(toHub.Data(), toEdge.Data(), 1<<20)
	f.expectCrosses(toEdge.Receipts(), toHub.Receipts(), 100)
	f.stop("hub")
	<-toHub.Context().Done()
}

func TestReceiptsPassUnreadData(t *testing.T) {
	simulate(t, pair, func(f *fleet) {
		f.startPair()
		out, in := f.link("edge", "hub"), f.link("hub", "edge")
		go func() { _, _ = out.Data().Write(make([]byte, 40<<20)) }()
		time.Sleep(time.Minute)
		f.expectCrosses(out.Receipts(), in.Receipts(), 2<<20)
		f.apply("edge", pair)
		f.must(out.WaitCurrent(f.Context()))
		f.expectNoDrops()
	})
}

func TestDeadLinkIsNoticedAndHeals(t *testing.T) {
	for _, ways := range [][][2]string{{{"hub", "edge"}}, {{"edge", "hub"}}, {{"hub", "edge"}, {"edge", "hub"}}} {
		t.Run(fmt.Sprint(ways), func(t *testing.T) {
			simulate(t, pair, func(f *fleet) {
				f.startPair()
				for round := range 8 {
					time.Sleep(time.Duration(round) * 1100 * time.Millisecond)
					f.change(func() {
						for _, way := range ways {
							f.cuts[way] = true
						}
					})
					f.within(12500*time.Millisecond, "the cut is noticed", func() bool { return f.down("hub", "edge") })
					time.Sleep(time.Duration(round*round) * 2 * time.Second)
					f.cut("hub", "edge", false)
					f.within(3*time.Second, "the link heals", f.pairUp)
				}
				if drops := f.linkState("edge", "hub").Drops; drops != 8 {
					f.Errorf("counted %d drops", drops)
				}
			})
		})
	}
}

func TestOutageIsQuiet(t *testing.T) {
	for link, bytesPerHour := range map[string]int{"hub edge": 150_000, "hub edge metered=true": 60_000} {
		simulate(t, describe("hub@ edge", link), func(f *fleet) {
			f.startPair()
			f.cut("hub", "edge", true)
			time.Sleep(2 * time.Minute)
			lines, sent := f.nodes["edge"].logLines.Load(), f.sent("edge")
			time.Sleep(time.Hour)
			if more := f.nodes["edge"].logLines.Load() - lines; more != 0 {
				f.Errorf("%s: logged %d more lines", link, more)
			}
			if more := f.sent("edge") - sent; more > bytesPerHour {
				f.Errorf("%s: sent %d bytes in an hour", link, more)
			}
			if state := f.linkState("edge", "hub"); state.Up || !strings.Contains(state.LastError, "no answer from hub:1") {
				f.Errorf("%s: %+v", link, state)
			}
			f.cut("hub", "edge", false)
			f.within(dial.MeteredProbeInterval+3*time.Second, "the link heals", f.pairUp)
		})
	}
}

func TestSaturatedSatelliteLinkStaysUp(t *testing.T) {
	if testing.Short() {
		t.Skip("it simulates hours")
	}
	for _, loss := range []float64{0, 0.01} {
		simulate(t, pair, func(f *fleet) {
			f.delay, f.loss, f.bitsPerSecond, f.queue = 350*time.Millisecond, loss, 128_000, 20*time.Second
			f.startPair()
			out, in := f.link("edge", "hub"), f.link("hub", "edge")
			f.expectCrosses(out.Data(), in.Data(), 8<<20)
			time.Sleep(time.Hour)
			f.expectCrosses(in.Data(), out.Data(), 4<<20)
			f.expectNoDrops()
		})
	}
}

func TestRestartedPeerIsBackAtOnce(t *testing.T) {
	// A site that cannot dial is found out by the next heartbeat, through a stateless reset.
	for site, limit := range map[string]time.Duration{"edge": time.Second, "hub": 6 * time.Second} {
		simulate(t, pair, func(f *fleet) {
			f.startPair()
			for range 6 {
				time.Sleep(1300 * time.Millisecond)
				f.crash(site)
				f.start(site)
				f.within(limit, "the link returns", f.pairUp)
			}
			f.settle()
			if f.reports("hub", SiteCloned) || f.reports("edge", SiteCloned) {
				f.Error("a restart was taken for a clone")
			}
		})
	}
}

func TestGoodbyeIsReported(t *testing.T) {
	simulate(t, describe("hub@ a b c"), func(f *fleet) {
		f.start("hub", "a", "b")
		f.settle()
		if state := f.site("a", "c").State; state != NotInstalled {
			f.Errorf("a site that never ran is %s", state)
		}
		f.stop("b")
		f.within(time.Second, "a sees that b left", func() bool { return f.site("a", "b").State == Left })
		f.start("b")
		f.settle()
		f.crash("b")
		f.within(13*time.Second, "a sees that b is gone", func() bool { return f.site("a", "b").State == Unreachable })
		f.stop("hub")
		f.within(time.Second, "a sees that its hub left", func() bool { return f.site("a", "hub").State == Left })
	})
}

func TestBothDialAndOneConnectionRemains(t *testing.T) {
	for offset := time.Duration(0); offset < 1200*time.Millisecond; offset += 100 * time.Millisecond {
		simulate(t, describe("hub@ edge@"), func(f *fleet) {
			f.delay = 300 * time.Millisecond
			f.start("hub")
			time.Sleep(offset)
			f.start("edge")
			time.Sleep(8 * time.Second)
			link := f.link("hub", "edge")
			time.Sleep(time.Minute)
			if link == nil || link != f.link("hub", "edge") {
				f.Fatalf("with an offset of %s the link did not hold", offset)
			}
			f.expectCrosses(link.Data(), f.link("edge", "hub").Data(), 100)
			f.expectNoDrops()
		})
	}
}

func TestPathThatPassesOnlyQUIC(t *testing.T) {
	simulate(t, pair, func(f *fleet) {
		f.onlyQUIC = true
		f.startPair()
		f.cut("hub", "edge", true)
		time.Sleep(10 * time.Minute)
		f.cut("hub", "edge", false)
		f.within(12*time.Second, "the link heals", f.pairUp)
	})
}

func TestNameThatResolvesLater(t *testing.T) {
	simulate(t, pair, func(f *fleet) {
		f.start("edge")
		time.Sleep(time.Minute)
		if state := f.linkState("edge", "hub"); !strings.Contains(state.LastError, "no such host") {
			f.Errorf("%+v", state)
		}
		f.start("hub")
		f.within(3*time.Second, "the link comes up", f.pairUp)
	})
}

func TestOtherNetworkIsRefused(t *testing.T) {
	simulate(t, pair, func(f *fleet) {
		other := newFleet(f.TB, f.wan, pair)
		defer other.stopAll()
		f.start("hub")
		other.start("edge")
		time.Sleep(time.Minute)
		if state := other.linkState("edge", "hub"); state.Up || state.Drops != 0 || !strings.Contains(state.LastError, "another network") {
			f.Errorf("the stranger sees %+v", state)
		}
		if state := f.linkState("hub", "edge"); state.Up || state.Drops != 0 {
			f.Errorf("the hub sees %+v", state)
		}
	})
}

func TestWrongSiteAtAnAddressIsRefused(t *testing.T) {
	simulate(t, describe("hub@ edge other", "hub edge"), func(f *fleet) {
		f.launch("other", "other", Config{Advertise: "hub:1"})
		f.start("edge")
		time.Sleep(time.Minute)
		if state := f.linkState("edge", "hub"); state.Up || !strings.Contains(state.LastError, `site "other" answers`) {
			f.Errorf("%+v", state)
		}
	})
}

func TestCloneIsReportedAndEvictsNoOne(t *testing.T) {
	simulate(t, pair, func(f *fleet) {
		f.startPair()
		f.launch("copy", "edge", Config{})
		time.Sleep(10 * time.Minute)
		if state := f.linkState("hub", "edge"); !state.Up || state.Drops > 0 || !f.reports("hub", SiteCloned) || !f.reports("edge", SiteCloned) || !f.reports("copy", SiteCloned) {
			f.Errorf("%+v", f.nodes["hub"].Status())
		}
		f.stop("copy")
		f.within(3*time.Minute, "the problem clears", func() bool { return f.pairUp() && !f.reports("hub", SiteCloned) })
	})
}

func TestFailingForwarderCausesNoStorm(t *testing.T) {
	simulate(t, pair, func(f *fleet) {
		var calls atomic.Int64
		f.launch("hub", "hub", Config{OnLink: func(link *Link) {
			calls.Add(1)
			link.Close(errors.New("bad batch"))
		}})
		f.start("edge")
		time.Sleep(5 * time.Minute)
		if n := calls.Load(); n < 5 || n > 25 {
			f.Errorf("the link came up %d times", n)
		}
		if state := f.linkState("edge", "hub"); !strings.Contains(state.LastError, "bad batch") {
			f.Errorf("%+v", state)
		}
	})
}
