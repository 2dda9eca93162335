package links

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/wan"
)

func eachTransport(t *testing.T, test func(f *fleet, transport string)) {
	for transport, keys := range map[string]string{"quic": "", "tcp": "transport = 'tcp'"} {
		t.Run(transport, func(t *testing.T) {
			t.Parallel()
			simulate(t, pair(keys), func(f *fleet) { test(f, transport) })
		})
	}
}

func (f *fleet) expectUnbroken(transport string) {
	f.Helper()
	if link := f.link("edge"); link.Drops > 0 || link.Transport != transport {
		f.Errorf("%+v", link)
	}
}

func TestMTUOf1280FromTheStartOrPartWay(t *testing.T) {
	skipIfShort(t)
	eachTransport(t, func(f *fleet, transport string) {
		// An IPv6 header takes 20 bytes more than the emulated IPv4 one.
		narrow := func(c *wan.Conditions) { c.MTU = 1280 - 20 }
		widen := f.change(narrow)
		f.start()
		up := f.flow("edge", "hub")
		up.cross(50, 10_000, 5*time.Second)
		widen()
		up.cross(50, 10_000, 5*time.Second)
		time.Sleep(time.Minute)
		up.send(100, 10_000)
		up.receive(up.received+1, time.Second)
		f.change(narrow)
		up.receive(up.sent, 5*time.Second)
		f.expectUnbroken(transport)
	})
}

func TestNATRebinding(t *testing.T) {
	skipIfShort(t)
	simulate(t, pair(""), func(f *fleet) {
		f.start()
		up, down := f.flow("edge", "hub"), f.flow("hub", "edge")
		for range 10 {
			up.send(30, 10_000)
			up.receive(up.received+1, 2*time.Second)
			f.sites["edge"].host.Rebind()
			up.receive(up.sent, 5*time.Second)
			time.Sleep(10 * time.Second)
			f.sites["edge"].host.Rebind()
			time.Sleep(10 * time.Second)
			down.cross(1, 100, time.Second)
		}
		f.expectUnbroken("quic")
		// The hub cannot know the new port until the edge next speaks.
		f.sites["edge"].host.Rebind()
		down.cross(30, 10_000, 10*time.Second)
		f.await(time.Second, "quic")
	})
}

func TestChangedDNSAnswer(t *testing.T) {
	eachTransport(t, func(f *fleet, transport string) {
		var answer atomic.Value
		answer.Store("hub.example:7400")
		f.sites["edge"].config.Network.Resolve = func(ctx context.Context, _ string) ([]net.Addr, error) {
			return f.wan.Resolve(ctx, answer.Load().(string))
		}
		f.start()
		f.await(time.Second, transport)
		f.sites["hub"].crash()
		f.sites["hub"].host = f.wan.AddHost("hub", "elsewhere:7400", 0)
		f.start()
		up := f.flow("edge", "hub")
		up.send(10, 100)
		time.Sleep(time.Minute)
		f.await(time.Second, "")
		answer.Store("elsewhere:7400")
		up.receive(up.sent, 3*time.Second)
	})
}

func TestNameWithADeadFamily(t *testing.T) {
	eachTransport(t, func(f *fleet, transport string) {
		f.sites["edge"].config.Network.Resolve = func(ctx context.Context, name string) (dead []net.Addr, _ error) {
			for last := range byte(6) { // more than a site tries
				dead = append(dead, &net.UDPAddr{IP: net.IP{0: 0x20, 1: 0x01, 2: 0x0d, 3: 0xb8, 15: last}, Port: 7400})
			}
			live, err := f.wan.Resolve(ctx, name)
			return append(dead, live...), err
		}
		f.start()
		f.flow("edge", "hub").cross(10, 100, time.Second)
		f.expectUnbroken(transport)
	})
}
