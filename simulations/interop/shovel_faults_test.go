//go:build interop

package interop

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// TestShovelFaults tries Ferry's shovels against the ways in which a RabbitMQ with its default limits drops, skips or refuses messages.
func TestShovelFaults(t *testing.T) {
	if *control {
		t.Skip("only Ferry reads a topology")
	}
	rabbit := startRabbit(t, "[]")
	// The second changes no limit. It has RabbitMQ look for consumers past their timeout more often than once a minute.
	rabbit.rabbitmqctl(t, "set_topic_permissions", "guest", "amq.topic", `^allowed\.`, ".*")
	rabbit.rabbitmqctl(t, "eval", "application:set_env(rabbit, channel_tick_interval, 500).")
	for _, fault := range []struct {
		name string
		try  func(*testing.T, *shovelRig)
	}{
		{"blocked lane", tryBlockedLane}, {"fleeting source", tryFleetingSource},
		{"flaky connection", tryFlakyConnection}, {"unfit inbound", tryUnfitInbound}, {"stream", tryStream},
		{"forbidden key", tryForbiddenKey}, {"unfit outbound", tryUnfitOutbound}, {"small queue", trySmallQueue}, {"removed shovel", tryRemovedShovel},
	} {
		t.Run(fault.name, func(t *testing.T) {
			fault.try(t, &shovelRig{t: t, rabbit: rabbit, there: openChannel(t, rabbit), queue: fault.name, dir: t.TempDir(), links: freeAddresses(t, 2)})
		})
	}
}

// shovelRig is a network of two sites, of which gate dials RabbitMQ, and one queue there.
type shovelRig struct {
	t          *testing.T
	rabbit     broker
	there      *amqp.Channel
	queue, dir string
	links      []string
	api        string // of the site that started last
}

// write takes rules in which OUTSIDE stands for an end at an address, and QUEUE for the rig's queue.
func (r *shovelRig) write(address, rules string) (file string) {
	rules = strings.NewReplacer("OUTSIDE", fmt.Sprintf("site = 'gate', uri = 'amqp://%s'", address), "QUEUE", strconv.Quote(r.queue)).Replace(rules)
	file = filepath.Join(r.dir, "topology.toml")
	must(r.t, os.WriteFile(file, fmt.Appendf(nil, "network = 'interop'\nsite.gate.address = %q\nsite.inner.address = %q\nqueue = [{ name = 'box' }]\n%s", r.links[0], r.links[1], rules), 0o600))
	return file
}

func (r *shovelRig) init(address, rules string) {
	run(r.t, nil, "", *ferryProgram, "init", r.write(address, rules), "--out", filepath.Join(r.dir, "net"))
}

func (r *shovelRig) start(site string) broker {
	addresses := freeAddresses(r.t, 2)
	r.api = addresses[1]
	ferry := startFerry(r.t, addresses[0], nil, "--http", r.api, filepath.Join(r.dir, "net", site))
	ferry.awaitListener(r.t, r.api)
	return ferry
}

func (r *shovelRig) declare(arguments amqp.Table) {
	_, err := r.there.QueueDeclare(r.queue, true, false, false, false, arguments)
	must(r.t, err)
}

func (r *shovelRig) state() amqp.Queue {
	state, err := r.there.QueueDeclarePassive(r.queue, true, false, false, false, nil)
	must(r.t, err)
	return state
}

// awaitParked waits for one parked message for each of the reasons, in order.
func (r *shovelRig) awaitParked(reasons ...string) {
	r.t.Helper()
	var parked struct{ Messages []struct{ Reason string } }
	eventually(r.t, "messages to be parked", func() bool {
		response, err := http.Get("http://" + r.api + "/api/v1/parked")
		must(r.t, err)
		defer response.Body.Close()
		must(r.t, json.NewDecoder(response.Body).Decode(&parked))
		return len(parked.Messages) >= len(reasons)
	})
	for i, each := range parked.Messages {
		if i >= len(reasons) || !strings.Contains(each.Reason, reasons[i]) {
			r.t.Errorf("parked message %d has the reason %q; want %q", i, each.Reason, reasons)
		}
	}
}

// send publishes messages, numbered by their message_id from first on, and waits for their confirms.
func send(t *testing.T, channel *amqp.Channel, exchange, key string, first int, messages ...amqp.Publishing) {
	t.Helper()
	must(t, channel.Confirm(false))
	var confirms []*amqp.DeferredConfirmation
	for i, message := range messages {
		message.MessageId, message.DeliveryMode = strconv.Itoa(first+i), amqp.Persistent
		confirm, err := channel.PublishWithDeferredConfirm(exchange, key, false, false, message)
		must(t, err)
		confirms = append(confirms, confirm)
	}
	if slices.ContainsFunc(confirms, func(c *amqp.DeferredConfirmation) bool { return !c.Wait() }) {
		t.Fatal("a message was refused")
	}
}

func sized(count, bytes int) []amqp.Publishing {
	return slices.Repeat([]amqp.Publishing{{Body: make([]byte, bytes)}}, count)
}

