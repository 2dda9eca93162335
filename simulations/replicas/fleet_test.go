package replicas

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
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

// The client listeners, which every machine has at the same addresses.
const (
	amqpPort, mqttPort, stompPort, httpPort = "127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3", "127.0.0.1:4"
	amqpsPort, httpsPort                    = "127.0.0.1:5", "127.0.0.1:6"
)

// The shop only dials out, and the depot listens.
const rules = `
site.shop = {}
site.depot.address = "depot.invalid:7400"
exchange = [{ name = "up", type = "fanout" }, { name = "down", type = "fanout" }]
federation = [{ exchange = "up", from = ["shop", "depot"], to = "hq" }, { exchange = "down", from = "hq", to = "shop" }]
queue = [
  { name = "orders", at = "hq", type = "quorum", dedupe = true },
  { name = "events", at = "hq", type = "stream" },
  { name = "done", at = "hq" },
  { name = "sales", at = "hq", bind = [{ exchange = "up" }] },
  { name = "prices", at = "shop", bind = [{ exchange = "down" }] },
]
`

// hq declares the site with those replicas, or as the one machine that is named.
func hq(machines ...string) string {
	text := "network = 'test'\n"
	for _, name := range machines {
		if len(machines) == 1 {
			return text + fmt.Sprintf("site.hq.address = '%s.invalid:7400'\n", name)
		}
		text += fmt.Sprintf("site.hq.replicas.%[1]s = '%[1]s.invalid:7400'\n", name)
	}
	return text
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fleet is whole nodes on emulated disks and an emulated network.
type fleet struct {
	t        *testing.T
	dir      string
	network  *wan.Network
	machines map[string]*machine // by folder
	log      lockedBuffer
}

type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(data)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

type machine struct {
	*node.Node // nil while stopped
	fleet      *fleet
	site, name string
	config     node.Config
	host       *wan.Host
	disk       *disk.Disk // nil: the operating system's

	mu        sync.Mutex
	listeners map[string]*pipe.Listener
	opened    []*pipe.Listener
	remote    bool // its clients come from another machine
}

// withFleet makes the folders, and starts nothing.
func withFleet(t *testing.T, source string, test func(f *fleet)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{t: t, dir: t.TempDir(), network: wan.New(1), machines: map[string]*machine{}}
		defer func() {
			for _, m := range f.machines {
				if m.kill(); m.disk != nil {
					must(t, m.disk.Close())
				}
			}
			if t.Failed() {
				t.Log(f.log.String())
			}
			time.Sleep(time.Minute) // for the clients to give up
		}()
		f.initialise(source)
		test(f)
	})
}

func (f *fleet) initialise(source string) *topology.Topology {
	f.t.Helper()
	parsed, problems := topology.Parse("test.toml", []byte(source))
	if parsed == nil {
		f.t.Fatal(problems)
	}
	folders, err := node.Init(parsed, f.dir)
	must(f.t, err)
	for _, folder := range folders {
		name := filepath.Base(folder.Dir)
		if !folder.Created {
			continue
		}
		site, _ := parsed.Site(folder.Site)
		if replica, ok := site.Replica(folder.Replica); ok {
			site.Address = replica.Address
		}
		f.add(name, site)
	}
	return parsed
}

// add makes a machine for a folder, at the site's address.
func (f *fleet) add(name string, site topology.Site) *machine {
	m := &machine{
		fleet: f, site: site.Name, name: name, host: f.network.AddHost(site.Name, site.Address, 0),
		disk: disk.New(uint64(len(f.machines)), f.t.TempDir(), disk.Options{SyncLatency: time.Millisecond}),
	}
	m.config = node.Config{
		Dir: filepath.Join(f.dir, name), AMQP: amqpPort, MQTT: mqttPort, STOMP: stompPort, HTTP: httpPort,
		Logger: slog.New(slog.NewTextHandler(&f.log, nil)).With("machine", name),
		Network: node.Network{
			Resolve: f.network.Resolve, ListenPacket: m.host.ListenPacket, ListenLink: m.host.ListenStream, DialLink: m.host.DialStream, Listen: m.listen,
			Dial: func(context.Context, string) (net.Conn, error) { return nil, os.ErrPermission },
		},
	}
	f.machines[name] = m
	return m
}

// start runs the named machines, or all.
func (f *fleet) start(names ...string) {
	f.t.Helper()
	for name, m := range f.machines {
		if len(names) == 0 || slices.Contains(names, name) {
			m.start()
		}
	}
}

func (f *fleet) apply(source string) {
	f.t.Helper()
	must(f.t, f.tryApply(source))
}

func (f *fleet) tryApply(source string) error {
	f.t.Helper()
	parsed, leader := f.initialise(source), f.leader()
	operator, err := federation.OpenOperator(filepath.Join(f.dir, "operator"))
	must(f.t, err)
	current, _ := leader.Versions()
	signed, err := operator.Sign(parsed, current)
	must(f.t, err)
	_, err = leader.Apply(f.t.Context(), signed, false)
	return err
}

