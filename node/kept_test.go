package node_test

import (
	"archive/zip"
	"bytes"
	"errors"
	"flag"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"
	rabbit "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/store"
)

// Each file in testdata/sites was written by an earlier version, and must never be changed or removed. It holds:
//
//	a/, backup.tar  a site with state of every kind, and its backup
//	b/              a site from before a acknowledged its messages, so it sends them again
//	c/              a site that has never run, for which a has a backlog
//	operator/       the network's key, which like the others was made for this test
//
// To add one: go test ./node -run TestRecordSite -record-site NAME
var recordSite = flag.String("record-site", "", "write a new testdata/sites/NAME.zip")

// keptDate is what the sites' wall clocks read when they were recorded.
var keptDate = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

var (
	keptTopology = sites("a", "b", "c") + `
link = [{ between = ["a", "b"] }, { between = ["a", "c"] }]
exchange = [{ name = "up", type = "fanout" }, { name = "down", type = "fanout" }]
queue = [
  { name = "arrived", at = "a", bind = [{ exchange = "up" }] },
  { name = "backlog", at = "c", bind = [{ exchange = "down" }] },
  { name = "moved", at = ["a", "b"] },
]
federation = [
  { exchange = "up", from = "b", to = "a" },
  { exchange = "down", from = "a", to = "c" },
  { exchange = "amq.topic", across = ["a", "c"] },
]
shovel = [{ name = "over", from = { site = "b", queue = "moved" }, to = { site = "a", queue = "moved" } }]
`
	keptLarge   = strings.Repeat("in pieces ", 4000)
	keptSession = paho.Connect{ClientID: "meter", Properties: &paho.ConnectProperties{SessionExpiryInterval: new(uint32(86400))}}
	keptMarks   = []rabbit.Table{{"x-ferry-producer": "till", "x-ferry-sequence": int64(7)}, {"x-ferry-dedupe-id": "order-1"}}
)

// keptSites readies the three sites of a topology, in order of name, and starts none.
func keptSites(t *testing.T, source, dir string) (a, b, c *site) {
	n := &network{t: t, dir: dir, sites: map[string]*site{}, declared: map[string]net.Addr{}, owners: map[string]string{}, severed: map[[2]string]bool{}}
	var all []*site
	for _, each := range parse(t, source).Sites() {
		socket, err := net.ListenPacket("udp", "127.0.0.1:0")
		check(t, err)
		s := &site{t: t, network: n, name: each.Name, dir: filepath.Join(dir, each.Name), socket: socket, address: socket.LocalAddr().String()}
		n.sites[s.name], n.declared[each.Address], n.owners[s.address] = s, socket.LocalAddr(), s.name
		all = append(all, s)
		t.Cleanup(func() {
			s.stop()
			_ = socket.Close() // if the site never ran
		})
	}
	return all[0], all[1], all[2]
}

// keep packs a folder into a file that must not exist yet.
func keep(t *testing.T, dir, path string) {
	ballasts, _ := filepath.Glob(filepath.Join(dir, "*", "data", "ballast"))
	for _, noise := range ballasts {
		check(t, os.Remove(noise))
	}
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	check(t, err)
	archive := zip.NewWriter(file)
	check(t, errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close(), file.Close()))
}

func unpackKept(t *testing.T, path string) (dir string) {
	archive, err := zip.OpenReader(path)
	check(t, err)
	dir = t.TempDir()
	check(t, errors.Join(os.CopyFS(dir, archive), archive.Close()))
	return dir
}

// startAfter starts a site that long after keptDate.
func (s *site) startAfter(later time.Duration) {
	s.t.Helper()
	var err error
	s.Node, err = node.Start(node.Config{
		Dir: s.dir, AMQP: "127.0.0.1:0", MQTT: "127.0.0.1:0", HTTP: "off", Clock: func() time.Time { return keptDate.Add(later) },
		Network: node.Network{ListenPacket: s.listen, Resolve: s.network.resolve},
	})
	check(s.t, err)
}

