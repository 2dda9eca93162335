package node_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"
	rabbit "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node"
)

func (s *site) limit(vhost, name string) node.LimitStatus {
	for _, each := range s.Status().Limits {
		if each.Vhost == vhost && each.Name == name {
			return each
		}
	}
	return node.LimitStatus{}
}

func (s *site) setLimit(vhost, name, value string) {
	s.t.Helper()
	s.callAPI(http.MethodPut, "/limits", map[string]string{"vhost": vhost, "name": name, "value": value}, nil)
}

// answerTo returns the status and the text of the answer to a request.
func (s *site) answerTo(method, path, body string) string {
	request, err := http.NewRequest(method, "http://"+s.Status().Listeners.HTTP+"/api/v1"+path, strings.NewReader(body))
	check(s.t, err)
	request.Close = true
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	check(s.t, err)
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", string(text))
}

func says(t *testing.T, got any, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(fmt.Sprint(got), phrase) {
			t.Errorf("got %v, want %q in it", got, phrase)
		}
	}
}

func (c *stompClient) refusal() string {
	headers, _ := c.expect("ERROR")
	return headers["message"]
}

func TestEveryProtocolMeetsTheSameLimitsWithItsOwnError(t *testing.T) {
	t.Parallel()
	s := standalone(t)
	s.connect().declare("q", nil)

	s.setLimit("", "queues", "1")
	const queues = "this node has reached its limit of 1 queues"
	_, err := s.connect().QueueDeclare("r", false, false, false, false, nil)
	says(t, err, "406", queues)
	granted, _ := s.device("a").Subscribe(t.Context(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: "a"}}})
	equal(t, "SUBACK", granted.Reasons, []byte{0x97})
	stomp := s.stomp()
	stomp.send("SUBSCRIBE", map[string]string{"id": "1", "destination": "/topic/a"}, "")
	says(t, stomp.refusal(), "resource_error", queues)
	says(t, s.answerTo(http.MethodPut, "/queues/r", "{}"), "429", queues)
	equal(t, "the problem", s.hasProblem("limit-reached"), true)
	equal(t, "the status", s.limit("", "queues"), node.LimitStatus{Name: "queues", Used: 1, Limit: 1, Source: "operator", Reached: true, Hits: 4})

	s.setLimit("/", "message_size", "10B")
	const size, large = "message size 11 is larger than max size 10", "12345678901"
	c := s.connect()
	c.publish("", "q", large[1:])
	closed := c.NotifyClose(make(chan *rabbit.Error, 1))
	check(t, c.Publish("", "q", false, false, rabbit.Publishing{Body: []byte(large)}))
	says(t, next(t, closed), "406", size)
	answer, _ := s.device("b").Publish(t.Context(), &paho.Publish{Topic: "a", QoS: 1, Payload: []byte(large)})
	says(t, fmt.Sprintf("%x %s", answer.ReasonCode, answer.Properties.ReasonString), "97 "+size)
	stomp = s.stomp()
	stomp.send("SEND", map[string]string{"destination": "/amq/queue/q"}, large)
	says(t, stomp.refusal(), size)
	stomp = s.stomp()
	_, err = io.WriteString(stomp.conn, "SEND\ndestination:/amq/queue/q\ncontent-length:100000000\n\n")
	check(t, err)
	says(t, stomp.refusal(), "message size 100000000")
	says(t, s.answerTo(http.MethodPost, "/queues/q/messages", large), "413", size)

	s.setLimit("", "sessions", "2")
	_, connack, _ := s.deviceWith(&paho.Connect{ClientID: "c", CleanStart: true})
	says(t, connack.Properties.ReasonString, "limit of 2 sessions")

	s.setLimit("", "channels", "1")
	_, err = c.connection.Channel()
	says(t, err, "530", "limit of 1 channels")

	s.setLimit("/", "connections", "1")
	const connections = "vhost '/' has reached its limit of 1 connections"
	_, err = rabbit.Dial("amqp://guest:guest@" + s.Status().Listeners.AMQP)
	says(t, err, "530", connections)
	_, connack, _ = s.deviceWith(&paho.Connect{ClientID: "d", CleanStart: true})
	says(t, fmt.Sprintf("%x %s", connack.ReasonCode, connack.Properties.ReasonString), "97 "+connections)
	says(t, s.answerTo(http.MethodGet, "/queues/q", ""), "429", connections)
	s.setLimit("/", "connections", "default") // the operator is never locked out
	s.stomp()
}

