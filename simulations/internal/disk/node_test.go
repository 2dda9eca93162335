package disk

import (
	"net"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/simulations/internal/pipe"
	"github.com/ferrymq/ferry/simulations/internal/wan"
	"github.com/ferrymq/ferry/topology"
)

const nearAndFar = `
network = "test"
site.near.address = "127.0.0.1:1"
site.far.address = "127.0.0.1:2"
exchange = [{ name = "out", type = "fanout" }]
federation = [{ exchange = "out", from = "near", to = "far" }]
queue = [
  { name = "jobs", at = "near", dead_letter = "", dead_letter_key = "dead" },
  { name = "by-header", at = "near" },
  { name = "by-message-id", at = "near", dedupe = true },
  { name = "done", at = "near" },
  { name = "dead", at = "near" },
  { name = "copies", bind = [{ exchange = "out" }] },
]`

// site is a whole node on an emulated disk and an emulated network.
type site struct {
	*node.Node
	t        *testing.T
	config   node.Config
	disk     *Disk
	host     *wan.Host
	listener *pipe.Listener
}

// withSites gives the test two sites that have not started. Both have these settings in their node.toml.
func withSites(t *testing.T, seed uint64, settings string, test func(near, far *site)) {
	withNetwork(t, seed, nearAndFar, settings, 0, func(sites map[string]*site) { test(sites["near"], sites["far"]) })
}

// withNetwork is withSites for any topology, and for disks of a given size.
func withNetwork(t *testing.T, seed uint64, source, settings string, diskBytes int64, test func(sites map[string]*site)) {
	synctest.Test(t, func(t *testing.T) {
		parsed, problems := topology.Parse("test.toml", []byte(source))
		if parsed == nil {
			t.Fatal(problems)
		}
		dir, network, sites := t.TempDir(), wan.New(seed), map[string]*site{}
		_, err := federation.Init(parsed, dir)
		must(t, err)
		for _, each := range parsed.Sites() {
			s := &site{t: t, disk: New(seed, dir, Options{SyncLatency: time.Millisecond, CapacityBytes: diskBytes}), host: network.AddHost(each.Name, each.Address, 0)}
			must(t, os.WriteFile(filepath.Join(dir, each.Name, "node.toml"), []byte("http = 'off'\n"+settings), 0o644))
			s.config, err = node.LoadConfig(filepath.Join(dir, each.Name))
			must(t, err)
			s.config.Network = node.Network{
				Resolve: network.Resolve, ListenPacket: s.host.ListenPacket,
				Listen: func(string) (net.Listener, error) { return s.listener, nil },
			}
			sites[each.Name] = s
			defer func() {
				s.cutPower()
				must(t, s.disk.Close())
			}()
		}
		test(sites)
	})
}

func (s *site) boot() {
	var err error
	s.listener, s.config.Disk = pipe.Listen(), s.disk.Mount()
	s.Node, err = node.Start(s.config)
	must(s.t, err)
}

func (s *site) cutPower() {
	if s.Node != nil {
		s.disk.PowerCut()
		s.kill()
	}
}

func (s *site) kill() {
	s.disk.Crash()
	s.host.Sever()
	s.listener.Sever()
	_ = s.Close() // it rightly says that its disk is gone
	s.Node = nil
}

func (s *site) connect() (*amqp.Connection, net.Conn) {
	socket, err := s.listener.Dial()
	must(s.t, err)
	connection, err := amqp.Open(socket, amqp.Config{SASL: []amqp.Authentication{&amqp.PlainAuth{Username: "guest", Password: "guest"}}, Vhost: "/"})
	must(s.t, err)
	return connection, socket
}

func (s *site) open() *amqp.Channel {
	connection, _ := s.connect()
	channel, err := connection.Channel()
	must(s.t, err)
	return channel
}

func (s *site) depths() map[string]int {
	depths := map[string]int{}
	for _, queue := range s.Status().Queues {
		depths[queue.Name] = queue.Ready
	}
	return depths
}

func TestRandomPowerCutsSpareRelaxedMessagesOnceSynced(t *testing.T) {
	const count, size = 20, 1000
	for _, c := range []struct {
		settings string
		wait     time.Duration
		safe     bool
	}{
		{"durability = 'sync'\nsync_delay = '1m'", 0, true},
		{"durability = 'relaxed'", 210 * time.Millisecond, true},
		{"durability = 'relaxed'\nsync_delay = '900ms'", 500 * time.Millisecond, false},
		{"durability = 'relaxed'\nsync_delay = '900ms'", 910 * time.Millisecond, true},
		{"durability = 'relaxed'\nsync_delay = '900ms'\nsync_bytes = '1000B'", 10 * time.Millisecond, true},
	} {
		lost := 0
		for seed := range uint64(5) {
			withSites(t, seed, c.settings, func(near, _ *site) {
				near.boot()
				channel := near.open()
				must(near.t, channel.Confirm(false))
				time.Sleep(10 * time.Millisecond) // the syncs of the start are over
				for range count {
					confirmation, err := channel.PublishWithDeferredConfirm("", "done", false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: make([]byte, size)})
					if err != nil || !confirmation.Wait() {
						near.t.Fatal("not confirmed:", err)
					}
				}
				time.Sleep(c.wait)
				near.cutPower()
				near.boot()
				lost += count - near.depths()["done"]
			})
		}
		if c.safe != (lost == 0) {
			t.Errorf("with %q, power cuts after %v lost %d messages", c.settings, c.wait, lost)
		}
	}
}
