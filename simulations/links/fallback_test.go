package links

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/wan"
)

// hostilities are the ways in which a path fails UDP, and who then sends in vain.
var hostilities = map[string]struct {
	change  func(*wan.Conditions)
	senders []string
}{
	"blocked":            {change: blockUDP},
	"blocked outward":    {blockUDP, []string{"edge"}},
	"blocked inward":     {blockUDP, []string{"hub"}},
	"large lost":         {change: func(c *wan.Conditions) { c.UDPMTU = 600 }},
	"large lost outward": {func(c *wan.Conditions) { c.UDPMTU = 1200 }, []string{"edge"}},
	"large lost inward":  {func(c *wan.Conditions) { c.UDPMTU = 1200 }, []string{"hub"}},
	"narrower than QUIC": {change: func(c *wan.Conditions) { c.MTU = 1000 }},
	"throttled":          {change: func(c *wan.Conditions) { c.UDPBitsPerSecond = 1000 }},
	"throttled less":     {change: func(c *wan.Conditions) { c.UDPBitsPerSecond = 8000 }},
}

func TestFallsBackAndReturnsUnderLoad(t *testing.T) {
	for name, hostility := range hostilities {
		t.Run(name, func(t *testing.T) {
			if name != "blocked" {
				skipIfShort(t)
			}
			t.Parallel()
			simulate(t, pair(""), func(f *fleet) {
				f.start()
				up, down := f.flow("edge", "hub"), f.flow("hub", "edge")
				f.await(time.Second, "quic")
				relent := f.change(hostility.change, hostility.senders...)
				up.send(150, 2000)
				down.send(150, 2000)
				f.Log("crossed after", up.receive(up.sent, time.Minute)+down.receive(down.sent, 30*time.Second))
				f.await(time.Second, "tcp")
				drops := f.link("edge").Drops + f.link("hub").Drops
				time.Sleep(4 * time.Minute)
				if !f.reports("edge", "tcp-fallback") || !f.reports("hub", "tcp-fallback") {
					f.Error("status does not tell of the fallback")
				}

				relent()
				for began := time.Now(); f.link("edge").Transport != "quic"; time.Sleep(300 * time.Millisecond) {
					if up.send(1, 100); time.Since(began) > 90*time.Second {
						f.Fatal("the link stayed on TCP")
					}
					down.send(1, 100)
				}
				up.cross(1, 100, time.Second)
				down.cross(1, 100, time.Second)
				time.Sleep(time.Minute)
				f.await(time.Second, "quic")
				if more := f.link("edge").Drops + f.link("hub").Drops - drops; more > 0 || f.reports("edge", "tcp-fallback") || len(up.in)+len(down.in) > 0 {
					f.Errorf("%d more drops, and %+v", more, f.sites["edge"].Status().Problems)
				}
			})
		})
	}
}

func TestStartsOnTCPWhereUDPNeverPasses(t *testing.T) {
	for _, keys := range []string{"", "metered = true"} {
		simulate(t, pair(keys), func(f *fleet) {
			f.change(blockUDP)
			f.start()
			f.await(3*time.Second, "tcp")
			f.sites["hub"].crash()
			f.start()
			f.flow("edge", "hub").cross(10, 100, 3*time.Second)
			f.must(f.sites["hub"].Close())
			f.within(time.Second, "the goodbye arrives", func() bool { return strings.Contains(f.link("edge").LastError, "shutting down") })
		})
	}
}

// judgingSocket is behind a firewall that passes a QUIC flow for a while, and knocks always.
type judgingSocket struct {
	net.PacketConn
	passes time.Duration

	mu         sync.Mutex
	handshaken time.Time
}

func (s *judgingSocket) WriteTo(packet []byte, to net.Addr) (int, error) {
	const longHeader, fixedBit = 0x80, 0x40
	s.mu.Lock()
	defer s.mu.Unlock()
	if packet[0]&longHeader != 0 {
		s.handshaken = time.Now()
	} else if packet[0]&fixedBit != 0 && time.Since(s.handshaken) >= s.passes {
		return len(packet), nil
	}
	return s.PacketConn.WriteTo(packet, to)
}

func TestFlowsThatDieAfterTheirHandshakeDoNotFlap(t *testing.T) {
	skipIfShort(t)
	for _, passes := range []time.Duration{0, 2 * time.Second, 30 * time.Second} {
		simulate(t, pair(""), func(f *fleet) {
			edge := f.sites["edge"]
			edge.config.Network.ListenPacket = func(address string) (net.PacketConn, error) {
				socket, err := edge.host.ListenPacket(address)
				return &judgingSocket{PacketConn: socket, passes: passes}, err
			}
			f.start()
			f.await(2*passes+30*time.Second, "tcp")
			time.Sleep(time.Hour)
			f.flow("edge", "hub").cross(10, 100, time.Minute)
			// Only a flow that outlasts a trial is returned to, and ever more rarely.
			allowed := 2
			if passes > 10*time.Second {
				allowed = 8
			}
			if drops := f.link("edge").Drops; drops > allowed {
				f.Errorf("with flows that last %s, the link dropped %d times in an hour", passes, drops)
			}
		})
	}
}

