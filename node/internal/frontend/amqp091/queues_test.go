package amqp091

import (
	"strconv"
	"strings"
	"testing"

	rabbit "github.com/rabbitmq/amqp091-go"
)

func TestCompetingConsumersTakeTurnsWithinTheirPrefetch(t *testing.T) {
	s := startSite(t)
	a, b := s.connect(), s.connect()
	a.declare("q", nil)
	check(t, a.Qos(2, 0, false))
	check(t, b.Qos(2, 0, false))
	inboxes := []<-chan rabbit.Delivery{a.consume("q"), b.consume("q")}
	a.send("", "q", "0", "1", "2", "3", "4", "5", "6")
	for i := range 4 {
		equal(t, "body", string(receive(t, inboxes[i%2]).Body), strconv.Itoa(i))
	}
	check(t, b.Ack(2, true))
	equal(t, "after the ack", string(receive(t, inboxes[1]).Body)+string(receive(t, inboxes[1]).Body), "45")
	a.holds("q", "6")
}

func TestGlobalPrefetchIsSharedByTheChannel(t *testing.T) {
	u := startSite(t).connect()
	u.declare("q", nil)
	check(t, u.Qos(1, 0, true))
	u.send("", "q", "held", "ready")
	receive(t, u.consume("q"))
	u.consume("q")
	u.another().holds("q", "ready")
}

func TestUnackedMessagesComeBackInOrder(t *testing.T) {
	for name, giveUp := range map[string]func(user) error{
		"channel closes":    user.Close,
		"connection closes": func(u user) error { return u.conn.Close() },
		"recover":           func(u user) error { return u.Recover(true) }, //nolint:staticcheck // deprecated, but older programs use it
		"nack":              func(u user) error { return u.Nack(3, true, true) },
	} {
		t.Run(name, func(t *testing.T) {
			s := startSite(t)
			u := s.connect()
			u.declare("q", nil)
			u.send("", "q", "a", "b", "c")
			u.get("q")
			check(t, u.get("q").Ack(false))
			u.get("q")
			inbox := s.connect().consume("q")
			check(t, giveUp(u))
			for _, want := range []string{"a", "c"} {
				delivery := receive(t, inbox)
				equal(t, "body", string(delivery.Body), want)
				equal(t, "redelivered", delivery.Redelivered, true)
			}
		})
	}
}

func TestRestartKeepsOnlyWhatIsDurableAndPersistent(t *testing.T) {
	s := startSite(t)
	u := s.connect()
	check(t, u.ExchangeDeclare("kept", "topic", true, false, false, false, nil))
	check(t, u.ExchangeDeclare("gone", "topic", false, false, false, false, nil))
	arguments := rabbit.Table{"x-max-length": 10}
	u.declare("kept", arguments)
	must(u.QueueDeclare("gone", false, false, false, false, nil))
	check(t, u.QueueBind("kept", "a.#", "kept", false, nil))
	u.send("kept", "a.b", "acked", "unacked", "ready")
	check(t, u.Publish("kept", "a.b", false, false, rabbit.Publishing{Body: []byte("transient")}))
	check(t, u.get("kept").Ack(false))
	u.get("kept")
	closed := u.conn.NotifyClose(make(chan *rabbit.Error, 1))

	s.restart()
	wantRefusal(t, receive(t, closed), 320, "CONNECTION_FORCED - ")
	u = s.connect()
	u.declare("kept", arguments)
	u.send("kept", "a.c", "new")
	first := u.get("kept")
	equal(t, "first", string(first.Body), "unacked")
	equal(t, "redelivered", first.Redelivered, true)
	u.holds("kept", "ready", "new")
	wantRefusal(t, second(u.another().inspect("gone")), 404, "NOT_FOUND")
	wantRefusal(t, u.ExchangeDeclarePassive("gone", "", false, false, false, false, nil), 404, "NOT_FOUND")
}