// expectIDs reads until the wanted messages have come in order. It allows each to come so many times more.
func expectIDs(t *testing.T, deliveries <-chan amqp.Delivery, repeats int, wanted ...int) (redelivered int) {
	t.Helper()
	copies := map[string]int{}
	for len(wanted) > 0 {
		select {
		case got := <-deliveries:
			if copies[got.MessageId]++; got.Redelivered {
				redelivered++
			}
			if got.MessageId == strconv.Itoa(wanted[0]) {
				wanted = wanted[1:]
			} else if count := copies[got.MessageId]; count == 1 || count > 1+repeats {
				t.Fatalf("copy %d of message %s came in place of message %d", count, got.MessageId, wanted[0])
			}
		case <-time.After(patience):
			t.Fatalf("message %d did not arrive", wanted[0])
		}
	}
	return redelivered
}

func span(from, to int) (numbers []int) {
	for ; from < to; from++ {
		numbers = append(numbers, from)
	}
	return numbers
}

const (
	shovelIn  = "[[shovel]]\nname = 'in'\nfrom = { OUTSIDE, queue = QUEUE }\nto = { site = 'gate', queue = 'box' }\n"
	shovelOut = "[[shovel]]\nname = 'out'\nfrom = { site = 'gate', queue = 'box' }\nto = { OUTSIDE, queue = QUEUE }\n"
)

func tryBlockedLane(t *testing.T, r *shovelRig) {
	const consumerTimeout = 10 * time.Second
	r.declare(amqp.Table{"x-queue-type": "quorum", "x-consumer-timeout": consumerTimeout.Milliseconds()})
	send(t, r.there, "", r.queue, 0, sized(600, 100_000)...)
	r.init(r.rabbit.address, strings.Replace(shovelIn, "'gate', queue", "'inner', queue", 1)+"backlog = { max_bytes = '2MB' }\n")
	gate := r.start("gate")
	eventually(t, "Ferry to take some and let go", func() bool { state := r.state(); return state.Messages < 600 && state.Consumers == 0 })
	time.Sleep(consumerTimeout + time.Second)
	// Each of these would count against the delivery limit of 20, if Ferry held anything.
	for range 22 {
		gate.stop()
		gate = r.start("gate")
	}
	if left := r.state().Messages; left < 300 {
		t.Errorf("a blocked lane left only %d messages with RabbitMQ", left)
	}
	if again := expectIDs(t, consume(t, openChannel(t, r.start("inner")), "box"), 0, span(0, 600)...); again > 0 {
		t.Errorf("RabbitMQ had to deliver %d messages again", again)
	}
}

// tryFleetingSource blocks the lane for longer than an anchor lasts.
func tryFleetingSource(t *testing.T, r *shovelRig) {
	_, err := r.there.QueueDeclare(r.queue, true, true, false, false, nil)
	must(t, err)
	send(t, r.there, "", r.queue, 0, sized(600, 100_000)...)
	r.init(r.rabbit.address, strings.Replace(shovelIn, "'gate', queue", "'inner', queue", 1)+"backlog = { max_bytes = '2MB' }\n")
	r.start("gate")
	time.Sleep(55 * time.Second)
	if state := r.state(); state.Messages < 300 || state.Consumers == 0 {
		t.Errorf("a blocked lane left RabbitMQ with %+v", state)
	}
	expectIDs(t, consume(t, openChannel(t, r.start("inner")), "box"), 0, span(0, 600)...)
}

func tryFlakyConnection(t *testing.T, r *shovelRig) {
	r.declare(amqp.Table{"x-queue-type": "quorum"})
	send(t, r.there, "", r.queue, 0, sized(300, 1000)...)
	r.init(breakAfter(t, r.rabbit.address, 8000), shovelIn)
	// RabbitMQ reorders messages that come back more than once.
	box, arrived := consume(t, openChannel(t, r.start("gate")), "box"), map[string]bool{}
	for len(arrived) < 300 {
		select {
		case got := <-box:
			arrived[got.MessageId] = true
		case <-time.After(patience):
			t.Fatalf("only %d of 300 messages arrived", len(arrived))
		}
	}
}

// breakAfter returns an address that leads to a server. Each connection stalls after so many bytes from the server, and then ends.
func breakAfter(t *testing.T, server string, bytes int64) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	var relays sync.WaitGroup
	relays.Go(func() {
		for front, err := listener.Accept(); err == nil; front, err = listener.Accept() {
			if back, err := net.Dial("tcp", server); err == nil {
				relays.Go(func() { _, _ = io.Copy(back, front); back.Close() })
				_, _ = io.CopyN(front, back, bytes)
				time.Sleep(100 * time.Millisecond)
			}
			front.Close()
		}
	})
	t.Cleanup(func() { listener.Close(); relays.Wait() })
	return listener.Addr().String()
}

