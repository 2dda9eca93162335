package node_test

import (
	"crypto/tls"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	rabbit "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
)

// In these rules FAR stands for the outside broker, which site a dials.
const (
	outsideBase = `
queue = [{ name = "in" }, { name = "out" }, { name = "seen", bind = [{ exchange = "amq.topic" }] }]
`
	queueIn     = "[[shovel]]\nname = 'in'\nfrom = { FAR, queue = 'source' }\nto = { site = 'b', queue = 'in' }\n"
	queueOut    = "[[shovel]]\nname = 'out'\nfrom = { site = 'b', queue = 'out' }\nto = { FAR, queue = 'target' }\n"
	exchangeIn  = "[[shovel]]\nname = 'in'\nfrom = { FAR, exchange = 'amq.topic', key = '#' }\nto = { site = 'b', exchange = 'amq.topic' }\n"
	exchangeOut = "[[shovel]]\nname = 'out'\nfrom = { site = 'b', exchange = 'amq.topic' }\nto = { FAR, exchange = 'amq.topic' }\n"
	outStandIn  = "amq.shovel.out"
)

func (g *gateway) topology(rules string) string {
	return sites("a", "b") + outsideBase + strings.ReplaceAll(rules, "FAR", fmt.Sprintf("site = 'a', uri = 'amqp://%s'", g.address))
}

func startWithOutside(t *testing.T, rules string) (far *gateway, a, b *site) {
	t.Parallel()
	far = newGateway(t, nil)
	far.connect().declare("source", nil)
	far.connect().declare("target", nil)
	_, all := start(t, far.topology(rules))
	all[0].awaitOutside()
	return far, all[0], all[1]
}

func (s *site) awaitOutside() {
	s.t.Helper()
	s.network.until("the outside ends work", func() bool { return !s.hasProblem("outside-down") })
}

func (s *site) awaitProblem(code, text string) {
	s.t.Helper()
	s.network.until(code+" says "+text, func() bool {
		return slices.ContainsFunc(s.Status().Problems, func(p federation.Problem) bool { return string(p.Code) == code && strings.Contains(p.Message, text) })
	})
}

func (s *site) awaitEmpty(queue string) {
	s.t.Helper()
	s.network.until(queue+" is empty", func() bool { q := s.queue(queue); return q.Ready+q.Waiting+q.Unacked == 0 })
}

// expectAtLeastOnce allows repeats, so long as the first copies are in order.
func (c *client) expectAtLeastOnce(queue string, want ...string) {
	c.t.Helper()
	for at := 0; at < len(want); {
		switch got := string(c.take(queue).Body); {
		case got == want[at]:
			at++
		case !slices.Contains(want[:at], got):
			c.t.Fatalf("%s gave %q before %q", queue, got, want[at])
		}
	}
}

func TestOutsideEndsCarryEveryProperty(t *testing.T) {
	far, _, b := startWithOutside(t, queueIn+queueOut)
	sent := rabbit.Publishing{
		ContentType: "a/b", ContentEncoding: "gzip", Priority: 3, CorrelationId: "c", ReplyTo: "r", Expiration: "600000", MessageId: "m",
		Timestamp: time.Unix(1e9, 0), Type: "t", UserId: "guest", AppId: "app", Body: []byte(strings.Repeat("large", 2<<20)),
		Headers: rabbit.Table{
			"void": nil, "bool": true, "i8": int8(-1), "u8": uint8(1), "i16": int16(-2), "u16": uint16(2), "i32": int32(-3), "u32": uint32(3), "i64": int64(-4),
			"f32": float32(1.5), "f64": 2.5, "text": "é", "bytes": []byte{0, 255}, "decimal": rabbit.Decimal{Scale: 2, Value: -5}, "time": time.Unix(5, 0),
			"nested": rabbit.Table{"list": []any{"x", rabbit.Table{"y": int32(1)}}},
		},
	}
	there, here := far.connect(), b.connect()
	there.offer("", "source", sent)
	here.offer("", "out", sent)
	for replyTo, d := range map[string]rabbit.Delivery{"amq.reply.a/r": here.take("in"), "r": there.take("target")} {
		maps.DeleteFunc(d.Headers, func(name string, _ any) bool { return name == "x-ferry-origin" || name == "x-ferry-path" })
		equal(t, "delivery mode", d.DeliveryMode, rabbit.Persistent)
		equal(t, "the body is intact", string(d.Body) == string(sent.Body), true)
		got := rabbit.Publishing{
			ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, Priority: d.Priority, CorrelationId: d.CorrelationId, ReplyTo: unsealed(d.ReplyTo),
			Expiration: d.Expiration, MessageId: d.MessageId, Timestamp: d.Timestamp, Type: d.Type, UserId: d.UserId, AppId: d.AppId, Headers: d.Headers,
		}
		want := sent
		if want.Body, want.ReplyTo = nil, replyTo; !reflect.DeepEqual(got, want) {
			t.Errorf("got  %+v\nwant %+v", got, want)
		}
	}
}

