package node_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/topology"
)

const patience = 30 * time.Second

// network runs real nodes on free loopback ports, whatever addresses their topology declares.
type network struct {
	t     *testing.T
	dir   string
	sites map[string]*site

	mu       sync.Mutex
	declared map[string]net.Addr // by the address in the topology
	owners   map[string]string   // site names, by real address
	severed  map[[2]string]bool
}

type site struct {
	*node.Node // nil while stopped
	t          *testing.T
	network    *network
	name, dir  string
	socket     net.PacketConn // bound ahead of the first start, so that the first dial finds it
	address    string
	clock      func() time.Time // from the next start
}

// sites declares sites that have addresses.
func sites(names ...string) string {
	text := "network = 'test'\n"
	for _, name := range names {
		text += fmt.Sprintf("site.%s.address = '127.0.0.1:%d'\n", name, 7000+int(name[0]))
	}
	return text
}

func parse(t *testing.T, source string) *topology.Topology {
	t.Helper()
	parsed, problems := topology.Parse("test.toml", []byte(source))
	if parsed == nil {
		t.Fatal(problems)
	}
	return parsed
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start runs every site of a topology, and returns them in order of name once all links are up.
func start(t *testing.T, source string) (*network, []*site) {
	t.Helper()
	n := &network{
		t: t, dir: t.TempDir(), sites: map[string]*site{},
		declared: map[string]net.Addr{}, owners: map[string]string{}, severed: map[[2]string]bool{},
	}
	parsed := parse(t, source)
	_, err := federation.Init(parsed, n.dir)
	check(t, err)
	var all []*site
	for _, each := range parsed.Sites() {
		socket, err := net.ListenPacket("udp", "127.0.0.1:0")
		check(t, err)
		s := &site{t: t, network: n, name: each.Name, dir: filepath.Join(n.dir, each.Name), socket: socket, address: socket.LocalAddr().String()}
		n.sites[s.name], n.declared[each.Address], n.owners[s.address] = s, socket.LocalAddr(), s.name
		all = append(all, s)
		t.Cleanup(s.stop)
	}
	for _, s := range all {
		s.start()
	}
	n.until("every link is up", func() bool {
		return !slices.ContainsFunc(all, func(s *site) bool {
			status := s.Status()
			return slices.ContainsFunc(status.Links, func(link federation.LinkStatus) bool {
				return link.State != "up" || !slices.ContainsFunc(status.Sites, func(other federation.SiteStatus) bool {
					return other.Name == link.Peer && other.State == "alive"
				})
			})
		})
	})
	return n, all
}

// standalone runs a lone broker.
func standalone(t *testing.T) *site {
	s := &site{t: t, network: &network{t: t}, dir: t.TempDir()}
	t.Cleanup(s.stop)
	s.start()
	return s
}

func (s *site) start() {
	s.t.Helper()
	var err error
	s.Node, err = node.Start(node.Config{
		Dir: s.dir, Standalone: s.name == "", AMQP: "127.0.0.1:0", MQTT: "127.0.0.1:0", HTTP: "127.0.0.1:0", Clock: s.clock,
		Network: node.Network{ListenPacket: s.listen, Resolve: s.network.resolve},
	})
	check(s.t, err)
}

func (s *site) stop() {
	if s.Node != nil {
		if err := s.Close(); err != nil {
			s.t.Errorf("stop %s: %v", s.name, err)
		}
		s.Node = nil
	}
}

func (s *site) restart() {
	s.stop()
	s.start()
}

func (s *site) wipe() {
	s.stop()
	check(s.t, os.RemoveAll(filepath.Join(s.dir, "data")))
	s.start()
}

func (s *site) listen(string) (socket net.PacketConn, err error) {
	if socket, s.socket = s.socket, nil; socket == nil {
		socket, err = net.ListenPacket("udp", s.address)
	}
	return cable{socket, s}, err
}

func (n *network) resolve(_ context.Context, hostPort string) ([]net.Addr, error) {
	if address := n.declared[hostPort]; address != nil {
		return []net.Addr{address}, nil
	}
	return nil, fmt.Errorf("no site of this test is at %s", hostPort)
}

// cable loses the packets of links that are cut, and any that are not for a site of this test.
type cable struct {
	net.PacketConn
	from *site
}

func (c cable) WriteTo(packet []byte, address net.Addr) (int, error) {
	n := c.from.network
	n.mu.Lock()
	to := n.owners[address.String()]
	lost := to == "" || n.severed[[2]string{c.from.name, to}]
	n.mu.Unlock()
	if lost {
		return len(packet), nil
	}
	return c.PacketConn.WriteTo(packet, address)
}

func (n *network) setCut(a, b *site, cut bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.severed[[2]string{a.name, b.name}], n.severed[[2]string{b.name, a.name}] = cut, cut
}

func (n *network) cut(a, b *site)  { n.setCut(a, b, true) }
func (n *network) heal(a, b *site) { n.setCut(a, b, false) }

func (n *network) until(what string, holds func() bool) {
	n.t.Helper()
	tick, deadline := time.NewTicker(2*time.Millisecond), time.After(patience)
	defer tick.Stop()
	for !holds() {
		select {
		case <-tick.C:
		case <-deadline:
			for _, s := range n.sites {
				if s.Node != nil {
					text, _ := json.Marshal(s.Status())
					n.t.Logf("%s", text)
				}
			}
			n.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// settle waits until nothing is on a lane, and nothing has been put on one between two looks.
func (n *network) settle() {
	n.t.Helper()
	last := int64(-1)
	n.until("the lanes are empty", func() bool {
		var accepted, held int64
		for _, s := range n.sites {
			if s.Node != nil {
				sum := s.sent(anySite)
				accepted, held = accepted+sum.Accepted, held+sum.Messages
			}
		}
		quiet := held == 0 && accepted == last
		last = accepted
		return quiet
	})
}

func (s *site) sign(source string) []byte {
	s.t.Helper()
	operator, err := federation.OpenOperator(filepath.Join(s.network.dir, "operator"))
	check(s.t, err)
	current, _ := s.Versions()
	signed, err := operator.Sign(parse(s.t, source), current)
	check(s.t, err)
	return signed
}

// apply changes the topology, and waits until the running sites have it.
func (s *site) apply(source string, strand bool) {
	s.t.Helper()
	plan, err := s.Apply(s.t.Context(), s.sign(source), strand)
	check(s.t, err)
	for _, other := range s.network.sites {
		s.network.until(other.name+" has the topology", func() bool {
			return other.Node == nil || other.Status().Topology.Version == plan.Version
		})
	}
}

const anySite = "*"

// sent adds up this site's lanes to a destination.
func (s *site) sent(to string) (sum federation.LaneBacklog) {
	for _, backlog := range s.Status().Backlogs {
		for _, lane := range backlog.Lanes {
			if to == anySite || to == backlog.To {
				sum.Accepted += lane.Accepted
				sum.Messages += lane.Messages
				sum.Rejected += lane.Rejected
				sum.Released += lane.Released
			}
		}
	}
	return sum
}

func (s *site) queue(name string) node.QueueStatus {
	for _, queue := range s.Status().Queues {
		if queue.Name == name {
			return queue
		}
	}
	return node.QueueStatus{}
}

func (s *site) awaitReady(queue string, count int) {
	s.t.Helper()
	s.network.until(fmt.Sprintf("%s at %s holds %d", queue, s.name, count), func() bool { return s.queue(queue).Ready == count })
}

func (s *site) awaitParked(count int64) {
	s.t.Helper()
	s.network.until(fmt.Sprintf("%s has parked %d", s.name, count), func() bool { return s.Status().Parked == count })
}

// awaitRoute waits until this site's traffic for another goes to a neighbour, or to none.
func (s *site) awaitRoute(to, via string) {
	s.t.Helper()
	s.network.until(fmt.Sprintf("%s reaches %s via %q", s.name, to, via), func() bool {
		return slices.ContainsFunc(s.Status().Sites, func(other federation.SiteStatus) bool { return other.Name == to && other.Via == via })
	})
}

func (s *site) hasProblem(code string) bool {
	return slices.ContainsFunc(s.Status().Problems, func(p federation.Problem) bool { return string(p.Code) == code })
}
