package goodput

import (
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/wan"
)

const ms = time.Millisecond

// lossy gives one connection about a fifth of its rate.
var lossy = path{rtt: 200 * ms, queue: 200 * ms, mbit: 4, loss: 0.01}

func (p path) with(link string) path {
	p.link = link
	return p
}

func skipUnderShort(t *testing.T) {
	if testing.Short() {
		t.Skip("left out by -short")
	}
}

func (p *pair) sentBytes() (total int64) {
	for _, bytes := range p.network.Traffic() {
		total += bytes
	}
	return total
}

func TestLossyPathIsFilledFromTheEndThatCannotDial(t *testing.T) {
	over(t, lossy, func(t *testing.T, p *pair) {
		stop := p.feed(p.hub, noise())
		time.Sleep(10 * time.Second)
		if seen := p.watch(p.hub, 15*time.Second); seen.share < 0.75 || seen.stripes < 3 || p.hub.link().Compressing {
			t.Errorf("%+v, %+v", seen, p.hub.link())
		}
		stop()
		counted, carried := p.hub.link().SentBytes, p.network.Traffic()[wan.Direction{From: "hub", To: "edge"}]
		if counted > carried || counted < carried*95/100 {
			t.Errorf("status counts %d of %d bytes", counted, carried)
		}
	})
}

func TestUrgentMessagesPassAStripedBacklog(t *testing.T) {
	skipUnderShort(t)
	over(t, lossy, func(t *testing.T, p *pair) {
		stop := p.feed(p.edge, noise())
		time.Sleep(10 * time.Second)
		// Four seconds of bulk messages wait. An urgent one gets a second, unless its own packets are lost again and again.
		const count = 60
		late, stripes, patience := 0, 0, int(time.Second/p.rtt)
		for i := range count {
			if p.hub.arrived("urgent") <= i-patience {
				late++
			}
			p.edge.send("urgent", 1, noise())
			time.Sleep(p.rtt)
			stripes = max(stripes, p.edge.link().Stripes)
		}
		if late > count/10 || stripes < 2 {
			t.Errorf("%d of %d were late, on %d stripes", late, count, stripes)
		}
		stop()
	})
}

func TestCleanPathKeepsOneConnection(t *testing.T) {
	skipUnderShort(t)
	over(t, path{rtt: 100 * ms, queue: 100 * ms, mbit: 4}, func(t *testing.T, p *pair) {
		p.feed(p.edge, noise())
		if seen := p.watch(p.edge, 15*time.Second); seen.share < 0.88 || seen.mostStripes != 1 {
			t.Errorf("%+v", seen)
		}
	})
}

func TestStripesAreShedOnceLossEnds(t *testing.T) {
	skipUnderShort(t)
	over(t, lossy, func(t *testing.T, p *pair) {
		p.feed(p.edge, noise())
		before := p.watch(p.edge, 15*time.Second)
		p.change(func(c *wan.Conditions) { c.Loss = 0 })
		// The first connection gains a packet in each round trip, and so takes a while to fill the path alone.
		var after spell
		alone := func() bool { return after.mostStripes == 1 && after.share > 0.88 }
		for began := time.Now(); !alone() && time.Since(began) < 3*time.Minute; {
			after = p.watch(p.edge, 5*time.Second)
		}
		if before.mostStripes < 3 || !alone() {
			t.Errorf("%+v, and then %+v", before, after)
		}
	})
}

func TestStripesGiveWayToARivalOnceLossEnds(t *testing.T) {
	skipUnderShort(t)
	over(t, lossy, func(t *testing.T, p *pair) {
		p.feed(p.edge, noise())
		if seen := p.watch(p.edge, 15*time.Second); seen.mostStripes < 3 {
			t.Errorf("under loss: %+v", seen)
		}
		p.change(func(c *wan.Conditions) { c.Loss = 0 })
		p.compete(p.edge)
		time.Sleep(20 * time.Second)
		p.expectFair(t, 40*time.Second)
	})
}

func TestRivalKeepsItsShareOfAShortQueue(t *testing.T) {
	skipUnderShort(t)
	over(t, path{rtt: 100 * ms, queue: 25 * ms, mbit: 4}, func(t *testing.T, p *pair) {
		p.compete(p.edge)
		time.Sleep(3 * time.Second)
		p.feed(p.edge, noise())
		p.expectFair(t, 30*time.Second)
	})
}

// expectFair allows for QUIC's gentler back-off, with which even one connection gets more than the rival.
func (p *pair) expectFair(t *testing.T, duration time.Duration) {
	before := p.hub.socket.receivedBytes.Load()
	seen := p.watch(p.edge, duration)
	rival := float64(p.hub.socket.receivedBytes.Load()-before) / duration.Seconds() / p.bytesPerSecond()
	t.Logf("%+v, and the rival %.2f", seen, rival)
	if rival < 0.25 || seen.share < 0.25 || seen.stripes > 2 {
		t.Error("the path is not shared fairly")
	}
}