func TestOutsideEndsOutlastRestarts(t *testing.T) {
	far, a, b := startWithOutside(t, queueIn+queueOut)
	bodies := numbered(2400)
	for round, some := range slices.Collect(slices.Chunk(bodies, 600)) {
		far.connect().publish("", "source", some...)
		b.connect().publish("", "out", some...)
		switch round {
		case 0:
			far.stop()
			a.awaitProblem("outside-down", `shovel "in" cannot receive from`)
			a.awaitProblem("outside-down", `shovel "out" cannot send to`)
			far.start()
			far.open()
		case 1:
			a.restart()
		case 2:
			b.restart()
		}
	}
	b.connect().expectAtLeastOnce("in", bodies...)
	far.connect().expectAtLeastOnce("target", bodies...)
	far.awaitEmpty("source")
	a.awaitEmpty(outStandIn)
	a.awaitOutside()
}

func TestOutsideEndsLetGoOnlyWhenAcknowledged(t *testing.T) {
	far, a, b := startWithOutside(t, queueIn+queueOut)
	bodies := numbered(300)
	far.loseRequests.Store(true)
	far.connect().publish("", "source", bodies...)
	b.connect().publish("", "out", bodies...)
	b.awaitReady("in", 256)
	a.network.until("all wait for confirms", func() bool { q := a.queue(outStandIn); return q.Unacked > 0 && q.Ready+q.Unacked == len(bodies) })
	equal(t, "in the outside queue", far.queue("source").Ready, len(bodies)-256)
	a.stop() // with the outside broker silent
	far.shut()
	far.open()
	a.start()
	b.connect().expect("in", slices.Concat(bodies[:256], bodies)...)
	far.connect().expect("target", bodies...)
}

func TestOutboundWaitsForAMissingOrFullQueue(t *testing.T) {
	far, a, b := startWithOutside(t, queueOut)
	there, bodies := far.connect(), numbered(20)
	there.delete("target")
	b.connect().publish("", "out", bodies...)
	a.awaitProblem("outside-down", `it has no queue "target"`)
	there.declare("target", rabbit.Table{"x-max-length": 10, "x-overflow": "reject-publish"})
	a.awaitProblem("outside-down", "refused a message")
	far.awaitReady("target", 10)
	there.expect("target", bodies...)
	a.awaitOutside()
}

func TestOutboundWaitsForAnExchangeAndParksWhatItCannotRoute(t *testing.T) {
	far, a, b := startWithOutside(t, "")
	a.apply(far.topology(strings.Replace(exchangeOut, "FAR, exchange = 'amq.topic'", "FAR, exchange = 'x'", 1)), false)
	a.awaitProblem("outside-down", "no exchange 'x'")
	far.shut()
	there, here := far.connect(), b.connect()
	for _, kind := range []string{"wanted", "other", "wanted"} {
		here.publishWith("amq.topic", "k", rabbit.Table{"kind": kind}, "same")
	}
	check(t, there.ExchangeDeclare("x", "headers", true, false, false, false, nil))
	check(t, there.QueueBind("target", "", "x", false, rabbit.Table{"kind": "wanted"}))
	a.awaitReady(outStandIn, 3)
	far.open()
	a.awaitEmpty(outStandIn)
	there.expect("target", "same", "same")
	a.awaitParked(1)
	there.bind("target", "x", "")
	_, err := a.ReplayParked(t.Context(), node.ParkedFilter{})
	check(t, err)
	equal(t, "the replayed message", there.take("target").Headers["kind"], "other")
}

func TestInboundFollowsADeletedQueue(t *testing.T) {
	far, a, b := startWithOutside(t, queueIn)
	there := far.connect()
	there.delete("source")
	a.awaitProblem("outside-down", "no queue 'source'")
	there.declare("source", nil)
	there.publish("", "source", "back")
	b.connect().expect("in", "back")
	a.awaitOutside()
}

func TestInboundStopsAtAFullBacklog(t *testing.T) {
	far, a, b := startWithOutside(t, queueIn+"backlog = { max_bytes = '2kB' }\n")
	a.network.cut(a, b)
	bodies := numbered(600)
	far.connect().publish("", "source", bodies...)
	a.awaitProblem("backlog-full", "")
	if held := a.sent("b").Messages; held > 100 || far.queue("source").Ready < 200 {
		t.Errorf("the lane holds %d, and the outside queue %+v", held, far.queue("source"))
	}
	a.network.heal(a, b)
	b.connect().expect("in", bodies...)
}

