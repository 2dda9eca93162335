package links

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/simulations/internal/disk"
	"github.com/ferrymq/ferry/simulations/internal/pipe"
	"github.com/ferrymq/ferry/simulations/internal/wan"
	"github.com/ferrymq/ferry/topology"
)

// pair describes an edge behind NAT and a hub that send each other messages, with these keys on their link.
func pair(keys string) string {
	return `network = "test"
exchange = [{ name = "from-edge", type = "fanout" }, { name = "from-hub", type = "fanout" }]
federation = [{ exchange = "from-edge", from = "edge", to = "hub" }, { exchange = "from-hub", from = "hub", to = "edge" }]
queue = [{ name = "from-edge", at = "hub", bind = [{ exchange = "from-edge" }] }, { name = "from-hub", at = "edge", bind = [{ exchange = "from-hub" }] }]
[site.hub]
address = "hub.example:7400"
[site.edge]
[[link]]
between = ["edge", "hub"]
` + keys + "\n"
}

// fleet is a network of whole nodes on emulated disks and one emulated WAN.
type fleet struct {
	*testing.T
	wan   *wan.Network
	dir   string
	sites map[string]*site
}

type site struct {
	*node.Node
	config  node.Config
	host    *wan.Host
	disk    *disk.Disk
	clients *pipe.Listener
}

// simulate gives the test a fleet that has not started.
func simulate(t *testing.T, source string, test func(f *fleet)) {
	t.Helper()
	simulateSome(t, source, nil, test)
}

// simulateSome makes folders only for the founders, or for all if there are none. The other sites need invitations.
func simulateSome(t *testing.T, source string, founders []string, test func(f *fleet)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{T: t, wan: wan.New(1), dir: t.TempDir(), sites: map[string]*site{}}
		parsed := f.parse(source)
		_, err := federation.Init(parsed, f.dir, founders...)
		f.must(err)
		for _, declared := range parsed.Sites() {
			natTimeout := 30 * time.Second
			if declared.Address != "" {
				natTimeout = 0
			}
			s := &site{host: f.wan.AddHost(declared.Name, declared.Address, natTimeout), disk: disk.New(1, f.dir, disk.Options{SyncLatency: time.Millisecond})}
			s.config = node.Config{Dir: filepath.Join(f.dir, declared.Name), HTTP: "off", Network: node.Network{
				Resolve:      f.wan.Resolve,
				ListenPacket: func(address string) (net.PacketConn, error) { return s.host.ListenPacket(address) },
				ListenLink:   func(address string) (net.Listener, error) { return s.host.ListenStream(address) },
				DialLink:     func(ctx context.Context, address string) (net.Conn, error) { return s.host.DialStream(ctx, address) },
				Listen:       func(string) (net.Listener, error) { return s.clients, nil },
			}}
			f.sites[declared.Name] = s
		}
		defer func() {
			var closing sync.WaitGroup
			for _, s := range f.sites {
				closing.Go(func() {
					s.crash()
					_ = s.disk.Close()
				})
			}
			closing.Wait()
		}()
		test(f)
	})
}

func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("left out by -short")
	}
}

func (f *fleet) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fleet) parse(source string) *topology.Topology {
	f.Helper()
	parsed, problems := topology.Parse("test.toml", []byte(source))
	if parsed == nil {
		f.Fatal(problems)
	}
	return parsed
}

// start starts every site that is not running.
func (f *fleet) start() {
	f.Helper()
	for _, s := range f.sites {
		if s.Node == nil {
			var err error
			s.clients, s.config.Disk = pipe.Listen(), s.disk.Mount()
			s.Node, err = node.Start(s.config)
			f.must(err)
		}
	}
}

func (s *site) crash() {
	if s.Node != nil {
		s.disk.Crash()
		s.host.Sever()
		s.clients.Sever()
		_ = s.Close() // it rightly says that its disk is gone
		s.Node = nil
	}
}

func (f *fleet) apply(at, source string) {
	f.Helper()
	operator, err := federation.OpenOperator(filepath.Join(f.dir, "operator"))
	f.must(err)
	current, _ := f.sites[at].Versions()
	signed, err := operator.Sign(f.parse(source), current)
	f.must(err)
	_, err = f.sites[at].Apply(f.Context(), signed, false)
	f.must(err)
}