func TestExclusiveAndAutoDeleteQueuesGoAway(t *testing.T) {
	s := startSite(t)
	owner, other := s.connect(), s.connect()
	private := must(owner.QueueDeclare("", false, false, true, false, nil)).Name
	equal(t, "server-named", strings.HasPrefix(private, "amq.gen-"), true)
	wantRefusal(t, second(other.another().inspect(private)), 405, "RESOURCE_LOCKED")

	must(owner.QueueDeclare("auto", false, true, false, false, nil))
	must(owner.Consume("auto", "tag", false, true, false, false, nil))
	wantRefusal(t, second(other.another().Consume("auto", "", false, false, false, false, nil)), 403, "ACCESS_REFUSED")
	check(t, owner.Cancel("tag", false))
	wantRefusal(t, second(other.another().inspect("auto")), 404, "NOT_FOUND")

	check(t, owner.conn.Close())
	wantRefusal(t, second(other.inspect(private)), 404, "NOT_FOUND")
}

func TestDeletingAQueueCancelsItsConsumers(t *testing.T) {
	u := startSite(t).connect()
	u.declare("q", nil)
	cancelled := u.NotifyCancel(make(chan string, 1))
	must(u.Consume("q", "tag", false, false, false, false, nil))
	must(u.QueueDelete("q", false, false, false))
	equal(t, "cancelled", receive(t, cancelled), "tag")
}

func TestEmptyNameMeansTheLastQueueAndNoWaitIsSilent(t *testing.T) {
	u := startSite(t).connect()
	check(t, u.ExchangeDeclare("x", "direct", false, false, false, true, nil))
	must(u.QueueDeclare("q", false, false, false, true, nil))
	check(t, u.QueueBind("", "", "x", true, nil))
	check(t, u.ExchangeBind("x", "q", "amq.direct", true, nil))
	u.send("x", "q", "purged")
	must(u.QueuePurge("", true))
	u.send("amq.direct", "q", "a", "b", "c")
	check(t, u.ExchangeUnbind("x", "q", "amq.direct", true, nil))
	check(t, u.ExchangeDelete("x", false, true))
	first := u.get("")
	equal(t, "first", string(first.Body), "a")
	equal(t, "left", first.MessageCount, 2)
	equal(t, "purged", must(u.QueuePurge("", false)), 2)
	u.send("", "q", "d")
	equal(t, "deleted", must(u.QueueDelete("", false, false, false)), 1)
}

func TestDeadLettering(t *testing.T) {
	for name, c := range map[string]struct {
		arguments  rabbit.Table
		expiration string
		reason     string
	}{
		"queue ttl":   {rabbit.Table{"x-message-ttl": 1}, "", "expired"},
		"message ttl": {rabbit.Table{}, "1", "expired"},
		"length":      {rabbit.Table{"x-max-length": 1}, "", "maxlen"},
		"bytes":       {rabbit.Table{"x-max-length-bytes": 1500}, "", "maxlen"},
		"reject":      {rabbit.Table{}, "", "rejected"},
	} {
		t.Run(name, func(t *testing.T) {
			u := startSite(t).connect()
			c.arguments["x-dead-letter-exchange"], c.arguments["x-dead-letter-routing-key"] = "", "dead"
			u.declare("q", c.arguments)
			u.declare("dead", nil)
			for _, id := range []string{"old", "new"} {
				check(t, u.Publish("", "q", false, false, rabbit.Publishing{MessageId: id, Expiration: c.expiration, Body: make([]byte, 1000)}))
			}
			if c.reason == "rejected" {
				check(t, u.get("q").Reject(false))
			}
			dead := receive(t, u.consume("dead"))
			death := dead.Headers["x-death"].([]any)[0].(rabbit.Table)
			equal(t, "message", dead.MessageId+dead.Expiration, "old")
			equal(t, "death", [3]any{death["reason"], death["queue"], death["count"]}, [3]any{c.reason, "q", int64(1)})
			if c.reason != "expired" {
				equal(t, "survivor", u.get("q").MessageId, "new")
			}
		})
	}
}