func TestLargeMessagesGiveTheirMemoryBackOnEveryProtocol(t *testing.T) {
	t.Parallel()
	s := standalone(t)
	s.setLimit("", "memory", "400kB")
	body, c, device, stomp := strings.Repeat("x", 300_000), s.connect(), s.device("a"), s.stomp()
	c.bind("q", "amq.topic", "#")
	c.publish("amq.topic", "a", body, body)
	for range 2 {
		device.send(&paho.Publish{Topic: "a", QoS: 1, Payload: []byte(body)})
		stomp.send("SEND", map[string]string{"destination": "/topic/a", "receipt": "r"}, body)
		stomp.expect("RECEIPT")
		says(t, s.answerTo(http.MethodPost, "/queues/q/messages", body), `"stored":1`)
	}
	stomp.send("BEGIN", map[string]string{"transaction": "t"}, "")
	stomp.send("SEND", map[string]string{"destination": "/topic/a", "transaction": "t", "receipt": "r"}, "12345")
	stomp.expect("RECEIPT")
	s.network.until("the transaction counts", func() bool { return s.limit("", "memory").Used > 5 && s.limit("", "memory").Used < 100 })
	stomp.send("ABORT", map[string]string{"transaction": "t"}, "")
	says(t, s.answerTo(http.MethodPost, "/queues/q/poll", ""), `"ack"`)
	c.expect("q", slices.Repeat([]string{body}, 7)...)
	s.network.until("no memory is in use", func() bool { return s.limit("", "memory").Used == 0 })
}

const tenants = `
exchange = [{ name = "x", type = "fanout", vhost = "red" }, { name = "x", type = "fanout", vhost = "blue" }]
queue = [{ name = "q", at = "b", vhost = "red", bind = [{ exchange = "x" }] }, { name = "q", at = "b", vhost = "blue", bind = [{ exchange = "x" }] }]
federation = [
	{ exchange = "x", vhost = "red", from = "a", to = "b" }, { exchange = "amq.topic", vhost = "red", across = "*", demand = true },
	{ exchange = "x", vhost = "blue", from = "a", to = "b" }, { exchange = "amq.topic", vhost = "blue", across = "*", demand = true },
]
`

func TestLimitsComeFromTheOperatorThenTheSettingsThenTheTopology(t *testing.T) {
	t.Parallel()
	source := sites("a", "b") + tenants
	_, all := start(t, source+`limit = [{ vhost = "red", at = "a", queues = 7 }, { vhost = "*", queues = 9 }]`)
	a, b := all[0], all[1]
	holds := func(s *site, vhost, want string) {
		t.Helper()
		equal(t, vhost, fmt.Sprint(s.limit(vhost, "queues").Limit, " ", s.limit(vhost, "queues").Source), want)
	}
	holds(a, "red", "7 topology")
	holds(a, "blue", "9 topology")
	holds(b, "red", "9 topology")
	holds(a, "", "200000 default")
	a.apply(source+`limit = [{ vhost = "red", queues = 8 }]`, false)
	holds(a, "blue", "150000 default")
	a.setLimit("red", "queues", "3")
	a.restart()
	holds(a, "red", "3 operator")
	a.setLimit("red", "queues", "default")
	holds(a, "red", "8 topology")
	for request, want := range map[string]string{
		`{"name": "queus", "value": "1"}`:                    `did you mean \"queues\"`,
		`{"name": "disk", "value": "100"}`:                   "a size with a unit",
		`{"name": "disk", "value": "1MB\"\nqueues = \"1"}`:   "a size with a unit",
		`{"name": "queues", "value": "0"}`:                   "cannot be 0",
		`{"name": "message_size", "value": "1GiB"}`:          "128 MiB",
		`{"vhost": "green", "name": "queues", "value": "1"}`: "404",
	} {
		says(t, a.answerTo(http.MethodPut, "/limits", request), want)
	}

	a.stop()
	check(t, os.WriteFile(filepath.Join(a.dir, "node.toml"), []byte("amqp = 'off'\nhttp = 'off'\nlisten = '127.0.0.1:0'\n[[limit]]\nvhost = '*'\nqueues = 5\n"), 0o600))
	config, err := node.LoadConfig(a.dir)
	check(t, err)
	config.Network = node.Network{ListenPacket: a.listen, Resolve: a.network.resolve}
	a.Node, err = node.Start(config)
	check(t, err)
	holds(a, "red", "5 settings")
}

func TestATenantThatFillsItsDiskAtEitherEndHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	n, all := start(t, sites("a", "b")+tenants+`limit = [{ vhost = "red", disk = "50kB" }]`)
	a, b := all[0], all[1]
	red, blue := a.connectTo("red"), a.connectTo("blue")
	blocked := red.connection.NotifyBlocked(make(chan rabbit.Blocking, 1000))
	var bodies []string
	for i := range 40 {
		bodies = append(bodies, fmt.Sprint(i, strings.Repeat("x", 4000)))
	}
	flooded := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < len(bodies) && err == nil; i++ {
			err = red.Publish("x", "", false, false, rabbit.Publishing{DeliveryMode: rabbit.Persistent, Body: []byte(bodies[i])})
		}
		flooded <- err
	}()
	says(t, next(t, blocked).Reason, "vhost 'red' has reached its limit on the disk")
	n.until("both ends are full", func() bool { return b.limit("red", "disk").Used >= 50_000 && a.limit("red", "disk").Used >= 45_000 })

	blue.publish("x", "", numbered(20)...)
	b.connectTo("blue").expect("q", numbered(20)...)
	if used := b.limit("red", "disk").Used; used > 60_000 {
		t.Errorf("the destination holds %v bytes", used)
	}
	b.connectTo("red").expect("q", bodies...)
	check(t, next(t, flooded))
}

