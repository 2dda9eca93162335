package membership

import (
	"bytes"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// gossiper is one site's Serf, and what it has heard.
type gossiper struct {
	*Gossip
	mu               sync.Mutex
	links            map[string]Link
	news             [][]byte
	rumours, inJoins [][]byte
	changed          []string
	streamBytes      atomic.Int64
}

func (g *gossiper) locked(do func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	do()
}

func startGossiper(t *testing.T, name string) *gossiper {
	g := &gossiper{links: map[string]Link{}}
	var err error
	g.Gossip, err = StartGossip(GossipConfig{
		Self: name, Relay: func() bool { return name == "hub" }, OnLeap: func() {},
		Links: func() (links map[string]Link) {
			g.locked(func() { links = maps.Clone(g.links) })
			return links
		},
		News: func() (news [][]byte, _ uint64) {
			g.locked(func() { news, g.news = g.news, nil })
			return news, 7
		},
		OnRecords: func(records [][]byte, joinedWith string) {
			g.locked(func() {
				if joinedWith == "" {
					g.rumours = append(g.rumours, records...)
				} else {
					g.inJoins = append(g.inJoins, records...)
				}
			})
		},
		OnChanged: func(site string, digest uint64) {
			g.locked(func() { g.changed = append(g.changed, fmt.Sprint(site, digest)) })
		},
	})
	check(t, err)
	t.Cleanup(func() { _ = g.Close() })
	return g
}

func (g *gossiper) say(record []byte) {
	g.locked(func() { g.news = append(g.news, record) })
	g.Spread()
}

func (g *gossiper) heard(record []byte) (heard bool) {
	g.locked(func() { heard = slices.ContainsFunc(g.rumours, func(r []byte) bool { return bytes.Equal(r, record) }) })
	return heard
}

// wire is one direction of a link.
type wire struct{ from, to *gossiper }

func (w wire) SendGossip(packet []byte) { w.to.HandlePacket(w.from.config.Self, packet) }

func (w wire) OpenGossip() (net.Conn, error) {
	near, far := net.Pipe()
	go w.to.HandleStream(w.from.config.Self, far)
	return counted{near, &w.from.streamBytes}, nil
}

type counted struct {
	net.Conn
	read *atomic.Int64
}

func (c counted) Read(into []byte) (int, error) {
	n, err := c.Conn.Read(into)
	c.read.Add(int64(n))
	return n, err
}

func (g *gossiper) dial(t *testing.T, other *gossiper) {
	g.locked(func() { g.links[other.config.Self] = wire{g, other} })
	other.locked(func() { other.links[g.config.Self] = wire{other, g} })
	g.Join(t.Context(), other.config.Self)
}

func TestARumourReachesTenSitesWhileNinetyAreAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := startGossiper(t, "hub")
		var shops []*gossiper
		for i := range 99 {
			shops = append(shops, startGossiper(t, fmt.Sprint("shop-", i)))
			shops[i].dial(t, hub)
		}
		time.Sleep(10 * time.Second)
		// Those that go are the ones that every Serf has in its view.
		for _, away := range shops[:90] {
			hub.locked(func() { delete(hub.links, away.config.Self) })
		}
		shops[98].say([]byte("news"))
		time.Sleep(3 * time.Second)
		for _, shop := range shops[90:] {
			if !shop.heard([]byte("news")) {
				t.Errorf("%s has not heard", shop.config.Self)
			}
		}
	})
}

func TestNewsOfEverySizeIsHeardOrAnnounced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := startGossiper(t, "a"), startGossiper(t, "b")
		a.dial(t, b)
		time.Sleep(10 * time.Second)
		largest := bytes.Repeat([]byte{1}, payloadBytes-2)
		for _, record := range [][]byte{largest, make([]byte, payloadBytes-1), make([]byte, maxRecordBytes)} {
			a.say(record)
			time.Sleep(3 * time.Second)
		}
		b.locked(func() {
			if len(b.rumours) != 1 || !bytes.Equal(b.rumours[0], largest) || !slices.Equal(b.changed, []string{"a7", "a7"}) {
				t.Errorf("b heard %d records, and of changes %v", len(b.rumours), b.changed)
			}
		})
	})
}

func TestAJoinStaysSmallAndARestartedSiteIsHeard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub, other := startGossiper(t, "hub"), startGossiper(t, "other")
		other.dial(t, hub)
		for i := range 600 {
			hub.say(fmt.Appendf(make([]byte, payloadBytes-10), "%d", i))
			time.Sleep(2 * time.Second)
		}
		edge := startGossiper(t, "edge")
		edge.say([]byte("moved"))
		time.Sleep(time.Second)
		edge.dial(t, hub)
		time.Sleep(3 * time.Second)
		if read := edge.streamBytes.Load(); read > 32<<10 || !other.heard([]byte("moved")) {
			t.Errorf("the join brought %d bytes; the edge was heard: %v", read, other.heard([]byte("moved")))
		}
		edge.locked(func() {
			if len(edge.inJoins) < recentEvents-1 {
				t.Errorf("only %d events were marked as Serf would not pass them on", len(edge.inJoins))
			}
		})
	})
}
