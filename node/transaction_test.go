package node_test

import (
	"errors"
	"testing"

	rabbit "github.com/rabbitmq/amqp091-go"
)

const outToTwoSites = `
exchange = [{ name = "out", type = "fanout" }, { name = "scarce", type = "fanout" }]
queue = [{ name = "in", at = "a" }, { name = "results", bind = [{ exchange = "out" }, { exchange = "scarce" }] }]
federation = [
  { exchange = "out", from = "a", to = ["b", "c"] },
  { exchange = "scarce", from = "a", to = "c", backlog = { max_bytes = "1KiB", overflow = "reject" } },
]
`

// stage opens a transaction that acknowledges the head of "in", and publishes to each exchange.
func stage(s *site, body string, exchanges ...string) (*rabbit.Channel, rabbit.Delivery) {
	s.t.Helper()
	channel, err := s.connect().connection.Channel()
	check(s.t, err)
	check(s.t, channel.Tx())
	job, found, err := channel.Get("in", false)
	equal(s.t, "a job", []any{found, err}, []any{true, nil})
	check(s.t, job.Ack(false))
	for _, exchange := range exchanges {
		check(s.t, channel.Publish(exchange, "", false, false, rabbit.Publishing{DeliveryMode: rabbit.Persistent, Body: []byte(body)}))
	}
	check(s.t, channel.Qos(0, 0, false)) // its answer shows that the node has read the rest
	return channel, job
}

func TestATransactionReachesOtherSitesOnlyByItsCommit(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b", "c")+outToTwoSites)
	a := s[0]
	a.connect().publish("", "in", "job")
	untouched := func(when string) {
		t.Helper()
		in := a.queue("in")
		equal(t, "jobs, results and messages sent "+when, []any{in.Ready + in.Unacked, a.queue("results").Ready, a.sent(anySite).Accepted}, "[1 0 0]")
	}

	channel, _ := stage(a, "rolled back", "out")
	untouched("before the commit")
	check(t, channel.TxRollback())
	check(t, channel.TxCommit())
	untouched("after a rollback")
	check(t, channel.Close())

	stage(a, "left open", "out")
	a.restart()
	untouched("after a restart")

	s[2].stop()
	channel, job := stage(a, "committed", "out", "out")
	equal(t, "redelivered", job.Redelivered, true)
	check(t, channel.TxCommit())
	a.restart()
	s[2].start()
	n.settle()
	a.connect().expect("in")
	for _, each := range s {
		each.connect().expect("results", "committed", "committed")
	}
}

func TestAFullBacklogFailsTheWholeTransaction(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b", "c")+outToTwoSites)
	s[2].stop()
	local, large := s[0].connect(), string(make([]byte, 900))
	local.publish("", "in", "job")
	local.publish("scarce", "", large)
	local.expect("results", large)

	channel, _ := stage(s[0], large, "out", "scarce")
	var refusal *rabbit.Error
	if err := channel.TxCommit(); !errors.As(err, &refusal) || refusal.Code != rabbit.PreconditionFailed {
		t.Fatalf("the commit gave %v", err)
	}
	local.expect("in", "job")
	local.expect("results")
	s[2].start()
	n.settle()
	s[1].connect().expect("results")
	s[2].connect().expect("results", large)
}

func TestAResendCrossesTheLinkOnce(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b", "c")+outToTwoSites)
	for range 2 {
		c := s[0].connect()
		c.publishWith("out", "", rabbit.Table{"x-ferry-producer": "p", "x-ferry-sequence": 1}, "by sequence")
		c.publishWith("out", "", rabbit.Table{"x-ferry-dedupe-id": "id"}, "by id")
		n.settle()
		s[0].restart()
	}
	far := s[1].connect()
	for _, body := range []string{"by sequence", "by id"} {
		got := far.take("results")
		equal(t, "body and headers", []any{string(got.Body), got.Headers}, []any{body, "map[x-ferry-origin:a x-ferry-path:[a b]]"})
	}
	far.expect("results")
}
