package mesh

import (
	"fmt"
	"io"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// trickle sends a little over whichever link joins two sites until stop is
// called, and counts the bytes that arrive.
func (f *fleet) trickle(from, to string) (arrived *atomic.Int64, stop func()) {
	arrived = new(atomic.Int64)
	sender, receiver, done := f.nodes[from], f.nodes[to], make(chan struct{})
	go func() {
		var reading *Link
		for {
			var out, in *Link
			sender.see(func() { out = sender.links[to] })
			receiver.see(func() { in = receiver.links[from] })
			if in != nil && in != reading {
				reading = in
				go func() { _, _ = io.Copy(counter{arrived}, in.Data()) }()
			}
			if out != nil {
				_, _ = out.Data().Write(make([]byte, 1000))
			}
			select {
			case <-time.After(20 * time.Millisecond):
			case <-done:
				return
			}
		}
	}()
	return arrived, func() { close(done) }
}

type counter struct{ bytes *atomic.Int64 }

func (c counter) Write(data []byte) (int, error) {
	c.bytes.Add(int64(len(data)))
	return len(data), nil
}

func TestLinkInUseIsMissedSooner(t *testing.T) {
	for link, limit := range map[string]time.Duration{"hub edge": 4500 * time.Millisecond, "hub edge metered=true": 17 * time.Second} {
		for _, way := range [][2]string{{"edge", "hub"}, {"hub", "edge"}} {
			simulate(t, describe("hub@ edge", link), func(f *fleet) {
				f.startPair()
				for round := range 6 {
					time.Sleep(time.Duration(round) * 1300 * time.Millisecond)
					out := f.link(way[0], way[1])
					f.expectCrosses(out.Data(), f.link(way[1], way[0]).Data(), 100)
					time.Sleep(time.Duration(round) * 90 * time.Millisecond)
					f.cut("hub", "edge", true)
					_, err := out.Data().Write([]byte("the last word"))
					f.must(err)
					f.within(limit, "the sender notices", func() bool { return out.Context().Err() != nil })
					f.cut("hub", "edge", false)
					f.within(time.Minute, "the link heals", f.pairUp)
				}
			})
		}
	}
}

func TestFlowResumesSoonAfterAShortCut(t *testing.T) {
	simulate(t, pair, func(f *fleet) {
		f.delay = time.Millisecond
		f.startPair()
		arrived, stop := f.trickle("edge", "hub")
		defer stop()
		for length := 500 * time.Millisecond; length < 7*time.Second; length += 500 * time.Millisecond {
			time.Sleep(3 * time.Second)
			f.cut("hub", "edge", true)
			time.Sleep(length)
			before := arrived.Load()
			f.cut("hub", "edge", false)
			f.within(2200*time.Millisecond, fmt.Sprint("data flows after a cut of ", length), func() bool { return arrived.Load() > before })
		}
	})
}

func TestIdleLinkSendsOnlyHeartbeats(t *testing.T) {
	simulate(t, pair, func(f *fleet) {
		f.startPair()
		f.expectCrosses(f.link("edge", "hub").Data(), f.link("hub", "edge").Data(), 100_000)
		time.Sleep(time.Minute)
		before := f.sent("edge")
		time.Sleep(5 * time.Minute)
		if sent := f.sent("edge") - before; sent > 60*80 {
			f.Errorf("sent %d bytes in the time of 60 heartbeats", sent)
		}
	})
}

func TestDeadStandbyDoesNotDelayFailover(t *testing.T) {
	source := describe("a x@ y@ z@ b", "a x", "x b", "a y cost=5", "y b cost=5", "a z cost=9", "z b cost=9", "x y", "x z")
	for _, standby := range [][2]string{{"a", "y"}, {"y", "b"}} {
		simulate(t, source, func(f *fleet) {
			f.start("a", "x", "y", "z", "b")
			f.settle()
			time.Sleep(time.Minute)
			_, stop := f.trickle("a", "x")
			defer stop()
			f.cut(standby[0], standby[1], true)
			f.cut("x", "*", true)
			f.awaitRoute(16*time.Second, "a", "b", Route{Next: "z", Live: true, Cost: 18})
		})
	}
}

// rebind gives a host's packets a new source address and forgets the old one, as a NAT may.
func (f *fleet) rebind(host string, port uint16) {
	s := f.nodes[host].socket.(*socket)
	f.change(func() {
		delete(f.sockets, s.address)
		s.address = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, byte(port % 2), 1}), port)
		f.sockets[s.address] = s
	})
}

func TestLinkOutlivesNATRebinding(t *testing.T) {
	for _, sender := range []string{"", "edge", "hub"} {
		simulate(t, pair, func(f *fleet) {
			f.startPair()
			arrived, stop := new(atomic.Int64), func() {}
			if sender != "" {
				arrived, stop = f.trickle(sender, map[string]string{"edge": "hub", "hub": "edge"}[sender])
			}
			defer stop()
			for round := range uint16(12) {
				time.Sleep(7*time.Second + time.Duration(round)*700*time.Millisecond)
				f.rebind("edge", 20000+round)
				time.Sleep(time.Second)
				before := arrived.Load()
				f.within(6*time.Second, "data flows again", func() bool { return sender == "" || arrived.Load() > before })
			}
			// Only a packet from the edge shows the hub the way, and a hub with data to send may not wait for one.
			if sender != "hub" {
				f.expectNoDrops()
			}
		})
	}
}

func TestBacklogWaitsAtARelayThatIsUp(t *testing.T) {
	for name, test := range map[string]struct{ source, running, next string }{
		"the cheap relay is dead":        {describe("a x@ y@ b", "a x", "x b", "a y cost=5", "y b cost=5"), "a y", "y"},
		"the long way round a ring":      {describe("a@ x@ y@ z@ b@", "a x", "x b", "a y", "y z", "z b"), "a y z", "y"},
		"the cheap way is a dead end":    {describe("a@ x@ w@ y@ b", "a x", "x w", "w b", "a y cost=5", "y b cost=5"), "a x y", "y"},
		"the second relay is away too":   {describe("a x@ y@ z@ b", "a x", "x b", "a y", "y z", "z b"), "a y", "y"},
		"the direct link is the nearest": {describe("a y@ b@"), "a y", ""},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, test.source, func(f *fleet) {
				f.start(strings.Fields(test.running)...)
				f.settle()
				if route := f.route("a", "b"); route.Next != test.next || route.Live {
					f.Errorf("the route is %+v", route)
				}
			})
		})
	}
}