func TestPinsHoldAndCanBeLifted(t *testing.T) {
	for pin, c := range map[string]struct {
		other string
		block func(*wan.Conditions)
	}{"quic": {"tcp", blockUDP}, "tcp": {"quic", blockTCP}} {
		simulate(t, pair("transport = '"+pin+"'"), func(f *fleet) {
			f.start()
			up := f.flow("edge", "hub")
			up.cross(10, 100, time.Second)
			time.Sleep(2 * time.Minute)
			f.await(time.Second, pin)
			if problems := f.sites["edge"].Status().Problems; len(problems) > 0 {
				f.Errorf("pinned to %s: %+v", pin, problems)
			}

			unblock := f.change(c.block)
			up.send(10, 100)
			time.Sleep(3 * time.Minute)
			if link := f.link("edge"); link.State != "down" || link.Drops != 1 || !strings.Contains(link.LastError, "no answer") {
				f.Errorf("pinned to %s: %+v", pin, link)
			}
			unblock()
			up.receive(up.sent, 3*time.Second)

			f.apply("hub", pair("transport = '"+c.other+"'"))
			f.await(3*time.Second, c.other)
			f.change(c.block)
			f.apply("hub", pair("transport = '"+pin+"'"))
			f.await(3*time.Second, "")
			f.apply("hub", pair(""))
			f.await(2*time.Minute, c.other)
			up.cross(10, 100, time.Second)
		})
	}
}

func TestTakenTCPPortIsReportedAndTriedAgain(t *testing.T) {
	simulate(t, pair(""), func(f *fleet) {
		var free atomic.Bool
		hub := f.sites["hub"]
		hub.config.Network.ListenLink = func(address string) (net.Listener, error) {
			if !free.Load() {
				return nil, errors.New("address already in use")
			}
			return hub.host.ListenStream(address)
		}
		f.start()
		f.await(time.Second, "quic")
		if !f.reports("hub", "tcp-unavailable") || f.reports("edge", "tcp-unavailable") {
			f.Errorf("%+v", hub.Status().Problems)
		}
		free.Store(true)
		f.change(blockUDP)
		f.await(20*time.Second, "tcp")
		if f.reports("hub", "tcp-unavailable") {
			f.Error("the problem did not clear")
		}
	})
}

func TestProxyThatAcceptsDuringACutDoesNotSlowTheHeal(t *testing.T) {
	simulate(t, pair("transport = 'tcp'"), func(f *fleet) {
		var healed atomic.Bool
		edge := f.sites["edge"]
		edge.config.Network.DialLink = func(ctx context.Context, address string) (net.Conn, error) {
			if healed.Load() {
				return edge.host.DialStream(ctx, address)
			}
			leadsNowhere, _ := net.Pipe()
			return leadsNowhere, nil
		}
		f.start()
		time.Sleep(2 * time.Minute)
		healed.Store(true)
		f.flow("edge", "hub").cross(1, 100, 3*time.Second)
	})
}

func TestSaturatedSlowLinksKeepTheirTransport(t *testing.T) {
	skipIfShort(t)
	for _, transport := range []string{"auto", "tcp"} {
		simulate(t, pair("transport = '"+transport+"'"), func(f *fleet) {
			f.change(func(c *wan.Conditions) {
				c.RTT, c.Loss, c.BitsPerSecond, c.Queue = 700*time.Millisecond, 0.01, 64_000, 5*time.Second
			})
			f.start()
			f.flow("edge", "hub").cross(200, 10_000, 6*time.Minute)
			if link := f.link("edge"); link.Drops > 0 || (link.Transport == "tcp") != (transport == "tcp") {
				f.Errorf("%s: %+v", transport, link)
			}
		})
	}
}

func TestSiteWithoutUDPIsRescuedFromADeadHub(t *testing.T) {
	const sites = "network = 'test'\n[site.edge]\n[site.hub]\naddress = 'hub.example:7400'\n[site.old]\naddress = 'old.example:7400'\n"
	simulate(t, sites+"[[link]]\nbetween = ['old', ['edge', 'hub']]", func(f *fleet) {
		f.change(blockUDP)
		f.start()
		time.Sleep(time.Minute)
		f.sites["old"].crash()
		f.apply("hub", sites+"[[link]]\nbetween = ['hub', ['edge', 'old']]")
		f.within(2*time.Minute, "the edge is linked to the hub", func() bool { return f.link("edge").Peer == "hub" && f.link("edge").State == "up" })
	})
}

func TestALinkThatIsDownNamesEachTransportThatFailed(t *testing.T) {
	for link, want := range map[string]string{"": " over UDP or TCP", "transport = 'quic'": " over UDP"} {
		simulate(t, pair(link), func(f *fleet) {
			f.start()
			f.await(time.Second, "quic")
			f.change(func(c *wan.Conditions) { blockUDP(c); blockTCP(c) })
			time.Sleep(time.Minute)
			if cause := f.link("edge").LastError; !strings.HasSuffix(cause, want) {
				f.Errorf("with %q, the cause is %q", link, cause)
			}
		})
	}
}
