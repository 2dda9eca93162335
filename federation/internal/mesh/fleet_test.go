package mesh

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// describe writes a topology from a shorthand. A site "hub@" has the address
// hub:1. A link is "a b", followed by any keys.
func describe(sites string, links ...string) string {
	text := "network = \"test\"\n"
	for _, site := range strings.Fields(sites) {
		name, listens := strings.CutSuffix(site, "@")
		text += fmt.Sprintf("[site.%q]\n", name)
		if listens {
			text += fmt.Sprintf("address = \"%s:1\"\n", name)
		}
	}
	for _, link := range links {
		words := strings.Fields(link)
		text += fmt.Sprintf("[[link]]\nbetween = [%q, %q]\n%s\n", words[0], words[1], strings.Join(words[2:], "\n"))
	}
	return text
}

// fleet is a network of meshes on one wan.
type fleet struct {
	testing.TB
	*wan
	dir   string
	nodes map[string]*node
	disk  store.Disk // of the nodes launched next; nil is the system's
}

// node is one running mesh and what its callbacks have seen.
type node struct {
	*Mesh
	store    *store.Store
	socket   net.PacketConn
	logLines atomic.Int64

	seenMu   sync.Mutex
	versions []uint64
	next     map[string]Route
	links    map[string]*Link
}

func (n *node) Write(line []byte) (int, error) {
	n.logLines.Add(1)
	return len(line), nil
}

// simulate runs a test in virtual time, which also fails it if a goroutine outlives the meshes.
func simulate(t *testing.T, source string, test func(f *fleet)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, newWAN(), source)
		defer f.stopAll()
		test(f)
	})
}

func newFleet(t testing.TB, w *wan, source string) *fleet {
	f := &fleet{TB: t, wan: w, dir: t.TempDir(), nodes: map[string]*node{}}
	f.init(source)
	return f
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

func (f *fleet) init(source string) {
	f.Helper()
	_, err := identity.Init(f.parse(source), f.dir)
	f.must(err)
}

func (f *fleet) start(names ...string) {
	f.Helper()
	for _, name := range names {
		f.launch(name, name, Config{})
	}
}

// launch runs a site's folder as the host of the given name, with that host's data.
func (f *fleet) launch(host, site string, config Config) {
	f.Helper()
	n := &node{links: map[string]*Link{}}
	var err error
	config.Site, err = identity.LoadSite(filepath.Join(f.dir, site))
	f.must(err)
	n.store, err = store.Open(filepath.Join(f.dir, host+"-data"), store.Options{Disk: f.disk})
	f.must(err)
	if config.Conn == nil {
		config.Conn, config.Resolve = f.listen(host, cmp.Or(config.Advertise, host+":1")), f.resolverOf(host)
	}
	n.socket, config.Store, config.Logger = config.Conn, n.store, slog.New(slog.NewTextHandler(n, nil))
	config.OnTopology = func(_ *store.Tx, v *identity.Version) { n.see(func() { n.versions = append(n.versions, v.Number) }) }
	config.OnRoutes = func(routes map[string]Route) { n.see(func() { n.next = routes }) }
	if config.OnLink == nil {
		config.OnLink = func(link *Link) { n.hold(f, link) }
	}
	n.Mesh, err = New(config)
	f.must(err)
	f.nodes[host] = n
	n.Start()
}

func (n *node) see(edit func()) {
	n.seenMu.Lock()
	defer n.seenMu.Unlock()
	edit()
}

func (n *node) hold(t testing.TB, link *Link) {
	n.see(func() {
		if n.links[link.Peer()] != nil {
			t.Errorf("%s has two calls of OnLink at once for %s", n.self, link.Peer())
		}
		n.links[link.Peer()] = link
	})
	<-link.Context().Done()
	link.Close(context.Cause(link.Context())) // as a forwarder would
	n.see(func() { delete(n.links, link.Peer()) })
}

func (f *fleet) stop(host string) {
	f.Helper()
	n := f.nodes[host]
	delete(f.nodes, host)
	f.must(n.Close())
	f.must(n.store.Close())
	_ = n.socket.Close() // a crash has closed it already
}

func (f *fleet) crash(host string) {
	f.must(f.nodes[host].socket.Close())
	f.stop(host)
}

func (f *fleet) wipe(host string) { f.must(os.RemoveAll(filepath.Join(f.dir, host+"-data"))) }

func (f *fleet) stopAll() {
	for host := range f.nodes {
		f.stop(host)
	}
}

func (f *fleet) sign(at, source string) []byte {
	f.Helper()
	operator, err := identity.OpenOperator(filepath.Join(f.dir, "operator"))
	f.must(err)
	current, _ := f.nodes[at].Versions()
	signed, err := operator.Sign(f.parse(source), current.Bytes())
	f.must(err)
	return signed
}

func (f *fleet) apply(at, source string) *identity.Version {
	f.Helper()
	v, err := f.nodes[at].Apply(f.Context(), f.sign(at, source))
	f.must(err)
	return v
}

// within waits for a condition, and fails the test if it takes longer than limit.
func (f *fleet) within(limit time.Duration, what string, holds func() bool) {
	f.Helper()
	for began := time.Now(); !holds(); time.Sleep(min(limit/50, 250*time.Millisecond)) {
		if time.Since(began) > limit {
			for host, n := range f.nodes {
				if len(f.nodes) < 10 {
					f.Logf("%s: %+v", host, n.Status())
				}
			}
			f.Fatalf("not within %s: %s", limit, what)
		}
	}
}

// converged reports whether every running site sees every other alive, and on its own version.
func (f *fleet) converged() bool {
	for _, n := range f.nodes {
		current, _ := n.Versions()
		for _, site := range n.Status().Sites {
			if f.nodes[site.Name] != nil && (site.State != Alive || site.TopologyHash != current.Hash) {
				return false
			}
		}
	}
	return true
}

func (f *fleet) settle() {
	f.Helper()
	f.within(5*time.Second, "the network converges", f.converged)
	time.Sleep(3 * time.Second) // for links that add no reach
}

func (f *fleet) link(at, peer string) (link *Link) {
	n := f.nodes[at]
	n.see(func() { link = n.links[peer] })
	return link
}

func (f *fleet) up(a, b string) bool   { return f.link(a, b) != nil && f.link(b, a) != nil }
func (f *fleet) down(a, b string) bool { return f.link(a, b) == nil && f.link(b, a) == nil }

func (f *fleet) route(from, to string) (route Route) {
	n := f.nodes[from]
	n.see(func() { route = n.next[to] })
	return route
}

func (f *fleet) version(at string) uint64 {
	current, _ := f.nodes[at].Versions()
	return current.Number
}

func (f *fleet) site(at, name string) SiteState {
	sites := f.nodes[at].Status().Sites
	return sites[slices.IndexFunc(sites, func(s SiteState) bool { return s.Name == name })]
}

func (f *fleet) linkState(at, peer string) LinkState {
	links := f.nodes[at].Status().Links
	return links[slices.IndexFunc(links, func(l LinkState) bool { return l.Peer == peer })]
}

func (f *fleet) reports(at, code string) bool {
	return slices.ContainsFunc(f.nodes[at].Status().Problems, func(p Problem) bool { return p.Code == code })
}

func (f *fleet) expectNoDrops() {
	f.Helper()
	for host, n := range f.nodes {
		for _, link := range n.Status().Links {
			if !link.Up || link.Drops != 0 {
				f.Errorf("at %s: %+v", host, link)
			}
		}
	}
}
