package node

import (
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/topology"
)

// BenchmarkScale gives the time for one message, from publish to acknowledgement, at two
// sizes a factor of ten apart. Clients use the core directly, so their cost hides nothing.
func BenchmarkScale(b *testing.B) {
	for _, kind := range []struct {
		name  string
		size  int
		setUp func(r *scaleRig, size int)
	}{
		{"sites-in", 500, (*scaleRig).sitesIn},
		{"sites-out", 500, (*scaleRig).sitesOut},
		{"sites-away", 500, (*scaleRig).sitesAway},
		{"queues", 10_000, (*scaleRig).queues},
		{"direct-bindings", 100_000, func(r *scaleRig, size int) { r.bindings(routing.Direct, size) }},
		{"topic-bindings", 100_000, func(r *scaleRig, size int) { r.bindings(routing.Topic, size) }},
		{"header-bindings", 100_000, func(r *scaleRig, size int) { r.bindings(routing.Headers, size) }},
	} {
		for _, size := range []int{kind.size / 10, kind.size} {
			b.Run(fmt.Sprintf("%s/%d", kind.name, size), func(b *testing.B) {
				r := &scaleRig{b: b, delivered: make(chan int), body: make([]byte, 256)}
				b.Cleanup(r.consuming.Wait)
				kind.setUp(r, size)
				r.measure()
			})
		}
	}
}

// siteBurst is how many messages each site sends or gets in a round, whatever the number of sites.
const siteBurst = 32

// scaleRig publishes rounds of messages, each of which reaches one queue.
type scaleRig struct {
	b         *testing.B
	body      []byte
	round     []scaleBurst
	delivered chan int
	consuming sync.WaitGroup
}

type scaleBurst struct {
	session  *broker.Channel
	messages []broker.Publication
}

func (r *scaleRig) check(err error) {
	r.b.Helper()
	if err != nil {
		r.b.Fatal(err)
	}
}

func (r *scaleRig) start(config Config) *Node {
	config.AMQP, config.HTTP = "off", "off"
	n, err := Start(config)
	r.check(err)
	r.b.Cleanup(func() { r.check(n.Close()) })
	return n
}

func (r *scaleRig) connect(n *Node) *broker.Client {
	client, err := n.service.Load().broker.Connect(broker.DefaultVhost)
	r.check(err)
	return client
}

// add puts a message in the round, in bursts of a size that a front end would bring.
func (r *scaleRig) add(session *broker.Channel, key string, headers props.Table) {
	if last := len(r.round) - 1; last < 0 || r.round[last].session != session || len(r.round[last].messages) == 256 {
		r.round = append(r.round, scaleBurst{session: session})
	}
	properties, burst := props.Properties{Headers: headers}, &r.round[len(r.round)-1]
	burst.messages = append(burst.messages, broker.Publication{
		Message: message.Message{Exchange: "x", Key: key, Persistent: true, Properties: properties.Append(nil), Body: r.body},
	})
}

// consume reads and acknowledges the queues over one session.
func (r *scaleRig) consume(n *Node, queues ...string) {
	client := r.connect(n)
	session := client.NewChannel(1)
	for _, queue := range queues {
		r.check(session.Consume(broker.ConsumerSpec{Queue: queue, Tag: queue}))
	}
	ended := r.b.Context().Done()
	r.consuming.Go(func() {
		for events := []broker.Event(nil); ; {
			select {
			case <-client.Ready():
			case <-ended:
				return
			}
			if events = client.Take(events); len(events) == 0 {
				continue
			}
			if err := session.Settle(broker.Settlement{Tag: events[len(events)-1].Tag, Multiple: true}); err != nil {
				r.b.Error(err)
			}
			select {
			case r.delivered <- len(events):
			case <-ended:
			}
		}
	})
}

func (r *scaleRig) play() (messages int) {
	for _, burst := range r.round {
		_, err := burst.session.Publish(r.b.Context(), burst.messages, broker.PublishOptions{})
		r.check(err)
		messages += len(burst.messages)
	}
	for left, limit := messages, time.After(time.Minute); left > 0; {
		select {
		case count := <-r.delivered:
			left -= count
		case <-limit:
			r.b.Fatalf("%d of %d messages have not arrived; hundreds of sites in one process need a quiet machine", left, messages)
		}
	}
	return messages
}

// awaitQuiet lets the sites finish meeting each other, which is no cost of a message. It judges by what they allocate.
func awaitQuiet() {
	const quietBytesPerLook, mostLooks = 4 << 20, 30
	looks := time.NewTicker(500 * time.Millisecond)
	defer looks.Stop()
	var memory runtime.MemStats
	for range mostLooks {
		runtime.ReadMemStats(&memory)
		before := memory.TotalAlloc
		<-looks.C
		if runtime.ReadMemStats(&memory); memory.TotalAlloc-before < quietBytesPerLook {
			break
		}
	}
	runtime.GC()
}

