package node_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"
	rabbit "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node"
)

const federatedTopic = "[[federation]]\nexchange = 'amq.topic'\nacross = '*'\n"

func (s *site) awaitMetrics(lines ...string) {
	s.t.Helper()
	for _, line := range lines {
		s.network.until(s.name+" shows "+line, func() bool {
			_, text := s.request("", "GET /metrics", "")
			return strings.Contains(text, "\n"+line+"\n")
		})
	}
}

func TestMetricsFollowAnOutageAndTheSiteStaysReady(t *testing.T) {
	t.Parallel()
	_, both := start(t, sites("a", "b")+federatedTopic+"[[queue]]\nname = 'q'\nat = 'b'\nbind = [{ exchange = 'amq.topic', key = '#' }]\n")
	a, b := both[0], both[1]
	b.stop()
	a.connect().publish("amq.topic", "k", "1", "2")
	a.awaitMetrics(`ferry_link_up{peer="b"} 0`, `ferry_backlog_messages{to="b"} 2`, "ferry_published_total 2", `ferry_connections{protocol="amqp"} 1`, "ferry_ready 1")
	status, _ := a.request("", "GET /readyz", "")
	equal(t, "readiness with the link down", status, http.StatusOK)
	b.start()
	a.awaitMetrics(`ferry_link_up{peer="b"} 1`, `ferry_backlog_messages{to="b"} 0`, `ferry_backlog_delivered_total{to="b"} 2`)
	b.awaitMetrics(`ferry_queue_messages{queue="q",state="ready",vhost="/"} 2`, "ferry_arrived_total 2")
}

func TestANodeAtItsDiskLimitIsHealthyButNotReady(t *testing.T) {
	t.Parallel()
	s := standalone(t)
	check(t, s.SetLimit(t.Context(), "", "disk", "1MiB"))
	c := s.connect()
	c.declare("q", nil)
	c.publish("", "q", strings.Repeat("x", 2<<20))
	waiting := c.offer("", "q", rabbit.Publishing{})
	s.network.until("the publisher shows as blocked", func() bool {
		_, answer := s.request("", "GET /api/connections", "")
		return strings.Contains(answer, `"state":"blocked"`)
	})
	for path, want := range map[string]int{"/healthz": 200, "/readyz": 503, "/api/health/checks/alarms": 503} {
		status, _ := s.request("", "GET "+path, "")
		equal(t, path, status, want)
	}
	s.awaitMetrics("ferry_ready 0")
	s.manage("", "DELETE queues/%2F/q/contents => 204")
	c.accepted(waiting)
	s.awaitMetrics("ferry_ready 1")
}

func TestAStormOfBadClientsIsSummarised(t *testing.T) {
	t.Parallel()
	const clients = 200
	var log bytes.Buffer
	started, err := node.Start(node.Config{Dir: t.TempDir(), Standalone: true, AMQP: "127.0.0.1:0", HTTP: "127.0.0.1:0", Logger: slog.New(slog.NewTextHandler(&log, nil))})
	check(t, err)
	s := &site{Node: started, t: t}
	defer s.stop()
	for range clients {
		_, err := rabbit.Dial("amqp://" + s.Status().Listeners.AMQP + "/absent")
		equal(t, "a refusal", err != nil, true)
	}
	s.stop()
	summary := regexp.MustCompile(`closing an AMQP connection.* repeated=(\d+)`).FindStringSubmatch(log.String())
	if summary == nil || strings.Count(log.String(), "\n") > 20 {
		t.Fatalf("the log is\n%s", &log)
	}
	repeated, _ := strconv.Atoi(summary[1])
	equal(t, "the refusals that are told of", repeated+strings.Count(log.String(), "closing an AMQP")-1, clients)
}

func TestTheLogLevelChangesWhileRunning(t *testing.T) {
	t.Parallel()
	s := standalone(t)
	s.manage("", `
		PUT v1/log-level {"level":"debug"} => 200 {"level":"debug"}
		PUT v1/log-level {"level":"loud"} => 400 debug, info
		PUT v1/log-level {} => 400
		GET v1/log-level => 200 {"level":"debug"}`)
	equal(t, "the level", s.LogLevel(), slog.LevelDebug)
}

func TestTraceHeadersPassUntouched(t *testing.T) {
	t.Parallel()
	trace := letter{
		"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
		"tracestate":  "shop=A1,hub@ferry=x y", "baggage": "till=7;tag, city=S%C3%A3o%20Paulo",
	}
	var asHTTP []string
	table, user, frame := rabbit.Table{}, paho.UserProperties{}, letter{"destination": "/topic/t"}
	for name, value := range trace {
		asHTTP, table[name], frame[name] = append(asHTTP, name, value), value, value
		user.Add(name, value)
	}
	_, both := start(t, sites("a", "b")+federatedTopic)
	a, b := both[0], both[1]
	c := b.connect()
	for _, queue := range []string{"amqp", "http"} {
		c.declare(queue, nil)
		c.bind(queue, "amq.topic", "t")
	}
	device, stomp := b.device("in").listen("t"), b.stomp().subscribe("/topic/t")
	post := func(path, body string) func() {
		return func() {
			status, answer := a.request("", "POST /api/"+path, body, asHTTP...)
			equal(t, answer, status, http.StatusOK)
		}
	}
	for from, send := range map[string]func(){
		"AMQP": func() { a.connect().publishWith("amq.topic", "t", table, "") },
		"MQTT": func() {
			a.device("out").send(&paho.Publish{Topic: "t", QoS: 1, Properties: &paho.PublishProperties{User: user}})
		},
		"STOMP":      func() { a.stomp().send("SEND", frame, "") },
		"HTTP":       post("v1/publish", `{"exchange": "amq.topic", "key": "t"}`),
		"raw HTTP":   post("v1/exchanges/amq.topic/messages?key=t", ""),
		"management": post("exchanges/%2F/amq.topic/publish", `{"routing_key": "t", "payload": "", "payload_encoding": "string"}`),
	} {
		send()
		var polled struct {
			Messages []struct{ Headers map[string]any }
		}
		b.callAPI("POST", "/queues/http/poll?lease=1h&wait="+patience.String(), nil, &polled)
		viaAMQP, viaMQTT := c.take("amqp").Headers, next(t, device.inbox).Properties.User
		viaSTOMP, _ := stomp.expect("MESSAGE")
		for name, value := range trace {
			got := []any{viaAMQP[name], viaMQTT.Get(name), viaSTOMP[name], polled.Messages[0].Headers[name]}
			equal(t, name+" from "+from, got, []any{value, value, value, value})
		}
	}
}

func TestARequestsTraceYieldsToTheMessagesAndIsNoPartOfARetry(t *testing.T) {
	t.Parallel()
	s := standalone(t)
	c := s.connect()
	c.declare("q", nil)
	for span, want := range []string{`"stored":1`, `"duplicates":1`} {
		_, answer := s.request("", "POST /api/v1/publish", `{"queue": "q"}`, "Idempotency-Key", "k", "traceparent", fmt.Sprint(span), "baggage", "a=1", "baggage", "b=2")
		equal(t, answer, strings.Contains(answer, want), true)
	}
	equal(t, "the first try's headers", c.take("q").Headers, rabbit.Table{"traceparent": "0", "baggage": "a=1,b=2"})
	s.request("", "POST /api/v1/publish", `{"queue": "q", "headers": {"traceparent": "own"}}`, "traceparent", "other", "tracestate", "other=1")
	equal(t, "the message's own", c.take("q").Headers, rabbit.Table{"traceparent": "own"})
}
