package node_test

import (
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"
	rabbit "github.com/rabbitmq/amqp091-go"
)

// isRefused checks that a publish closes the channel for want of a permission.
func (c *client) isRefused(exchange, key string, headers rabbit.Table, want string) {
	c.t.Helper()
	closed := c.NotifyClose(make(chan *rabbit.Error, 1))
	check(c.t, c.Publish(exchange, key, false, false, rabbit.Publishing{Headers: headers}))
	expectCode(c.t, next(c.t, closed), rabbit.AccessRefused, want)
}

func TestOneShopsFridgeCannotSpeakForAnothers(t *testing.T) {
	t.Parallel()
	_, s := start(t, sites("a", "b")+`queue = [{ name = "all", bind = [{ exchange = "amq.topic", key = "#" }] }]`+userEntry("boss", allRights)+
		userEntry("fridge", `configure = '^own$'
write = '^(amq\.topic|own)$'
read = '^(amq\.topic|own)$'
topics = [{ exchange = "amq.topic", write = '^{site}\.{username}\.', read = '^{site}\.' }]`))
	a := s[0]
	a.logIn("fridge").publish("amq.topic", "a.fridge.t", "over AMQP")
	a.logIn("fridge").isRefused("amq.topic", "b.fridge.t", nil, "topic 'b.fridge.t'")
	a.logIn("fridge").isRefused("amq.topic", "a.oven.t", nil, "topic 'a.oven.t'")
	a.logIn("fridge").isRefused("amq.topic", "a.fridge.t", rabbit.Table{"CC": []any{"b.fridge.t"}}, "topic 'b.fridge.t'")
	s[1].logIn("fridge").publish("amq.topic", "b.fridge.t", "at its own site")

	reader := a.logIn("fridge")
	reader.declare("own", nil)
	reader.bind("own", "amq.topic", "a.#")
	expectCode(t, reader.QueueBind("own", "#", "amq.topic", false, nil), rabbit.AccessRefused, "topic '#'")

	device, _, err := a.deviceWith(&paho.Connect{ClientID: "d", CleanStart: true, UsernameFlag: true, Username: "fridge", PasswordFlag: true, Password: []byte(testPassword)})
	check(t, err)
	device.send(&paho.Publish{Topic: "a/fridge/t", QoS: 1, Payload: []byte("over MQTT")})
	if _, err := device.Publish(t.Context(), &paho.Publish{Topic: "b/fridge/t", QoS: 1, Payload: []byte("forged")}); err == nil {
		t.Error("an MQTT client published as another site")
	}
	a.logIn("boss").expect("all", "over AMQP", "over MQTT")
}

func TestKeysThatAUserMayNotWriteCannotBePassedOn(t *testing.T) {
	t.Parallel()
	const everyName = "configure = '.*'\nwrite = '.*'\nread = '.*'\n"
	s := configured(t, t.TempDir(), userEntry("fridge", everyName+`topics = [{ exchange = "amq.topic", write = '^(?!admin\.)' }, { exchange = "later", write = '^own\.' }]`)+
		userEntry("reader", everyName+`topics = [{ exchange = "amq.topic", write = '.*', read = '^own\.' }]`))
	for user, refused := range map[string]bool{"fridge": true, "reader": false} {
		for _, onward := range []string{"amq.topic", "later"} {
			_, dead := s.logIn(user).QueueDeclare("", false, false, true, false, rabbit.Table{"x-dead-letter-exchange": onward, "x-dead-letter-routing-key": "admin.open"})
			alternate := s.logIn(user).ExchangeDeclare(user+onward, "fanout", false, false, false, false, rabbit.Table{"alternate-exchange": onward})
			bound := s.logIn(user).ExchangeBind(onward, "", "amq.fanout", false, nil)
			for way, err := range map[string]error{"dead letters": dead, "an alternate exchange": alternate, "a binding": bound} {
				if got := err != nil && strings.Contains(err.Error(), "every topic"); got != refused {
					t.Errorf("%s reaches %s by %s: %v", user, onward, way, err)
				}
			}
		}
	}
}

func TestAServiceMayReplyAndReachNothingElse(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+strings.Replace(serviceAtB, "queue = [", "queue = [{ name = 'answers' }, { name = 'payments' }, ", 1)+
		userEntry("asker", "write = '^ask$'\nread = '^answers$'")+userEntry("worker", "reply = true\nread = '^requests$'"))
	worker := s[1].logIn("worker")
	alsoPayments := rabbit.Table{"CC": []any{"payments"}}
	for _, at := range s {
		asker := at.logIn("asker")
		direct, directReplies := asker.listenForReplies(directReplyTo)
		for _, replyTo := range []string{"answers", direct, "payments"} {
			asker.ask(replyTo, replyTo)
			worker.send("", worker.take("requests").ReplyTo, rabbit.Publishing{Body: []byte("re: " + replyTo), Headers: alsoPayments})
		}
		equal(t, "named reply", string(asker.take("answers").Body), "re: answers")
		equal(t, "direct reply", string(next(t, directReplies).Body), "re: "+direct)
	}
	s[1].logIn("worker").isRefused("", "payments", nil, "amq.default")

	s[1].logIn("asker").ask("answers", "before a restart")
	request := worker.take("requests")
	s[1].restart()
	s[1].logIn("worker").answer(request)
	s[1].logIn("asker").expect("answers", "re: before a restart")
	n.settle()
	equal(t, "payments", s[0].queue("payments").Ready+s[1].queue("payments").Ready, 0)
}

func TestAServiceMayReplyOnALoneBroker(t *testing.T) {
	t.Parallel()
	s := configured(t, t.TempDir(), userEntry("asker", allRights)+userEntry("worker", "reply = true\nread = '^requests$'"))
	asker, worker := s.logIn("asker"), s.logIn("worker")
	asker.declare("requests", nil)
	asker.declare("answers", nil)
	asker.send("", "requests", rabbit.Publishing{ReplyTo: "answers", Body: []byte("question")})
	worker.answer(worker.take("requests"))
	asker.expect("answers", "re: question")
	worker.isRefused("", "answers", nil, "amq.default")
}