func TestRecordSite(t *testing.T) {
	if *recordSite == "" {
		t.Skip("-record-site is not set")
	}
	dir, earlier := t.TempDir(), t.TempDir()
	_, err := federation.Init(parse(t, keptTopology), dir)
	check(t, err)
	a, b, _ := keptSites(t, keptTopology, dir)
	b.startAfter(0)
	b.connect().publish("up", "", "u1", "u2")
	b.connect().publish("", "moved", "parked")
	b.network.until("b has a backlog", func() bool { return b.sent("a").Messages == 3 })
	b.stop()
	check(t, os.CopyFS(earlier, os.DirFS(b.dir)))

	a.startAfter(0)
	a.apply(strings.Replace(keptTopology, "queue = [", `queue = [{ name = "added" },`, 1), false)
	a.connect().delete("moved")
	b.startAfter(0)
	a.awaitReady("arrived", 2)
	a.awaitParked(1)
	b.stop()
	check(t, a.PauseLink(t.Context(), "c", 24*time.Hour))
	fillKeptSite(t, a)

	var backup bytes.Buffer
	check(t, a.Backup(t.Context(), &backup, false))
	a.stop()
	check(t, errors.Join(os.WriteFile(filepath.Join(dir, "backup.tar"), backup.Bytes(), 0o600), os.RemoveAll(b.dir), os.CopyFS(b.dir, os.DirFS(earlier))))
	keep(t, dir, filepath.Join("testdata/sites", *recordSite+".zip"))
}

func fillKeptSite(t *testing.T, a *site) {
	client := a.connect()
	send := func(queue string, message rabbit.Publishing) {
		equal(t, "accepted", client.accepted(client.offer("", queue, message)), true)
	}
	check(t, client.ExchangeDeclare("own", "topic", true, false, false, false, nil))
	client.bind("plain", "own", "bound.*")
	client.publish("", "plain", "taken", "seen")
	send("plain", rabbit.Publishing{Body: []byte("described"), ContentType: "text/plain", CorrelationId: "c-1", Headers: rabbit.Table{"n": int32(5)}})
	client.publish("", "plain", keptLarge, "")
	equal(t, "the head", string(client.take("plain").Body), "taken")
	_, _, err := client.Get("plain", false)
	check(t, err)

	client.declare("ranked", rabbit.Table{"x-max-priority": int32(5)})
	send("ranked", rabbit.Publishing{Body: []byte("low"), Priority: 1})
	send("ranked", rabbit.Publishing{Body: []byte("high"), Priority: 5})
	client.declare("quorum", rabbit.Table{"x-queue-type": "quorum"})
	client.publish("", "quorum", "q1")
	client.declare("stream", rabbit.Table{"x-queue-type": "stream"})
	client.publish("", "stream", "s0", "s1")
	client.declare("later", nil)
	client.publishWith("", "later", rabbit.Table{"x-ferry-delay": time.Hour.Milliseconds()}, "delayed")
	client.declare("brief", rabbit.Table{"x-message-ttl": time.Hour.Milliseconds(), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "later"})
	client.publish("", "brief", "expired")
	client.declare("once", nil)
	for _, mark := range keptMarks {
		client.publishWith("", "once", mark, "first")
	}

	client.publish("down", "", "d1", keptLarge, "d3")
	client.retain("door", "open")
	check(t, client.trySubscribe("audit.#", true))
	client.publish("amq.topic", "audit.login", "shared")
	meter, _, err := a.deviceWith(new(keptSession))
	check(t, err)
	meter.listen("plant/+").leave()
	a.device("sensor").send(&paho.Publish{Topic: "plant/1", QoS: 2, Payload: []byte("warm")})
}