func TestTwoWayOutsideShovelsDoNotLoop(t *testing.T) {
	far, a, b := startWithOutside(t, exchangeIn+exchangeOut)
	there, here := far.connect(), b.connect()
	there.bind("seen", "amq.topic", "#")
	// An echo of either would come ahead of the next round's messages.
	for _, body := range numbered(3) {
		here.publish("amq.topic", "ours", body)
		equal(t, "key there", there.take("seen").RoutingKey, "ours")
		there.publish("amq.topic", "theirs", body)
		equal(t, "keys here", []string{here.take("seen").RoutingKey, here.take("seen").RoutingKey}, "[ours theirs]")
		equal(t, "key there", there.take("seen").RoutingKey, "theirs")
	}
	a.network.settle()
	a.awaitEmpty(outStandIn)
	far.awaitEmpty("ferry.test.a.in")
	there.expect("seen")
	here.expect("seen")
}

func TestShovelBetweenTwoOutsideEnds(t *testing.T) {
	far, _, _ := startWithOutside(t, "[[shovel]]\nfrom = { FAR, exchange = 'amq.fanout' }\nto = { FAR, queue = 'target' }\n")
	far.connect().publish("amq.fanout", "", numbered(10)...)
	far.connect().expect("target", numbered(10)...)
}

func TestInboundExchangeCollectsWhileAwayAndFollowsItsKey(t *testing.T) {
	far, a, b := startWithOutside(t, strings.Replace(exchangeIn, "'#'", "'old'", 1))
	there, here := far.connect(), b.connect()
	a.stop()
	there.publish("amq.topic", "old", "while away")
	a.start()
	here.expect("seen", "while away")
	far.awaitEmpty("ferry.test.a.in")
	a.apply(far.topology(strings.Replace(exchangeIn, "'#'", "'new'", 1)), false)
	a.awaitOutside()
	there.publish("amq.topic", "old", "unwanted")
	there.publish("amq.topic", "new", "wanted")
	here.expect("seen", "wanted")
}

func TestStagedMessagesOutlastTheirShovel(t *testing.T) {
	far, a, b := startWithOutside(t, queueOut)
	far.shut()
	a.awaitProblem("outside-down", "")
	b.connect().publish("", "out", "1", "2")
	a.awaitReady(outStandIn, 2)
	_, err := a.Apply(t.Context(), a.sign(far.topology("")), false)
	equal(t, "removing the shovel", err, node.ErrStranded)
	a.apply(far.topology(""), true)
	a.restart()
	a.awaitProblem("outside-stranded", "holds 2 messages")
	equal(t, "a removed end is down", a.hasProblem("outside-down"), false)

	far.open()
	a.apply(far.topology(queueOut), false)
	far.connect().expect("target", "1", "2")
	a.awaitEmpty(outStandIn)
	a.apply(far.topology(""), true)
	a.network.until("the stand-in is gone", func() bool { return a.queue(outStandIn).Name == "" })
}

func TestOutsideSecretsAreReadAtEachDial(t *testing.T) {
	t.Parallel()
	server, ours, stranger := newCredential(t), newCredential(t), newCredential(t)
	far := newGateway(t, &tls.Config{Certificates: []tls.Certificate{server.Certificate}, ClientCAs: ours.pool, ClientAuth: tls.RequireAndVerifyClientCert})
	far.connect().declare("target", nil)
	end := fmt.Sprintf("site = 'a', uri = 'amqps://guest@%s', password_file = 'password', ca_file = 'ca.pem', cert_file = 'me.pem', key_file = 'me.key'", far.address)
	_, all := start(t, far.topology(strings.Replace(queueOut, "FAR", end, 1)))
	a := all[0]
	all[1].connect().publish("", "out", "secure")

	a.awaitProblem("outside-down", "cannot read its password_file")
	for name, content := range map[string][]byte{"password": []byte("s3cret"), "ca.pem": stranger.certPEM, "me.pem": ours.certPEM, "me.key": ours.keyPEM} {
		a.install(name, content)
	}
	a.awaitProblem("outside-down", "unknown authority")
	a.install("ca.pem", server.certPEM)
	a.awaitProblem("outside-down", "ACCESS_REFUSED")
	equal(t, "status shows the password", strings.Contains(fmt.Sprint(a.Status()), "s3cret"), false)
	a.install("password", []byte("guest\r\n"))
	far.connect().expect("target", "secure")
}
