package node_test

import (
	"net/http"
	"strings"
	"testing"

	rabbit "github.com/rabbitmq/amqp091-go"
)

func TestARetiredSiteRefusesWhatCouldNeverLeaveIt(t *testing.T) {
	t.Parallel()
	whole := sites("a", "b") + `
		federation = [{ exchange = "amq.fanout", from = "b", to = "a" }]
		shovel = [{ from = { site = "b", queue = "out" }, to = { site = "a", queue = "in" } }]
		queue = [{ name = "out", at = "b" }, { name = "local", at = "b" }, { name = "in", at = "a", bind = [{ exchange = "amq.fanout" }] }]`
	n, s := start(t, whole)
	a, b := s[0], s[1]
	_, err := a.Apply(t.Context(), a.sign(sites("a")), true)
	check(t, err)
	n.until("b knows", func() bool { return b.hasProblem("site-retired") })
	for range 2 {
		for _, target := range []string{`"exchange": "amq.fanout"`, `"queue": "out"`} {
			status, answer := b.request("", "POST /api/v1/publish", "{"+target+"}")
			equal(t, answer, status != http.StatusOK && strings.Contains(answer, "retired"), true)
		}
		c := b.connect()
		c.publish("", "local", "stays")
		closed := c.NotifyClose(make(chan *rabbit.Error, 1))
		c.offer("amq.fanout", "", rabbit.Publishing{})
		reason := next(t, closed).Reason
		equal(t, reason, strings.Contains(reason, "retired"), true)
		b.restart()
	}
	equal(t, "messages for a", b.sent("a").Accepted, 0)

	a.apply(whole, false)
	n.until("b is back", func() bool { return !b.hasProblem("site-retired") })
	b.connect().publish("amq.fanout", "", "again")
	a.connect().expect("in", "again")
}
