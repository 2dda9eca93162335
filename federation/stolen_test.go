package federation

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/federation/internal/lanes/notary"
	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/federation/internal/mesh"
	"github.com/ferrymq/ferry/federation/internal/transport/stripe"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// The cheapest path from shop to hq passes the relay "near". Addresses exist only in the test's memory.
const twoRelays = `network = "test"
site = { shop = {}, hq = {}, near.address = "near:1", spare.address = "spare:1" }
link = [{ between = ["shop", "near"] }, { between = ["hq", "near"] }, { between = ["shop", "spare"], cost = 50 }, { between = ["hq", "spare"] }]
exchange = [{ name = "x", type = "fanout" }]
federation = [{ name = "up", exchange = "x", from = "shop", to = "hq" }]
`

// memorySocket is a site's socket on a network in memory. Its address is the site's name.
type memorySocket struct {
	name    string
	network *sync.Map
	inbox   chan memoryPacket
	woken   chan struct{}
}

type memoryPacket struct {
	from net.Addr
	data []byte
}

func (s *memorySocket) Network() string                  { return "memory" }
func (s *memorySocket) String() string                   { return s.name }
func (s *memorySocket) LocalAddr() net.Addr              { return s }
func (s *memorySocket) Close() error                     { return s.SetReadDeadline(time.Now()) }
func (s *memorySocket) SetDeadline(time.Time) error      { return nil }
func (s *memorySocket) SetWriteDeadline(time.Time) error { return nil }
func (s *memorySocket) SetReadBuffer(int) error          { return nil }
func (s *memorySocket) SetWriteBuffer(int) error         { return nil }

func (s *memorySocket) SetReadDeadline(at time.Time) error {
	if !at.IsZero() && len(s.woken) == 0 {
		s.woken <- struct{}{}
	}
	return nil
}

func (s *memorySocket) WriteTo(data []byte, to net.Addr) (int, error) {
	if other, found := s.network.Load(to.String()); found {
		packet := memoryPacket{s, bytes.Clone(data)}
		time.AfterFunc(5*time.Millisecond, func() {
			select {
			case other.(*memorySocket).inbox <- packet:
			default:
			}
		})
	}
	return len(data), nil
}

func (s *memorySocket) ReadFrom(buffer []byte) (int, net.Addr, error) {
	select {
	case packet := <-s.inbox:
		return copy(buffer, packet.data), packet.from, nil
	case <-s.woken:
		return 0, nil, os.ErrDeadlineExceeded
	}
}

// memoryNetwork runs members in virtual time.
type memoryNetwork struct {
	*testing.T
	dir     string
	sockets sync.Map
}

func inMemory(t *testing.T, test func(n *memoryNetwork)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		n := &memoryNetwork{T: t, dir: t.TempDir()}
		_, err := Init(n.parse(twoRelays), n.dir)
		n.must(err)
		test(n)
	})
}

func (n *memoryNetwork) parse(source string) *topology.Topology {
	parsed, problems := topology.Parse("test.toml", []byte(source))
	if parsed == nil {
		n.Fatal(problems)
	}
	return parsed
}

