package membership

import (
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
)

// wire is a link to one site.
type wire struct{ to *Gossip }

func (w wire) SendGossip(packet []byte) { w.to.HandlePacket(packet) }

func (w wire) OpenGossip() (net.Conn, error) {
	near, far := net.Pipe()
	go w.to.HandleStream(far)
	return near, nil
}

func TestDirectoryCrossesARelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		sites, seenAtWest, vouched := map[string]*Gossip{}, map[string]Member{}, ""
		locked := func(do func()) {
			mu.Lock()
			defer mu.Unlock()
			do()
		}
		for _, name := range []string{"west", "hub", "east"} {
			config := GossipConfig{Self: Member{Name: name}, OnMember: func(Member) {}, OnMoved: func(string, string) {}}
			config.Toward = func(site string, _ bool) (hop Hop) {
				if name != "hub" {
					site = "hub"
				} else if site == "loop" {
					site = "west"
				}
				locked(func() { hop = wire{sites[site]} })
				return hop
			}
			if name == "west" {
				config.OnMember = func(m Member) { locked(func() { seenAtWest[m.Name] = m }) }
				config.OnMoved = func(site, address string) { locked(func() { vouched = site + "=" + address }) }
			}
			g, err := StartGossip(config)
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = g.Close() }()
			locked(func() { sites[name] = g })
		}
		sites["west"].Join("east") // a stream through the hub
		time.Sleep(time.Minute)
		moved := Member{Name: "east", Address: "new:1", Version: identity.Ref{Number: 7, Hash: "ab"}}
		sites["east"].Describe(moved)
		sites["east"].Vouch("ship", "sea:1")
		time.Sleep(time.Minute)
		locked(func() {
			if seenAtWest["east"] != moved || vouched != "ship=sea:1" {
				t.Errorf("west sees %+v and %q", seenAtWest, vouched)
			}
		})
		// Neither a routing loop nor a cut envelope may hang or crash a relay.
		looping := envelope{hopsLeft: maxHops, destination: "loop"}.bytes()
		for n := range len(looping) + 1 {
			sites["hub"].HandlePacket(looping[:n])
		}
	})
}