func (f *fleet) until(what string, holds func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(90 * time.Second); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			for _, m := range f.machines {
				if m.Node != nil {
					now := m.Status()
					text, _ := json.Marshal([]any{now.Replicas, now.Problems})
					f.t.Logf("%s: %s", m.name, text)
				}
			}
			f.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// leader waits for a machine of hq, other than those given, to lead.
func (f *fleet) leader(except ...*machine) (leader *machine) {
	f.t.Helper()
	f.until("hq has a leader", func() bool {
		for _, leader = range f.machines {
			if leader.site == "hq" && leader.Node != nil && !slices.Contains(except, leader) {
				if _, leads := leader.Leading(); leads {
					return true
				}
			}
		}
		return false
	})
	return leader
}

// whole waits until just those replicas vote, and no site has a problem. It returns them, the leader first.
func (f *fleet) whole(replicas ...string) (all []*machine) {
	f.t.Helper()
	f.until(fmt.Sprint("hq is whole with ", replicas), func() bool {
		leader := f.leader()
		now, voters := leader.Status(), []string{}
		for _, each := range now.Replicas {
			voters = append(voters, each.Name)
		}
		all = []*machine{leader}
		for _, m := range f.machines {
			if m.Node == nil || m == leader {
				continue
			}
			theirs := m.Status()
			if slices.Contains(replicas, theirs.Replica) {
				all = append(all, m)
			} else if m.site == "hq" {
				continue
			}
			now.Problems = append(now.Problems, theirs.Problems...)
		}
		return slices.Equal(voters, replicas) && len(now.Problems) == 0 && len(all) == max(len(replicas), 1)
	})
	return all
}

func (m *machine) listen(address string) (net.Listener, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	listener := pipe.Listen()
	m.listeners[address], m.opened = listener, append(m.opened, listener)
	return origin{listener, m}, nil
}

// origin can make clients seem to come from another machine.
type origin struct {
	*pipe.Listener
	machine *machine
}

type remoteConn struct{ net.Conn }

const remoteHost = "192.0.2.7"

func (remoteConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(remoteHost), Port: 1234} }

func (o origin) Accept() (net.Conn, error) {
	conn, err := o.Listener.Accept()
	if err == nil && o.machine.remote {
		conn = remoteConn{conn}
	}
	return conn, err
}

func (m *machine) start() {
	m.fleet.t.Helper()
	if m.listeners, m.config.Disk = map[string]*pipe.Listener{}, nil; m.disk != nil {
		m.config.Disk = m.disk.Mount()
	}
	var err error
	m.Node, err = node.Start(m.config)
	must(m.fleet.t, err)
}

func (m *machine) eachListener(do func(*pipe.Listener)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, listener := range m.opened {
		do(listener)
	}
}

func (m *machine) freeze(frozen bool) {
	m.host.Pause(frozen)
	m.disk.Pause(frozen)
	m.eachListener(func(l *pipe.Listener) { l.Pause(frozen) })
}

// kill cuts the machine's power.
func (m *machine) kill() {
	if m.Node == nil {
		return
	}
	if m.disk != nil {
		m.disk.PowerCut()
		m.disk.Crash()
	}
	m.host.Sever()
	m.eachListener((*pipe.Listener).Sever)
	_ = m.Close() // it rightly says that its disk is gone
	m.Node = nil
}

func (m *machine) stop() {
	m.fleet.t.Helper()
	must(m.fleet.t, m.Close())
	m.Node = nil
}

func (m *machine) dial(port string) net.Conn {
	m.fleet.t.Helper()
	m.mu.Lock()
	listener := m.listeners[port]
	m.mu.Unlock()
	conn, err := listener.Dial()
	must(m.fleet.t, err)
	m.fleet.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (m *machine) connect() (*amqp.Connection, error) {
	return amqp.Open(m.dial(amqpPort), amqp.Config{SASL: []amqp.Authentication{&amqp.PlainAuth{Username: "guest", Password: "guest"}}, Vhost: "/"})
}

func (m *machine) channel() *amqp.Channel {
	m.fleet.t.Helper()
	connection, err := m.connect()
	must(m.fleet.t, err)
	channel, err := connection.Channel()
	must(m.fleet.t, err)
	return channel
}

// publish waits for the confirm of each body, which is also the message's id.
func (m *machine) publish(exchange, key string, bodies ...string) {
	m.fleet.t.Helper()
	channel := m.channel()
	must(m.fleet.t, channel.Confirm(false))
	for _, body := range bodies {
		confirm, err := channel.PublishWithDeferredConfirm(exchange, key, false, false, persistent(body))
		if err != nil || !confirm.Wait() {
			m.fleet.t.Fatalf("%s did not confirm %q: %v", m.name, body, err)
		}
	}
}

func persistent(body string) amqp.Publishing {
	return amqp.Publishing{DeliveryMode: amqp.Persistent, MessageId: body, Body: []byte(body)}
}

// expect waits for a queue to hold enough, and then takes all that it has.
func (m *machine) expect(queue string, want ...string) {
	m.fleet.t.Helper()
	channel, got := m.channel(), []string{}
	m.fleet.until(fmt.Sprint(queue, " holds ", want), func() bool {
		for {
			delivery, found, err := channel.Get(queue, true)
			if must(m.fleet.t, err); !found {
				return len(got) >= len(want)
			}
			got = append(got, string(delivery.Body))
		}
	})
	if !slices.Equal(got, want) {
		m.fleet.t.Errorf("%s held %q, not %q", queue, got, want)
	}
}

func (m *machine) web() *http.Client {
	return &http.Client{Transport: &http.Transport{
		DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) { return m.dial(httpPort), nil },
	}}
}

func (m *machine) expectPage(client *http.Client, url string, status int, parts ...string) {
	m.fleet.t.Helper()
	if strings.HasPrefix(url, "/") {
		url = "http://localhost" + url
	}
	answer, err := client.Get(url)
	must(m.fleet.t, err)
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	must(m.fleet.t, err)
	if answer.StatusCode != status || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(string(body), part) }) {
		m.fleet.t.Errorf("%s at %s gave %d %.2000s; want %d with %q", url, m.name, answer.StatusCode, body, status, parts)
	}
}

func (m *machine) hasProblem(code string) bool {
	return slices.ContainsFunc(m.Status().Problems, func(p federation.Problem) bool { return string(p.Code) == code })
}