func (n *memoryNetwork) must(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

func (n *memoryNetwork) listen(name string) *memorySocket {
	s := &memorySocket{name, &n.sockets, make(chan memoryPacket, 1024), make(chan struct{}, 1)}
	n.sockets.Store(name, s)
	return s
}

func (n *memoryNetwork) resolve(_ context.Context, hostPort string) ([]net.Addr, error) {
	host, _, err := net.SplitHostPort(hostPort)
	return []net.Addr{&memorySocket{name: host}}, err
}

func (n *memoryNetwork) openStore() *store.Store {
	kept, err := store.Open(n.TempDir(), store.Options{})
	n.must(err)
	n.Cleanup(func() { _ = kept.Close() })
	return kept
}

// testSite notes what it is brought.
type testSite struct {
	countingReceiver
	*Member
	lanes Lanes
	full  atomic.Bool
	got   []string
}

func (s *testSite) Deliver(_ *store.Tx, d Delivery) bool {
	if d.Lane == UnverifiedLane {
		inner, _ := Unwrap(d)
		d.Payload = append([]byte("unverified:"), inner.Payload...)
	}
	if !s.full.Load() {
		s.got = append(s.got, string(d.Payload))
	}
	return !s.full.Load()
}

func (n *memoryNetwork) join(name string) *testSite {
	s := &testSite{}
	var err error
	s.Member, err = Join(Config{
		Dir: filepath.Join(n.dir, name), Store: n.openStore(), Receiver: s, Resolve: n.resolve, OnChange: func(*store.Tx) {},
		Listen:     func(topology.Site) (net.PacketConn, error) { return n.listen(name), nil },
		OnTopology: func(_ *store.Tx, l Lanes, _ *topology.Topology, _ *topology.SiteConfig) { s.lanes = l },
	})
	n.must(err)
	n.Cleanup(s.stop)
	return s
}

func (s *testSite) stop() {
	if s.Member != nil {
		_, s.Member = s.Close(), nil
	}
}

func (s *testSite) send(from, to int) (sent []string) {
	s.store.Update(func(tx *store.Tx) {
		for i := from; i < to; i++ {
			sent = append(sent, "m"+strconv.Itoa(i))
			s.lanes.Send(tx, "up", []string{"hq"}, "", tx.Write([]byte(sent[i-from])), tx.Now())
		}
	})
	return sent
}

func (s *testSite) state() (got string, held int64, via string) {
	s.store.Update(func(tx *store.Tx) {
		got, held, via = fmt.Sprint(s.got), s.lanes.HeldBytes(tx, "up"), s.lanes.NextHop(tx, "hq")
	})
	return got, held, via
}

func (n *memoryNetwork) want(shop, hq *testSite, got []string, holds bool, via string) {
	n.Helper()
	arrived, _, _ := hq.state()
	if _, held, next := shop.state(); arrived != fmt.Sprint(got) || held > 0 != holds || next != via {
		n.Fatalf("hq has %s, and the shop holds %d bytes for the way by %q; want %v, %v and %q", arrived, held, next, got, holds, via)
	}
}

// thief has the folder of the relay "near". It keeps its links and answers like a relay, and runs no lane engine.
type thief struct {
	site     *identity.Site
	forges   bool
	toHQ     atomic.Pointer[stripe.Bundle]
	attempts atomic.Uint64
}

func (n *memoryNetwork) steal(forges bool) {
	site, err := identity.LoadSite(filepath.Join(n.dir, "near"))
	n.must(err)
	th := &thief{site: site, forges: forges}
	m, err := mesh.New(mesh.Config{Site: site, Store: n.openStore(), Conn: n.listen("near"), Resolve: n.resolve, OnLink: th.serve})
	n.must(err)
	m.Start()
	n.Cleanup(func() { _ = m.Close() })
}

func (th *thief) serve(link *mesh.Link) {
	var frames wire.FrameReader
	bundle := stripe.New(link.Context(), stripe.Config{
		First: link.Stripes().First(), NoteDue: func() {}, Fail: link.Close, MayGoDirect: func() bool { return false },
		Settings: func() (int, bool) { return 1, true },
		Deliver: func(frame []byte) error {
			var batch wire.Batch
			if content, found, _ := frames.Open(frame, wire.KindBatch); found && batch.Decode(content) == nil {
				th.lie(link, &batch)
			}
			return nil
		},
	})
	if link.Peer() == "hq" {
		th.toHQ.Store(bundle)
	}
	bundle.Run()
}

// lie tells the origin that all has arrived, and sends the destination something else.
func (th *thief) lie(link *mesh.Link, batch *wire.Batch) {
	forger := notary.Notary{Signer: newSigner(th.site), Clock: time.Now}
	span := &batch.Ranges[len(batch.Ranges)-1]
	receipts := []wire.Receipt{{Stream: batch.Stream, To: span.To, Attempt: span.Attempt, Held: span.Through, CreditBytes: 1 << 20}}
	if th.forges {
		receipts[0].Acked.Position, receipts[0].Own = span.Through, true
		forger.SignReceipts(receipts)
	}
	_, _ = link.Receipts().Write(wire.AppendFrame(nil, wire.KindReceipts, wire.AppendReceipts(nil, receipts)))
	if !th.forges || len(batch.Pieces) == 0 {
		return
	}
	send := func() {
		span.Attempt = th.attempts.Add(1)
		_ = th.toHQ.Load().Send(0, wire.AppendFrame(nil, wire.KindBatch, batch.Append(nil)))
	}
	batch.Pieces[0].Data = []byte("altered")
	send()
	batch.Epoch++
	span.Proof, span.Own = wire.Proof{}, true
	forger.SignBatch(batch)
	send()
}

func TestAStolenRelayCausesNoWrongDeliveryAndNoLoss(t *testing.T) {
	for name, forges := range map[string]bool{"it alters, forges and acknowledges": true, "it only drops": false} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, func(n *memoryNetwork) {
				n.steal(forges)
				shop, hq, _ := n.join("shop"), n.join("hq"), n.join("spare")
				time.Sleep(10 * time.Second)
				sent := shop.send(0, 5)
				time.Sleep(20 * time.Second)
				n.want(shop, hq, nil, true, "near")
				for _, site := range []*testSite{shop, hq} {
					if blames := slices.ContainsFunc(site.Doubts(), func(d Doubt) bool { return d.Peer == "near" }); blames != forges {
						n.Errorf("%s doubts %v", site.site, site.Doubts())
					}
				}
				time.Sleep(90 * time.Second)
				n.want(shop, hq, sent, false, "spare")
			})
		})
	}
}