func tryUnfitInbound(t *testing.T, r *shovelRig) {
	r.declare(amqp.Table{"x-queue-type": "quorum"})
	var deep any = "bottom"
	for range 40 {
		deep = amqp.Table{"down": deep}
	}
	send(t, r.there, "", r.queue, 0, slices.Concat(sized(1, 10), sized(1, 2<<20), []amqp.Publishing{
		{Headers: amqp.Table{"too deep for the client library, and for Ferry": deep}},
		{Headers: amqp.Table{"x-ferry-delay": "soon"}},
		{Headers: amqp.Table{"too long for the client library": make([]any, 10_000)}},
	}, sized(100, 10))...)
	r.init(r.rabbit.address, shovelIn+"[[limit]]\nmessage_size = '1MiB'\n")
	here := openChannel(t, r.start("gate"))
	r.awaitParked("larger than max size", "nest more than", "x-ferry-delay")
	eventually(t, "the others to arrive", func() bool {
		state, err := here.QueueDeclarePassive("box", true, false, false, false, nil)
		must(t, err)
		return state.Messages == 102
	})
}

func tryStream(t *testing.T, r *shovelRig) {
	stream := amqp.Table{"x-queue-type": "stream"}
	r.declare(stream)
	r.init(r.rabbit.address, shovelIn+"backlog = { max_bytes = '10kB' }\n")
	first := 0
	for round, count := range []int{400, 400, 400, 5} {
		if round == 3 {
			_, err := r.there.QueueDelete(r.queue, false, false, false)
			must(t, err)
			r.declare(stream)
		}
		send(t, r.there, "", r.queue, first, sized(count, 100)...)
		gate := r.start("gate")
		box := consume(t, openChannel(t, gate), "box")
		expectIDs(t, box, 0, span(first, first+count)...)
		if first += count; round == 1 {
			r.rabbit.rabbitmqctl(t, "close_all_connections", "a test")
			r.there = openChannel(t, r.rabbit)
			send(t, r.there, "", r.queue, first, sized(50, 100)...)
			expectIDs(t, box, 0, span(first, first+50)...)
			first += 50
		}
		gate.stop()
	}
}

func tryForbiddenKey(t *testing.T, r *shovelRig) {
	r.declare(nil)
	must(t, r.there.QueueBind(r.queue, "#", "amq.topic", false, nil))
	r.init(r.rabbit.address, "[[shovel]]\nname = 'out'\nfrom = { site = 'inner', exchange = 'amq.topic' }\nto = { OUTSIDE, exchange = 'amq.topic' }\n")
	// They wait on the lane, so that they reach RabbitMQ in one batch.
	here := openChannel(t, r.start("inner"))
	send(t, here, "amq.topic", "allowed.a", 0, sized(20, 10)...)
	send(t, here, "amq.topic", "forbidden", 20, sized(2, 10)...)
	send(t, here, "amq.topic", "allowed.b", 22, sized(20, 10)...)
	r.start("gate")
	expectIDs(t, consume(t, r.there, r.queue), 1, append(span(0, 20), span(22, 42)...)...)
	r.awaitParked("access to topic 'forbidden'", "access to topic 'forbidden'")
}

func tryUnfitOutbound(t *testing.T, r *shovelRig) {
	r.declare(nil)
	r.init(r.rabbit.address, strings.Replace(shovelOut, "'gate', queue", "'inner', queue", 1))
	here := openChannel(t, r.start("inner"))
	r.start("gate")
	small := amqp.Publishing{Body: []byte("small")}
	// The second fits a frame until Ferry adds its path.
	send(t, here, "", "box", 0, small, amqp.Publishing{Headers: amqp.Table{"wide": strings.Repeat("x", 131_020)}}, small, sized(1, 17<<20)[0], small)
	r.awaitParked("need a frame", "larger than configured max size")
	expectIDs(t, consume(t, r.there, r.queue), 0, 0, 2, 4)
}

func trySmallQueue(t *testing.T, r *shovelRig) {
	r.declare(amqp.Table{"x-max-length-bytes": 1000, "x-overflow": "reject-publish"})
	r.init(r.rabbit.address, shovelOut)
	here := openChannel(t, r.start("gate"))
	send(t, here, "", "box", 0, sized(1, 2000)...)
	r.awaitParked("even when empty")
	// A queue that is only full is waited for.
	send(t, here, "", "box", 1, sized(3, 600)...)
	time.Sleep(3 * time.Second)
	r.awaitParked("even when empty")
	expectIDs(t, consume(t, r.there, r.queue), 1, 1, 2, 3)
}

func tryRemovedShovel(t *testing.T, r *shovelRig) {
	r.queue = "ferry.interop.gate.in"
	r.init(r.rabbit.address, strings.Replace(shovelIn, "queue = QUEUE", "exchange = 'amq.fanout'", 1))
	r.start("gate")
	watcher := dial(t, r.rabbit.address)
	defer watcher.close()
	consumers := func() string {
		return watcher.call(1, "queue.declare", words{"queue": r.queue, "passive": ""}).values["consumers"]
	}
	eventually(t, "Ferry to read RabbitMQ's exchange", func() bool { return consumers() == "1" })
	run(t, nil, "", *ferryProgram, "apply", r.write("", ""), "--operator", filepath.Join(r.dir, "net", "operator"), "--node", "http://"+r.api)
	eventually(t, "Ferry to delete its queue", func() bool { return consumers() == "" })
}
