package goodput

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"net"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/simulations/internal/disk"
	"github.com/ferrymq/ferry/simulations/internal/wan"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

const (
	payloadBytes = 1024
	// A feed keeps as much waiting as the path carries in this time.
	backlogSeconds = 4
)

// Only the edge can dial.
const pairTopology = `
network = "pair"
site.hub.address = "hub.example:7400"
site.edge = {}
exchange = [{ name = "bulk", type = "fanout" }, { name = "urgent", type = "fanout" }]
federation = [
  { name = "bulk", exchange = "bulk", across = "*", priority = "bulk" },
  { name = "urgent", exchange = "urgent", across = "*", priority = "urgent" },
]
[[link]]
between = ["edge", "hub"]
`

type path struct {
	rtt, queue time.Duration
	mbit, loss float64
	seed       uint64
	link       string // more keys of the [[link]]
}

func (p path) bytesPerSecond() float64 { return p.mbit * 1e6 / 8 }

type pair struct {
	path
	network   *wan.Network
	edge, hub *site
	ctx       context.Context
	running   sync.WaitGroup
}

type site struct {
	*federation.Member
	t      *testing.T
	store  *store.Store
	disk   *disk.Disk
	socket *sharedSocket
	peer   *site

	// These belong to the store's lock.
	lanes          federation.Lanes
	sent, received map[string]uint64
	arrivedAt      []time.Time
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// over runs a test on two sites that a path joins, once their link is up.
func over(t *testing.T, on path, test func(t *testing.T, p *pair)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		parsed, problems := topology.Parse("pair.toml", []byte(pairTopology+on.link))
		if parsed == nil {
			t.Fatal(problems)
		}
		dir, p := t.TempDir(), &pair{path: on, network: wan.New(1 + on.seed)}
		_, err := federation.Init(parsed, dir)
		must(t, err)
		p.change(func(c *wan.Conditions) {
			c.RTT, c.Queue, c.BitsPerSecond, c.Loss, c.MTU = on.rtt, on.queue, int64(on.mbit*1e6), on.loss, 1280
		})
		p.hub = p.join(t, dir, "hub", p.network.AddHost("hub", "hub.example:7400", 0))
		p.edge = p.join(t, dir, "edge", p.network.AddHost("edge", "", time.Minute))
		p.hub.peer, p.edge.peer = p.edge, p.hub
		for p.edge.link().Stripes == 0 || p.hub.link().Stripes == 0 {
			time.Sleep(on.rtt)
		}
		p.ctx = t.Context()
		t.Cleanup(p.running.Wait)
		test(t, p)
	})
}

func (p *pair) change(edit func(*wan.Conditions)) (undo func()) {
	return p.network.Add(wan.Rule{Applies: func(string, string) bool { return true }, Change: edit})
}

func (p *pair) join(t *testing.T, dir, name string, host *wan.Host) *site {
	socket, err := host.ListenPacket("")
	must(t, err)
	s := &site{
		t: t, disk: disk.New(1, dir, disk.Options{SyncLatency: 2 * time.Millisecond}), socket: &sharedSocket{PacketConn: socket},
		sent: map[string]uint64{}, received: map[string]uint64{},
	}
	s.store, err = store.Open(filepath.Join(dir, name, "data"), store.Options{Disk: s.disk.Mount()})
	must(t, err)
	s.Member, err = federation.Join(federation.Config{
		Dir: filepath.Join(dir, name), Store: s.store, Resolve: p.network.Resolve,
		Listen:     func(topology.Site) (net.PacketConn, error) { return s.socket, nil },
		OnTopology: func(_ *store.Tx, l federation.Lanes, _ *topology.Topology, _ *topology.SiteConfig) { s.lanes = l },
		OnChange:   func(*store.Tx) {}, Receiver: receiver{site: s},
	})
	must(t, err)
	t.Cleanup(func() {
		must(t, s.Close())
		must(t, s.store.Close())
		must(t, s.disk.Close())
	})
	return s
}

func (s *site) link() federation.LinkStatus { return s.Status().Links[0] }

// receiver has only Deliver, since these tests drop no message and retire no site.
type receiver struct {
	federation.Receiver
	*site
}

// A payload begins with its number in its lane.
func (s receiver) Deliver(_ *store.Tx, delivery federation.Delivery) bool {
	if number := binary.BigEndian.Uint64(delivery.Payload); number != s.received[delivery.Lane] {
		s.t.Errorf("message %d of lane %s came in place of %d", number, delivery.Lane, s.received[delivery.Lane])
	}
	s.received[delivery.Lane]++
	s.arrivedAt = append(s.arrivedAt, time.Now())
	return true
}

func (s *site) send(lane string, count int, fill func([]byte)) {
	s.store.Update(func(tx *store.Tx) {
		payload := make([]byte, payloadBytes)
		for range count {
			fill(payload)
			binary.BigEndian.PutUint64(payload, s.sent[lane])
			s.sent[lane]++
			s.lanes.Send(tx, lane, []string{s.peer.Site()}, "", tx.Write(payload), tx.Now())
		}
	})
}

func noise() func([]byte) {
	random := rand.NewChaCha8([32]byte{1})
	return func(payload []byte) { _, _ = random.Read(payload) }
}

func (s *site) arrived(lane string) (count int) {
	s.store.Update(func(*store.Tx) { count = int(s.received[lane]) })
	return count
}

// feed keeps a backlog on the bulk lane until stop, which waits for all of it to arrive.
func (p *pair) feed(from *site, fill func([]byte)) (stop func()) {
	ctx, cancel := context.WithCancel(p.ctx)
	total, backlog := make(chan int, 1), int(p.bytesPerSecond()*backlogSeconds/payloadBytes)
	p.running.Go(func() {
		sent := from.peer.arrived("bulk")
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			count := min(backlog-(sent-from.peer.arrived("bulk")), backlog/4)
			from.send("bulk", count, fill)
			sent += count
		}
		total <- sent
	})
	return func() {
		cancel()
		for sent, began := <-total, time.Now(); from.peer.arrived("bulk") < sent; time.Sleep(p.rtt) {
			if time.Since(began) > 5*time.Minute {
				from.t.Fatalf("%d of %d messages arrived", from.peer.arrived("bulk"), sent)
			}
		}
	}
}

// spell is what one direction did for a while.
type spell struct {
	share       float64 // payload, of the path's rate
	stripes     float64 // on average
	mostStripes int
}

func (p *pair) watch(from *site, duration time.Duration) spell {
	const looks = 20
	var seen spell
	before := from.peer.arrived("bulk")
	for range looks {
		time.Sleep(duration / looks)
		stripes := from.link().Stripes
		seen.stripes, seen.mostStripes = seen.stripes+float64(stripes)/looks, max(seen.mostStripes, stripes)
	}
	seen.share = float64(from.peer.arrived("bulk")-before) * payloadBytes / duration.Seconds() / p.bytesPerSecond()
	return seen
}