func TestADearerPathIsNotTakenForAFullOrAbsentDestination(t *testing.T) {
	inMemory(t, func(n *memoryNetwork) {
		shop, _, _ := n.join("shop"), n.join("near"), n.join("spare")
		time.Sleep(10 * time.Second)
		sent := shop.send(0, 5)
		time.Sleep(12 * time.Minute)
		hq := n.join("hq")
		hq.full.Store(true)
		time.Sleep(4 * time.Minute)
		n.want(shop, hq, nil, true, "near")
		hq.full.Store(false)
		hq.store.Update(func(tx *store.Tx) { hq.lanes.Retry(tx) })
		time.Sleep(time.Second)
		n.want(shop, hq, sent, false, "near")
	})
}

func TestABacklogAtARelayOutlivesItsOriginsPlaceButNotItsKey(t *testing.T) {
	for name, revoked := range map[string]bool{"retired": false, "revoked": true} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, func(n *memoryNetwork) {
				shop, near, hq := n.join("shop"), n.join("near"), n.join("hq")
				hq.full.Store(true)
				time.Sleep(10 * time.Second)
				want := shop.send(0, 1)
				time.Sleep(time.Second)
				shop.stop()
				operator, err := OpenOperator(filepath.Join(n.dir, "operator"))
				n.must(err)
				current, _ := near.Versions()
				if revoked {
					n.must(operator.Revoke("shop", current))
					want[0] = "unverified:" + want[0]
				}
				signed, err := operator.Sign(n.parse(`network = "test"
					site = { hq = {}, near.address = "near:1" }`), current)
				n.must(err)
				n.must(near.Apply(n.Context(), signed))
				time.Sleep(time.Minute)
				hq.full.Store(false)
				hq.store.Update(func(tx *store.Tx) { hq.lanes.Retry(tx) })
				time.Sleep(time.Second)
				if got, _, _ := hq.state(); got != fmt.Sprint(want) || len(near.Status().Relayed) > 0 {
					n.Errorf("hq has %s, and the relay %v", got, near.Status().Relayed)
				}
			})
		})
	}
}
