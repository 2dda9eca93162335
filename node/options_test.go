package node_test

import (
	"errors"
	"maps"
	"strings"
	"testing"

	rabbit "github.com/rabbitmq/amqp091-go"
)

const everyOption = `
exchange = [
  { name = "x", type = "direct", alternate = "rest", delayed = true, dedupe = true },
  { name = "rest", type = "headers", internal = true },
]
[[queue]]
name = "log"
type = "stream"
max_age = "7d"
max_bytes = "1MiB"
bind = [{ exchange = "rest", headers = { n = 1, kind = "a" }, match = "any" }]
[[queue]]
name = "jobs"
max_length = 1
overflow = "reject-dead-letter"
dead_letter = ""
dead_letter_key = "solo"
max_priority = 9
delivery_limit = 3
dispatch = "random"
group_by = "user"
durability = "transient"
[[queue]]
name = "solo"
single_active_consumer = true
dedupe = true
`

func expectCode(t *testing.T, err error, code int, mention string) {
	t.Helper()
	var refusal *rabbit.Error
	if !errors.As(err, &refusal) || refusal.Code != code || !strings.Contains(refusal.Reason, mention) {
		t.Errorf("got %v, want %d about %s", err, code, mention)
	}
}

func TestAClientDeclaresTheTopologysQueuesAgain(t *testing.T) {
	t.Parallel()
	_, s := start(t, sites("a")+everyOption)
	others := rabbit.Table{
		"x-queue-type": "quorum", "x-max-age": "1D", "x-max-length-bytes": 1, "x-max-length": 2, "x-overflow": "reject-publish",
		"x-dead-letter-exchange": "x", "x-dead-letter-routing-key": "log", "x-max-priority": 8, "x-delivery-limit": 4,
		"x-dispatch": "first-come", "x-group-by": "shop", "x-durability": "sync", "x-single-active-consumer": false, "x-dedupe": false,
	}
	for queue, arguments := range map[string]rabbit.Table{
		"log":  {"x-queue-type": "stream", "x-max-age": "7D", "x-max-length-bytes": 1 << 20},
		"solo": {"x-single-active-consumer": true, "x-dedupe": true},
		"jobs": {
			"x-max-length": 1, "x-overflow": "reject-publish-dlx", "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "solo",
			"x-max-priority": 9, "x-delivery-limit": 3, "x-dispatch": "random", "x-group-by": "user", "x-durability": "transient",
		},
	} {
		s[0].connect().declare(queue, nil)
		s[0].connect().declare(queue, arguments)
		for name := range arguments {
			changed := maps.Clone(arguments)
			if changed[name] = others[name]; name == "x-queue-type" {
				delete(changed, "x-max-age")
			}
			_, err := s[0].connect().QueueDeclare(queue, true, false, false, false, changed)
			expectCode(t, err, rabbit.PreconditionFailed, name)
		}
	}
	s[0].connect().declare("solo", rabbit.Table{"x-queue-type": "quorum"})

	declare := func(kind string, arguments rabbit.Table) error {
		return s[0].connect().ExchangeDeclare("x", kind, true, false, false, false, arguments)
	}
	check(t, declare("direct", nil))
	check(t, declare("x-delayed-message", rabbit.Table{"x-delayed-type": "direct", "alternate-exchange": "rest", "x-dedupe": true}))
	expectCode(t, declare("direct", rabbit.Table{"alternate-exchange": "other"}), rabbit.PreconditionFailed, "alternate-exchange")
}

func TestTheTopologysOptionsTakeEffect(t *testing.T) {
	t.Parallel()
	_, s := start(t, sites("a")+everyOption)
	c := s[0].connect()
	for range 2 {
		c.send("x", "", rabbit.Publishing{MessageId: "1", Headers: rabbit.Table{"n": int8(1)}, Body: []byte("matched")})
		c.send("", "solo", rabbit.Publishing{MessageId: "1", Body: []byte("once")})
	}
	c.publishWith("x", "", rabbit.Table{"n": 2}, "unmatched")
	c.publishWith("x", "", rabbit.Table{"kind": "a", "x-delay": 3_600_000}, "delayed")
	equal(t, "the stream", []any{s[0].queue("log").Ready, s[0].queue("log").Delayed, c.replay("log", 0, 1)}, "[1 1 [matched]]")

	c.publish("", "jobs", "fits")
	equal(t, "refused", c.refused("", "jobs", "surplus"), true)
	active := s[0].connect().consume("solo", 0)
	s[0].connect().consume("solo", 0)
	c.publish("", "solo", "third", "fourth")
	for _, want := range []string{"once", "surplus", "third", "fourth"} {
		equal(t, "the active consumer's message", string(next(t, active).Body), want)
	}

	closed := c.NotifyClose(make(chan *rabbit.Error, 1))
	check(t, c.Publish("rest", "", false, false, rabbit.Publishing{}))
	expectCode(t, next(t, closed), rabbit.AccessRefused, "internal")
	s[0].restart()
	s[0].connect().expect("jobs")
}

func TestApplyingAnOptionKeepsTheQueuesMessages(t *testing.T) {
	t.Parallel()
	_, s := start(t, sites("a")+`queue = [{ name = "jobs" }]`)
	c := s[0].connect()
	c.publish("", "jobs", "old")
	s[0].apply(sites("a")+`queue = [{ name = "jobs", max_priority = 5 }]`, false)
	for _, body := range []string{"urgent", "also urgent"} {
		c.send("", "jobs", rabbit.Publishing{Priority: 5, Body: []byte(body)})
	}
	equal(t, "first", string(c.take("jobs").Body), "urgent")
	s[0].apply(sites("a")+`queue = [{ name = "jobs" }]`, false)
	s[0].restart()
	s[0].connect().expectSet("jobs", "old", "also urgent")
}

func TestDurabilitySettings(t *testing.T) {
	c, err := loadSettings(t, "durability = 'relaxed'\nsync_delay = '2s'\nsync_bytes = '1MiB'\n")
	equal(t, "settings", []any{c.Durability, c.SyncDelay, c.SyncBytes, err}, "[relaxed 2s 1048576 <nil>]")
	for _, line := range []string{
		"durability = 'fast'", "durability = true", "sync_delay = '0s'", "sync_delay = '61s'", "sync_delay = 5", "sync_bytes = '0B'", "sync_bytes = 5",
	} {
		if _, err := loadSettings(t, "\n"+line); err == nil || !strings.Contains(err.Error(), "node.toml:2: ") {
			t.Errorf("%s gave %v", line, err)
		}
	}
}