// change alters what the senders send, or with none named every path, until undo is called.
func (f *fleet) change(change func(*wan.Conditions), senders ...string) (undo func()) {
	return f.wan.Add(wan.Rule{Change: change, Applies: func(from, _ string) bool { return senders == nil || slices.Contains(senders, from) }})
}

func (f *fleet) around(name string, change func(*wan.Conditions)) (undo func()) {
	return f.wan.Add(wan.Rule{Change: change, Applies: func(from, to string) bool { return from == name || to == name }})
}

func cut(c *wan.Conditions)      { c.Cut = true }
func blockUDP(c *wan.Conditions) { c.BlockUDP = true }
func blockTCP(c *wan.Conditions) { c.BlockTCP = true }

// within waits for a condition and returns how long that took, to a hundredth of the limit.
func (f *fleet) within(limit time.Duration, what string, holds func() bool) time.Duration {
	f.Helper()
	began := time.Now()
	for ; !holds(); time.Sleep(limit / 100) {
		if time.Since(began) >= limit {
			f.Fatalf("not within %s: %s\nedge: %+v\nhub: %+v", limit, what, f.link("edge"), f.link("hub"))
		}
	}
	return time.Since(began)
}

// link returns a site's first link.
func (f *fleet) link(at string) federation.LinkStatus { return f.sites[at].Status().Links[0] }

func (f *fleet) await(limit time.Duration, transport string) {
	f.Helper()
	f.within(limit, "the link is on "+strconv.Quote(transport), func() bool {
		return f.link("edge").Transport == transport && f.link("hub").Transport == transport
	})
}

func (f *fleet) reports(at, code string) bool {
	return slices.ContainsFunc(f.sites[at].Status().Problems, func(p federation.Problem) bool { return string(p.Code) == code })
}

func (f *fleet) channel(at string) *amqp.Channel {
	socket, err := f.sites[at].clients.Dial()
	f.must(err)
	connection, err := amqp.Open(socket, amqp.Config{SASL: []amqp.Authentication{&amqp.PlainAuth{Username: "guest", Password: "guest"}}, Vhost: "/"})
	f.must(err)
	channel, err := connection.Channel()
	f.must(err)
	return channel
}

// flow is numbered messages from one site of a pair to the other, which must arrive once and in order.
type flow struct {
	*fleet
	name           string
	out            *amqp.Channel
	in             <-chan amqp.Delivery
	sent, received int
}

func (f *fleet) flow(from, to string) *flow {
	w := &flow{fleet: f, name: "from-" + from, out: f.channel(from)}
	var err error
	w.in, err = f.channel(to).Consume(w.name, "", true, false, false, false, nil)
	f.must(err)
	return w
}

func (w *flow) send(count, size int) {
	for range count {
		w.must(w.out.Publish(w.name, "", false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, MessageId: fmt.Sprint(w.sent), Body: noise(w.sent, size)}))
		w.sent++
	}
}

// receive waits until so many messages in all have come, and returns how long that took.
func (w *flow) receive(total int, limit time.Duration) time.Duration {
	w.Helper()
	began, late := time.Now(), time.After(limit)
	for ; w.received < total; w.received++ {
		select {
		case message := <-w.in:
			if message.MessageId != fmt.Sprint(w.received) || !slices.Equal(message.Body, noise(w.received, len(message.Body))) {
				w.Fatalf("message %q came in place of %d, or was damaged", message.MessageId, w.received)
			}
		case <-late:
			w.Fatalf("%d of %d messages %s came within %s\nedge: %+v\nhub: %+v", w.received, total, w.name, limit, w.link("edge"), w.link("hub"))
		}
	}
	return time.Since(began)
}

func (w *flow) cross(count, size int, limit time.Duration) {
	w.Helper()
	w.send(count, size)
	w.receive(w.sent, limit)
}

// noise does not compress.
func noise(seed, size int) []byte {
	body := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(body)
	return body
}