func TestOperatorsLimitsHold(t *testing.T) {
	skipUnderShort(t)
	t.Run("stripes", func(t *testing.T) {
		over(t, lossy.with("stripes = 2"), func(t *testing.T, p *pair) {
			p.feed(p.hub, noise())
			if seen := p.watch(p.hub, 20*time.Second); seen.mostStripes != 2 {
				t.Errorf("%+v", seen)
			}
		})
	})
	t.Run("bandwidth", func(t *testing.T) {
		over(t, lossy.with(`bandwidth = "2Mbit"`), func(t *testing.T, p *pair) {
			p.feed(p.edge, noise())
			time.Sleep(10 * time.Second)
			out := wan.Direction{From: "edge", To: "hub"}
			before, seen := p.network.Traffic()[out], p.watch(p.edge, 20*time.Second)
			if mbit := float64(p.network.Traffic()[out]-before) * 8 / 20e6; mbit > 2.04 || mbit < 1.6 || seen.mostStripes < 2 {
				t.Errorf("%.2f Mbit/s, %+v", mbit, seen)
			}
		})
	})
}

func TestMeteredLinkPaysNothingForIdleStripes(t *testing.T) {
	skipUnderShort(t)
	over(t, lossy.with("metered = true"), func(t *testing.T, p *pair) {
		idleBytes := func() int64 {
			time.Sleep(2 * time.Minute)
			before := p.sentBytes()
			time.Sleep(time.Hour)
			return p.sentBytes() - before
		}
		before, stop := idleBytes(), p.feed(p.hub, noise())
		seen := p.watch(p.hub, 12*time.Second)
		stop()
		if after := idleBytes(); after > before*5/4 || seen.mostStripes < 2 || p.hub.link().Stripes != 1 {
			t.Errorf("an idle hour took %d bytes, and %d after %+v", before, after, seen)
		}
	})
}

func TestCutsAndBlockedHandshakesLoseNothing(t *testing.T) {
	skipUnderShort(t)
	over(t, lossy, func(t *testing.T, p *pair) {
		stop := p.feed(p.hub, noise())
		for _, cut := range []time.Duration{2500 * ms, 30 * time.Second} {
			time.Sleep(8 * time.Second)
			heal := p.change(func(c *wan.Conditions) { c.Cut = true })
			time.Sleep(cut)
			heal()
		}
		time.Sleep(4 * time.Second)
		handshakes := func(packet []byte) bool { return packet[0]&0x80 != 0 }
		p.hub.socket.lose.Store(&handshakes)
		stop()
	})
}

// telemetry is JSON that shrinks to about a third.
func telemetry() func([]byte) {
	random := rand.New(rand.NewPCG(1, 2))
	return func(payload []byte) {
		for text := payload[:0]; len(text) < len(payload)-64; {
			text = fmt.Appendf(text, `{"sensor":%d,"value":%.3f,"state":"ok"},`, random.IntN(100), random.NormFloat64()*300)
		}
	}
}

func TestOnlyALinkThatIsOutrunCompresses(t *testing.T) {
	skipUnderShort(t)
	over(t, path{rtt: 150 * ms, queue: 150 * ms, mbit: 4}, func(t *testing.T, p *pair) {
		text := telemetry()
		for range 100 {
			p.edge.send("urgent", 4, text)
			if time.Sleep(50 * ms); p.edge.link().Compressing {
				t.Fatal("a link that is mostly idle compresses")
			}
		}
		p.feed(p.edge, text)
		time.Sleep(3 * time.Second)
		if seen := p.watch(p.edge, 2*time.Second); seen.share < 2.5 || !p.edge.link().Compressing {
			t.Errorf("%+v, %+v", seen, p.edge.link())
		}
	})
}

func TestLongPathsAreFilled(t *testing.T) {
	if os.Getenv("FERRY_SOAK") == "" {
		t.Skip("set FERRY_SOAK=1 to run it")
	}
	for _, on := range []path{
		{rtt: 150 * ms, queue: 150 * ms, mbit: 50},
		{rtt: 150 * ms, queue: 150 * ms, mbit: 50, loss: 0.01},
		{rtt: 150 * ms, queue: 150 * ms, mbit: 50, loss: 0.01, link: "stripes = 1"},
		{rtt: 150 * ms, queue: 20 * ms, mbit: 50, loss: 0.01},
		{rtt: 600 * ms, queue: 600 * ms, mbit: 10, loss: 0.01},
	} {
		t.Run(fmt.Sprint(on.rtt, " ", on.mbit, "Mbit loss=", on.loss, " queue=", on.queue, " ", on.link), func(t *testing.T) {
			over(t, on, func(t *testing.T, p *pair) {
				p.feed(p.edge, noise())
				time.Sleep(100 * p.rtt)
				seen := p.watch(p.edge, 200*p.rtt)
				if t.Logf("%+v", seen); seen.share < 0.85 && on.link == "" {
					t.Error("the payload is under 85% of the path's rate")
				}
			})
		})
	}
}
