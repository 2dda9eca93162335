package disk

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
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

const throughARelay = `
network = "test"
site.relay.address = "127.0.0.1:1"
site.origin = {}
site.sink = {}
exchange = [{ name = "out", type = "fanout" }]
federation = [{ exchange = "out", from = "origin", to = "sink" }]
queue = [
  { name = "copies", at = ["origin", "sink"], bind = [{ exchange = "out" }] },
]`

// chain is an origin, a relay and a destination, and the clients' own books of what they sent and got.
type chain struct {
	t                   *testing.T
	random              *rand.Rand
	origin, relay, sink *site

	exchange  string
	confirmed []bool // by message
	books     map[*site]*book
}

// book is what one queue has delivered.
type book struct {
	seen     map[int]bool
	settled  int // the last message whose acknowledgement was committed, or -1
	repeated []int
}

func withChain(t *testing.T, seed uint64, test func(c *chain)) {
	synctest.Test(t, func(t *testing.T) {
		parsed, problems := topology.Parse("test.toml", []byte(throughARelay))
		if parsed == nil {
			t.Fatal(problems)
		}
		dir, network, sites := t.TempDir(), wan.New(seed), map[string]*site{}
		_, err := federation.Init(parsed, dir)
		must(t, err)
		for i, each := range parsed.Sites() {
			// So small a disk has segments of 64 KiB, which are often checkpointed, compacted and reused.
			disk := New(3*seed+uint64(i), dir, Options{SyncLatency: time.Millisecond, CapacityBytes: 2 << 20})
			s := &site{t: t, disk: disk, host: network.AddHost(each.Name, each.Address, 0)}
			s.config = node.Config{Dir: filepath.Join(dir, each.Name), HTTP: "off", Network: node.Network{
				Resolve: network.Resolve, ListenPacket: s.host.ListenPacket,
				Listen: func(string) (net.Listener, error) { return s.listener, nil },
			}}
			sites[each.Name] = s
			defer func() {
				s.cutPower()
				must(t, s.disk.Close())
			}()
		}
		c := &chain{t: t, exchange: "out", random: rand.New(rand.NewPCG(seed, 8)), origin: sites["origin"], relay: sites["relay"], sink: sites["sink"]}
		c.books = map[*site]*book{c.origin: {seen: map[int]bool{}, settled: -1}, c.sink: {seen: map[int]bool{}, settled: -1}}
		c.bootAll()
		test(c)
	})
}

func (c *chain) sites() []*site { return []*site{c.relay, c.origin, c.sink} }

func (c *chain) bootAll() {
	for _, s := range c.sites() {
		if s.Node == nil {
			s.boot()
		}
	}
}

// tryBoot reports whether the node started. Only the loss of power may keep it from that.
func (s *site) tryBoot() bool {
	var err error
	s.listener, s.config.Disk = pipe.Listen(), s.disk.Mount()
	if s.Node, err = node.Start(s.config); err != nil && s.disk.Running() {
		s.t.Fatal(err)
	} else if err != nil {
		s.host.Sever()
	}
	return err == nil
}

// session runs fn on a channel, if the site can give one.
func (s *site) session(fn func(*amqp.Channel)) {
	if s.Node == nil {
		return
	}
	socket, err := s.listener.Dial()
	if err != nil {
		return
	}
	defer socket.Close()
	patience := time.AfterFunc(time.Minute, func() { _ = socket.Close() })
	defer patience.Stop()
	connection, err := amqp.Open(socket, amqp.Config{SASL: []amqp.Authentication{&amqp.PlainAuth{Username: "guest", Password: "guest"}}, Vhost: "/"})
	if err != nil {
		return
	}
	if channel, err := connection.Channel(); err == nil {
		fn(channel)
	}
}

// bodyOf is a message's number over and over, so that any stretch of a file shows whose bytes it holds.
func bodyOf(id int) []byte {
	repeats := 4 + id*37%150
	if id%23 == 7 {
		repeats = 3500 // a lane cuts it into pieces
	}
	return bytes.Repeat(fmt.Appendf(nil, "<m%07d>", id), repeats)
}

func idsIn(data []byte) (ids []int) {
	for _, match := range regexp.MustCompile(`<m(\d{7})>`).FindAllSubmatch(data, -1) {
		id, _ := strconv.Atoi(string(match[1]))
		ids = append(ids, id)
	}
	return slices.Compact(ids)
}