func (r *scaleRig) measure() {
	perRound, messages := r.play(), 0 // the first round waits for the links
	awaitQuiet()
	r.play()
	for r.b.Loop() {
		messages += r.play()
	}
	r.b.ReportMetric(float64(perRound), "msg/round")
	r.b.ReportMetric(float64(r.b.Elapsed().Nanoseconds())/float64(messages), "ns/op")
}

// star runs a hub and some of its edges, all in this process, over loopback.
func (r *scaleRig) star(size, running int, rules string) (hub *Node, edges []*Node) {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	r.check(err)
	r.check(socket.Close())
	network, problems := topology.Parse("scale.toml", fmt.Appendf(nil, `network = "scale"
		site.hub.address = "%v"
		site."edge-{1..%d}" = {}
		exchange = [{ name = "x", type = "topic" }]
		%s`, socket.LocalAddr(), size, rules))
	if network == nil {
		r.b.Fatal(problems)
	}
	dir := r.b.TempDir()
	_, err = federation.Init(network, dir)
	r.check(err)
	hub = r.start(Config{Dir: filepath.Join(dir, "hub")})
	for i := range running {
		edges = append(edges, r.start(Config{Dir: filepath.Join(dir, fmt.Sprint("edge-", i+1)), Listen: "127.0.0.1:0"}))
	}
	return hub, edges
}

func (r *scaleRig) sitesIn(size int) {
	hub, edges := r.star(size, size, `queue = [{ name = "q", at = "hub", bind = [{ exchange = "x" }] }]
		federation = [{ exchange = "x", from = "edge-*", to = "hub" }]`)
	r.consume(hub, "q")
	for _, edge := range edges {
		session := r.connect(edge).NewChannel(1)
		for range siteBurst {
			r.add(session, "reading", nil)
		}
	}
}

const ordersOut = `queue = [{ name = "q", at = "edge-*", bind = [{ exchange = "x", key = "order.{site}" }] }]
	federation = [{ exchange = "x", from = "hub", to = "edge-*", demand = true, backlog = { max_age = "1h" } }]`

// sitesAway is the hub's own share of sitesOut: each message goes to one absent site's backlog, and to a queue here.
func (r *scaleRig) sitesAway(size int) {
	hub, _ := r.star(size, 0, ordersOut)
	client := r.connect(hub)
	_, err := client.DeclareQueue(routing.QueueSpec{Name: "copy", Durable: true}, false)
	r.check(errors.Join(err, client.Bind(routing.BindingSpec{Source: "x", Target: "copy", Key: "#"})))
	r.consume(hub, "copy")
	session := client.NewChannel(1)
	for i := range roundMessages {
		r.add(session, fmt.Sprint("order.edge-", 1+i*scatter%size), nil)
	}
}

func (r *scaleRig) sitesOut(size int) {
	hub, edges := r.star(size, size, ordersOut)
	session := r.connect(hub).NewChannel(1)
	for i, edge := range edges {
		r.consume(edge, "q")
		for range siteBurst {
			r.add(session, fmt.Sprint("order.edge-", i+1), nil)
		}
	}
}

// lone runs a stand-alone broker with an exchange and consumed queues.
func (r *scaleRig) lone(exchangeType string, queueCount int) (client *broker.Client, queues []string) {
	n := r.start(Config{Dir: r.b.TempDir(), Standalone: true})
	client = r.connect(n)
	r.check(client.DeclareExchange(routing.ExchangeSpec{Name: "x", Type: exchangeType}, false))
	for i := range queueCount {
		queues = append(queues, fmt.Sprint("queue-", i))
		_, err := client.DeclareQueue(routing.QueueSpec{Name: queues[i], Durable: true}, false)
		r.check(err)
	}
	r.consume(n, queues...)
	return client, queues
}

// roundMessages is the same at both sizes. Multiplying by scatter visits keys in no helpful order.
const (
	roundMessages = 100_000
	scatter       = 7919
)

func (r *scaleRig) queues(size int) {
	client, queues := r.lone(routing.Direct, size)
	for _, queue := range queues {
		r.check(client.Bind(routing.BindingSpec{Source: "x", Target: queue, Key: queue}))
	}
	session := client.NewChannel(1)
	for i := range roundMessages {
		r.add(session, queues[i*scatter%size], nil)
	}
}

func (r *scaleRig) bindings(exchangeType string, size int) {
	client, queues := r.lone(exchangeType, 10)
	key := func(i int) string { return fmt.Sprintf("region-%d.device-%d.reading", i%100, i) }
	headers := func(i int) props.Table {
		if exchangeType != routing.Headers {
			return nil
		}
		return props.Table{{Name: "kind", Value: "reading"}, {Name: "device", Value: int64(i)}}
	}
	for i := range size {
		spec := routing.BindingSpec{Source: "x", Target: queues[i%len(queues)], Key: key(i), Arguments: headers(i)}
		if exchangeType == routing.Topic {
			spec.Key = fmt.Sprintf([]string{"region-%d.device-%d.*", "region-%d.device-%d.#"}[i%2], i%100, i)
		}
		r.check(client.Bind(spec))
	}
	session := client.NewChannel(1)
	for i := range roundMessages {
		r.add(session, key(i*scatter%size), headers(i*scatter%size))
	}
}