func TestRefusals(t *testing.T) {
	s := startSite(t)
	s.connect().declare("q", rabbit.Table{"x-queue-type": "classic", "x-queue-mode": "lazy", "owner": "me"})
	declare := func(name string, value any) func(user) error {
		return func(u user) error {
			return second(u.QueueDeclare("q", true, false, false, false, rabbit.Table{name: value}))
		}
	}
	exchange := func(name, kind string, arguments rabbit.Table) func(user) error {
		return func(u user) error { return u.ExchangeDeclare(name, kind, true, false, false, false, arguments) }
	}
	publish := func(exchange string, immediate bool, message rabbit.Publishing) func(user) error {
		return func(u user) error { return u.Publish(exchange, "q", false, immediate, message) }
	}
	for _, c := range []struct {
		code int
		text string
		do   func(user) error
	}{
		{403, "ACCESS_REFUSED - exchange name 'amq.x'", exchange("amq.x", "topic", nil)},
		{404, "NOT_FOUND - no exchange 'x' in vhost '/'", publish("x", false, rabbit.Publishing{})},
		{404, "NOT_FOUND - no queue 'x' in vhost '/'", func(u user) error { return second(u.Consume("x", "", false, false, false, false, nil)) }},
		{404, "NOT_FOUND - no previously declared queue", func(u user) error { return second(u.QueuePurge("", false)) }},
		{406, "PRECONDITION_FAILED - inequivalent arg 'type'", exchange("amq.topic", "direct", nil)},
		{406, "PRECONDITION_FAILED - unknown exchange type", exchange("x", "odd", nil)},
		{406, "PRECONDITION_FAILED - invalid arg 'alternate-exchange'", exchange("x", "topic", rabbit.Table{"alternate-exchange": 5})},
		{406, "PRECONDITION_FAILED - inequivalent arg 'x-max-length'", declare("x-max-length", 5)},
		{406, "PRECONDITION_FAILED - invalid arg 'x-max-length'", declare("x-max-length", "5")},
		{406, "PRECONDITION_FAILED - invalid arg 'x-message-ttl'", declare("x-message-ttl", -1)},
		{406, "PRECONDITION_FAILED - invalid arg 'x-queue-type'", declare("x-queue-type", "heap")},
		{406, "PRECONDITION_FAILED - invalid arg 'x-overflow'", declare("x-overflow", []any{})},
		{406, "PRECONDITION_FAILED - invalid arg 'x-consumer-timeout' for queue 'q'", declare("x-consumer-timeout", "soon")},
		{406, "PRECONDITION_FAILED - unknown delivery tag 7", func(u user) error { return u.Ack(7, false) }},
		{406, "PRECONDITION_FAILED - user_id property set to 'root'", publish("", false, rabbit.Publishing{UserId: "root", Body: []byte("x")})},
		{406, "PRECONDITION_FAILED - invalid expiration", publish("", false, rabbit.Publishing{Expiration: "soon"})},
		{530, "NOT_ALLOWED - attempt to reuse consumer tag", func(u user) error {
			must(u.Consume("q", "tag", false, false, false, false, nil))
			return second(u.Consume("q", "tag", false, false, false, false, nil))
		}},
		{540, "NOT_IMPLEMENTED - immediate=true", publish("", true, rabbit.Publishing{})},
		{540, "NOT_IMPLEMENTED - active=false", func(u user) error { return u.Flow(false) }},
		{406, "PRECONDITION_FAILED - channel is not transactional", user.TxCommit},
	} {
		t.Run(c.text, func(t *testing.T) {
			u := s.connect()
			closed := u.NotifyClose(make(chan *rabbit.Error, 1))
			_ = c.do(u) // some of these do not wait for an answer
			wantRefusal(t, receive(t, closed), c.code, c.text)
			equal(t, "connection survives", second(u.conn.Channel()) == nil, c.code < 500)
		})
	}
	s.connect().holds("q")
}

func TestLogin(t *testing.T) {
	address := startSite(t).address()
	conn := must(rabbit.DialConfig("amqp://"+address, rabbit.Config{SASL: []rabbit.Authentication{&rabbit.AMQPlainAuth{Username: "guest", Password: "guest"}}}))
	equal(t, "version", conn.Properties["version"], "1.2.3")
	check(t, conn.Close())
	wantRefusal(t, second(rabbit.Dial("amqp://guest:wrong@"+address)), 403, "")
	wantRefusal(t, second(rabbit.Dial("amqp://"+address+"/elsewhere")), 530, "NOT_ALLOWED - vhost elsewhere not found")
}