func TestVhostsShareNoNamesOrDataAcrossSites(t *testing.T) {
	t.Parallel()
	n, all := start(t, sites("a", "b")+tenants)
	a, b := all[0], all[1]
	members := map[string]<-chan rabbit.Delivery{}
	for _, vhost := range []string{"red", "blue"} {
		c := b.connectTo(vhost)
		c.declare("$share/s", rabbit.Table{"x-subscription-topic": "k"})
		members[vhost] = c.consume("$share/s", 10)
	}
	n.until("the subscriptions are known", func() bool { return len(a.Status().Subscriptions) == 2 })
	for _, vhost := range []string{"red", "blue"} {
		c := a.connectTo(vhost)
		c.declare("answers", nil)
		c.publishWith("amq.topic", "k", rabbit.Table{"x-ferry-retain": true, "x-ferry-dedupe-id": "same"}, vhost)
		equal(t, "accepted", c.accepted(c.offer("x", "", rabbit.Publishing{ReplyTo: "answers"})), true)
	}
	for vhost, other := range map[string]string{"red": "blue", "blue": "red"} {
		equal(t, "the subscription's message", string(next(t, members[vhost]).Body), vhost)
		replyTo := b.connectTo(vhost).take("q").ReplyTo
		b.connectTo(other).publish("", replyTo, "from the wrong vhost")
		b.connectTo(vhost).publish("", replyTo, vhost)
	}
	n.settle()
	for _, vhost := range []string{"red", "blue"} {
		a.connectTo(vhost).expect("answers", vhost)
		c := b.connectTo(vhost)
		c.declare("late", nil)
		check(t, c.QueueBind("late", "#", "amq.topic", false, rabbit.Table{"x-ferry-retained": true}))
		c.expect("late", vhost)
		equal(t, "further messages of the subscription", len(members[vhost]), 0)
	}
	var lanes []string
	for _, lane := range b.Status().Backlogs[0].Lanes {
		lanes = append(lanes, lane.Lane)
	}
	says(t, lanes, "~reply@red", "~reply@blue")
}

func TestATenantThatFloodsALinkLeavesOthersTheirTurn(t *testing.T) {
	t.Parallel()
	n, all := start(t, sites("a", "b")+tenants+`link = [{ between = ["a", "b"], bandwidth = "256kbit" }]`)
	a, b := all[0], all[1]
	noise := make([]byte, 10_000)
	var flood []string // over a minute of the link
	for range 200 {
		_, _ = rand.Read(noise)
		flood = append(flood, string(noise))
	}
	a.connectTo("red").publish("x", "", flood...)
	n.until("the flood flows", func() bool { return b.limit("red", "disk").Used > 0 })
	a.connectTo("blue").publish("x", "", numbered(20)...)
	b.connectTo("blue").expect("q", numbered(20)...)
	if left := a.sent("b").Messages; left < 100 {
		t.Errorf("only %d of the flood were left when the other tenant's messages had come", left)
	}
}

func TestPatternsFullOfHashesEndEverywhere(t *testing.T) {
	t.Parallel()
	pattern, miss := strings.Repeat("#.a.", 60)+"b", strings.Repeat("a.", 126)+"c"
	hit := strings.Repeat("a.", 126) + "b"
	n, all := start(t, sites("a", "b")+fmt.Sprintf(`federation = [{ exchange = "amq.topic", across = "*", keys = [%q, "#.#.#.c"], demand = true }]
		shovel = [{ from = { site = "a", exchange = "amq.topic", key = %[1]q }, to = { site = "b", queue = "shovelled" } }]
		queue = [{ name = "shovelled", at = "b" }, { name = "declared", at = "b", bind = [{ exchange = "amq.topic", key = %[1]q }] }]`, pattern))
	a, b := all[0].connect(), all[1].connect()
	b.bind("bound", "amq.topic", pattern)
	device := all[1].device("d").listen(strings.Repeat("+/", 126) + "b/#")
	for _, key := range []string{miss, hit} {
		a.publishWith("amq.topic", key, rabbit.Table{"x-ferry-retain": true}, key)
	}
	n.settle()
	b.declare("late", nil)
	check(t, b.QueueBind("late", pattern, "amq.topic", false, rabbit.Table{"x-ferry-retained": true}))
	for _, queue := range []string{"shovelled", "declared", "bound", "late"} {
		b.expect(queue, hit)
	}
	device.gets(strings.ReplaceAll(hit, ".", "/") + "=" + hit)
}
