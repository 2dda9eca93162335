package amqp091

import (
	"testing"

	rabbit "github.com/rabbitmq/amqp091-go"
)

// These tests hold corners of RabbitMQ's behaviour that the differential test in simulations/interop brought to light.

func TestReturnHidesBCC(t *testing.T) {
	u := startSite(t).connect()
	returns := u.NotifyReturn(make(chan rabbit.Return, 1))
	check(t, u.Publish("", "absent", true, false, rabbit.Publishing{Headers: rabbit.Table{"BCC": []any{"secret"}, "kept": "yes"}}))
	headers := receive(t, returns).Headers
	equal(t, "BCC", headers["BCC"], nil)
	equal(t, "other header", headers["kept"], "yes")
}

func TestHeadersStayATableWithoutBCC(t *testing.T) {
	u := startSite(t).connect()
	u.declare("q", nil)
	check(t, u.Publish("", "q", false, false, rabbit.Publishing{Headers: rabbit.Table{"BCC": []any{"secret"}}}))
	if headers := u.get("q").Headers; headers == nil || len(headers) > 0 {
		t.Errorf("the headers are %#v, want an empty table", headers)
	}
}

func TestRequeuedMessageMustFitTheLimits(t *testing.T) {
	for limit, reason := range map[string]string{"x-max-length": "maxlen", "x-message-ttl": "expired"} {
		u := startSite(t).connect()
		u.declare("dead", nil)
		u.declare("q", rabbit.Table{limit: 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
		deliveries, dead := u.consume("q"), u.consume("dead")
		u.send("", "q", "once")
		check(t, receive(t, deliveries).Reject(true))
		equal(t, "reason", receive(t, dead).Headers["x-first-death-reason"], any(reason))
	}
}

// A durable queue serves its first consumer only after an fsync, which must not use up a message's time.
func TestNewConsumerGetsAMessageWithNoTimeToLive(t *testing.T) {
	u := startSite(t).connect()
	for range 20 {
		queue := must(u.QueueDeclare("", true, true, false, false, rabbit.Table{"x-message-ttl": 0})).Name
		deliveries := must(u.Consume(queue, "", true, false, false, true, nil))
		check(t, u.Publish("", queue, false, false, rabbit.Publishing{}))
		receive(t, deliveries)
	}
}

func TestRequeuedMessagesAreCountedPastTheLimit(t *testing.T) {
	u := startSite(t).connect()
	u.declare("q", rabbit.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
	u.send("", "q", "first")
	first := u.get("q")
	u.send("", "q", "second")
	check(t, first.Reject(true))
	equal(t, "ready", must(u.inspect("q")).Messages, 2)
}

func TestOnlyARealBindingIsLocked(t *testing.T) {
	s := startSite(t)
	owner, other := s.connect(), s.connect()
	must(owner.QueueDeclare("q", false, false, true, false, nil))
	check(t, owner.QueueBind("q", "bound", "amq.direct", false, nil))
	check(t, other.QueueUnbind("q", "unbound", "amq.direct", nil))
	wantRefusal(t, other.QueueUnbind("q", "bound", "amq.direct", nil), 405, "RESOURCE_LOCKED")
}

func TestOverflowDropsTheSameMessageWhateverWaitsForTheDisk(t *testing.T) {
	bodies := []string{"low", "high"} // by priority
	for _, mode := range []uint8{rabbit.Transient, rabbit.Persistent} {
		for first := range uint8(2) {
			u := startSite(t).connect()
			u.declare("dead", nil)
			u.declare("q", rabbit.Table{"x-max-length": 1, "x-max-priority": 1, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
			check(t, u.Publish("", "q", false, false, rabbit.Publishing{Body: []byte(bodies[first]), Priority: first}))
			check(t, u.Publish("", "q", false, false, rabbit.Publishing{Body: []byte(bodies[1-first]), Priority: 1 - first, DeliveryMode: mode}))
			equal(t, "dropped", string(receive(t, u.consume("dead")).Body), "low")
		}
	}
}

func TestConsumersKeepTheirTurnsAsOthersComeAndGo(t *testing.T) {
	u := startSite(t).connect()
	u.declare("q", nil)
	consumers := map[rune]<-chan rabbit.Delivery{}
	join := func(tag rune) { consumers[tag] = must(u.Consume("q", string(tag), true, false, false, false, nil)) }
	turns := func(tags string) {
		for _, tag := range tags {
			u.send("", "q", "work")
			receive(t, consumers[tag])
		}
	}
	join('a')
	turns("a")
	join('b')
	turns("a")
	join('c')
	turns("bacb")
	check(t, u.Cancel("b", false))
	turns("aca")
}