// publish returns how many were confirmed.
func (c *chain) publish(count int) (confirmed int) {
	c.origin.session(func(channel *amqp.Channel) {
		first, waiting := len(c.confirmed), []*amqp.DeferredConfirmation(nil)
		for err := channel.Confirm(false); err == nil && len(waiting) < count; {
			var confirmation *amqp.DeferredConfirmation
			body := bodyOf(len(c.confirmed))
			c.confirmed = append(c.confirmed, false)
			if confirmation, err = channel.PublishWithDeferredConfirm(c.exchange, "copies", false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: body}); err == nil {
				waiting = append(waiting, confirmation)
			}
			time.Sleep(time.Duration(c.random.IntN(3)) * time.Millisecond)
		}
		for i, confirmation := range waiting {
			if c.confirmed[first+i] = confirmation.Wait(); c.confirmed[first+i] {
				confirmed++
			}
		}
	})
	return confirmed
}

// consume takes up to so many messages, and commits their acknowledgements, after which none may come again.
func (c *chain) consume(s *site, most int) (count int) {
	b := c.books[s]
	s.session(func(channel *amqp.Channel) {
		last := b.settled
		for err := channel.Tx(); err == nil && count < most; count++ {
			delivery, ok, _ := channel.Get("copies", false)
			if !ok {
				break
			}
			id := c.identify(delivery.Body)
			if id <= last || b.seen[id] && !delivery.Redelivered {
				b.repeated = append(b.repeated, id)
			}
			b.seen[id], last, err = true, max(last, id), delivery.Ack(false)
		}
		if channel.TxCommit() == nil {
			b.settled = last
		}
	})
	return count
}

func (c *chain) identify(body []byte) int {
	id, err := strconv.Atoi(string(body[min(2, len(body)):min(9, len(body))]))
	if err != nil || id >= len(c.confirmed) || !bytes.Equal(body, bodyOf(id)) {
		c.t.Fatalf("a damaged body was delivered: %.40q", body)
	}
	return id
}

func (c *chain) backlog() (messages int64) {
	for _, backlog := range c.origin.Status().Backlogs {
		messages += backlog.Messages
	}
	return messages
}

// settle waits until the origin has nothing left to send.
func (c *chain) settle() {
	for pause := 10 * time.Millisecond; c.backlog() > 0; pause *= 2 {
		if time.Sleep(pause); pause > time.Minute {
			c.t.Fatalf("the lane is stuck: %+v\n%+v\n%+v", c.origin.Status().Backlogs, c.relay.Status().Relayed, c.sink.Status().Arrivals)
		}
	}
}

// drain sends one more message, which must get through, and then reads both queues out.
func (c *chain) drain() {
	c.consume(c.origin, 1<<30)
	c.consume(c.sink, 1<<30)
	if c.publish(1) != 1 {
		c.t.Fatalf("the origin confirms nothing: %+v", c.origin.Status().Problems)
	}
	c.settle()
	for s, b := range c.books {
		if c.consume(s, 1<<30); !b.seen[len(c.confirmed)-1] {
			c.t.Fatalf("a new message did not reach %s", s.config.Dir)
		}
	}
}

func (c *chain) missing(s *site) (ids []int) {
	for id, confirmed := range c.confirmed {
		if confirmed && !c.books[s].seen[id] {
			ids = append(ids, id)
		}
	}
	return ids
}

func (s *site) reports(code string) bool {
	return slices.ContainsFunc(s.Status().Problems, func(p federation.Problem) bool { return string(p.Code) == code })
}

// expectFlawless drains, and checks that every confirmed message came once and in order, and that no site claims otherwise.
func (c *chain) expectFlawless() {
	c.drain()
	for s, b := range c.books {
		if missing := c.missing(s); len(missing)+len(b.repeated) > 0 {
			c.t.Errorf("%s: missing %v, repeated or out of order %v", filepath.Base(s.config.Dir), missing, b.repeated)
		}
	}
	for _, s := range c.sites() {
		if slices.ContainsFunc([]string{"store-damaged", "messages-damaged", "messages-lost", "origin-forked", "disk-failing", "disk-full"}, s.reports) {
			c.t.Errorf("%s reports %+v", filepath.Base(s.config.Dir), s.Status().Problems)
		}
	}
}

// rounds is the second count under "make soak".
func rounds(usual, soak int) int {
	if os.Getenv("FERRY_SOAK") != "" {
		return soak
	} else if testing.Short() {
		return (usual + 3) / 4
	}
	return usual
}