func TestSitesOfEarlierVersionsAreRead(t *testing.T) {
	t.Parallel()
	paths, _ := filepath.Glob("testdata/sites/*.zip")
	equal(t, "any are kept", len(paths) > 0, true)
	for _, path := range paths {
		for _, from := range []string{"folder", "backup"} {
			t.Run(filepath.Base(path)+"/"+from, func(t *testing.T) {
				t.Parallel()
				dir := unpackKept(t, path)
				a, b, c := keptSites(t, keptTopology, dir)
				if from == "backup" {
					backup, err := os.ReadFile(filepath.Join(dir, "backup.tar"))
					check(t, errors.Join(err, os.RemoveAll(a.dir)))
					_, err = node.Restore(bytes.NewReader(backup), a.dir, false)
					check(t, err)
				}
				report, err := store.Verify(filepath.Join(a.dir, "data"))
				equal(t, "damage", []any{report.Damage, report.Copies, len(report.Damaged), err}, "[[] [] 0 <nil>]")
				a.startAfter(10 * time.Minute)
				checkKeptQueues(t, a)
				checkKeptLanes(t, a, b, c)

				a.stop()
				a.startAfter(2 * time.Hour)
				a.connect().expectSet("later", "delayed", "expired")
			})
		}
	}
}

func checkKeptQueues(t *testing.T, a *site) {
	client := a.connect()
	seen, described := client.take("plain"), client.take("plain")
	equal(t, "the unacknowledged one", []any{string(seen.Body), seen.Redelivered}, "[seen true]")
	equal(t, "properties", []any{string(described.Body), described.ContentType, described.CorrelationId, described.Headers["n"]}, "[described text/plain c-1 5]")
	client.publish("own", "bound.still", "routed")
	client.expect("plain", keptLarge, "", "routed")
	client.expect("ranked", "high", "low")
	client.expect("quorum", "q1")
	equal(t, "delayed, due and unexpired", []int{a.queue("later").Delayed, a.queue("later").Ready, a.queue("brief").Ready}, "[1 0 1]")
	for _, mark := range keptMarks {
		client.publishWith("", "once", mark, "resent")
	}
	client.expect("once", "first", "first")
	equal(t, "retained", client.retained(), "door=open")

	check(t, client.Qos(10, 0, false))
	log, err := client.Consume("stream", "", false, false, false, false, rabbit.Table{"x-stream-offset": int64(1)})
	check(t, err)
	equal(t, "offset 1 of the stream", string(next(t, log).Body), "s1")

	a.network.lists("audit.# 0/1", a)
	_, shared := a.join("audit.#", true)
	receive(t, shared, "shared")

	meter, answer, err := a.deviceWith(new(keptSession))
	check(t, err)
	equal(t, "the session is present", answer.SessionPresent, true)
	meter.gets("plant/1=warm")
	a.device("sensor").send(&paho.Publish{Topic: "plant/2", QoS: 1, Payload: []byte("cold")})
	meter.gets("plant/2=cold")
}

func checkKeptLanes(t *testing.T, a, b, c *site) {
	n := a.network
	equal(t, "the topology's version", a.Status().Topology.Version, 2)
	b.startAfter(10 * time.Minute)
	n.until("b's repeats are acknowledged", func() bool { return b.sent("a").Accepted == 3 && b.sent("a").Messages == 0 })
	b.connect().publish("up", "", "u3")
	a.connect().expect("arrived", "u1", "u2", "u3")
	a.replay(1, 0)
	a.connect().expect("moved", "parked")

	c.startAfter(10 * time.Minute)
	n.until("c has heard of the pause", func() bool {
		return slices.ContainsFunc(c.Status().Links, func(link federation.LinkStatus) bool { return link.State == "paused" })
	})
	equal(t, "delivered during the pause", c.queue("backlog").Ready, 0)
	check(t, a.ResumeLink(t.Context(), "c"))
	c.connect().expect("backlog", "d1", keptLarge, "d3")
	n.retains("door=open", c)
	a.apply(keptTopology, false)
}
