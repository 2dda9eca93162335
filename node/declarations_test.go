package node_test

import (
	"errors"
	"strings"
	"testing"

	rabbit "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node"
)

func TestDeclarationsAreComparedByEffect(t *testing.T) {
	t.Parallel()
	_, s := start(t, sites("a")+`
		exchange = [{ name = "pidbox", type = "direct", client_arguments = { alternate-exchange = "gone" } }]
		queue = [
			{ name = "plain" }, { name = "brief", durability = "transient", auto_delete = true }, { name = "log", type = "stream", max_age = "7d" },
			{ name = "short", max_length = 5, client_arguments = { x-max-length = 50, x-plugin = "*" } },
		]`)
	const durable = `{"durable":true,"arguments":`
	s[0].manage("", `
		PUT exchanges/%2F/pidbox {"type":"direct","durable":false,"auto_delete":true} => 204
		PUT exchanges/%2F/pidbox {"type":"direct","arguments":{"alternate-exchange":"gone"}} => 204
		PUT exchanges/%2F/pidbox {"type":"direct","arguments":{"alternate-exchange":"other"}} => 400 alternate-exchange
		PUT exchanges/%2F/pidbox {"type":"fanout"} => 400 'type'
		PUT queues/%2F/plain `+durable+`{"x-overflow":"reject-publish","x-max-priority":0,"x-delivery-limit":-1,"x-dispatch":"round-robin","x-durability":"sync"}} => 204
		PUT queues/%2F/plain `+durable+`{"x-max-priority":1}} => 400 x-max-priority
		PUT queues/%2F/plain {"durable":false} => 400 'durable'
		PUT queues/%2F/plain {"durable":true,"auto_delete":true} => 400 'auto_delete'
		PUT queues/%2F/brief {"durable":false,"auto_delete":true} => 204
		PUT queues/%2F/log `+durable+`{"x-queue-type":"stream","x-max-age":"168h"}} => 204
		PUT queues/%2F/log `+durable+`{"x-queue-type":"classic"}} => 400 x-queue-type
		PUT queues/%2F/log `+durable+`{"x-queue-type":"quorum"}} => 400 x-queue-type
		PUT queues/%2F/short `+durable+`{"x-max-length":5,"x-overflow":"reject-publish-dlx"}} => 204
		PUT queues/%2F/short `+durable+`{"x-max-length":5,"x-overflow":"drop-head"}} => 400 x-overflow
		PUT queues/%2F/short `+durable+`{"x-max-length":6}} => 400 x-max-length
		GET queues/%2F/log?columns=arguments => 200 {"x-max-age":"7D","x-queue-type":"stream"}
		GET queues/%2F/short?columns=arguments => 200 {"x-max-length":50,"x-queue-type":"classic"}
		GET definitions => 200 {"x-max-length":5,"x-overflow":"reject-publish","x-queue-type":"classic"}`)
	s[0].connect().declare("short", rabbit.Table{"x-max-length": int16(50), "x-plugin": "on"})
}

func TestAQuorumQueueKeepsTransientMessages(t *testing.T) {
	t.Parallel()
	_, s := start(t, sites("a")+`queue = [{ name = "typed", type = "quorum" }, { name = "asked" }, { name = "classic" }]`)
	a := s[0]
	a.connect().declare("asked", rabbit.Table{"x-queue-type": "quorum"})
	a.restart() // it must stay a quorum queue, although the topology does not say so
	for _, queue := range []string{"typed", "asked", "classic"} {
		a.manage("", `POST exchanges/%2F/amq.default/publish {"routing_key":"`+queue+`","payload":"m","payload_encoding":"string","properties":{}} => 200`)
	}
	a.restart()
	equal(t, "messages kept", []int{a.queue("typed").Ready, a.queue("asked").Ready, a.queue("classic").Ready}, []int{1, 1, 0})
}

func TestArgumentsAreEchoedAsDeclared(t *testing.T) {
	t.Parallel()
	const queue, exchange = `{"owner":{"teams":["a",1]},"x-max-age":"168h","x-queue-leader-locator":"balanced","x-queue-type":"stream"}`, `{"owner":"a","x-dedupe":false}`
	s := standalone(t)
	s.manage("", `
		PUT queues/%2F/q {"durable":true,"arguments":`+queue+`} => 201
		PUT exchanges/%2F/x {"durable":true,"arguments":`+exchange+`} => 201`)
	s.restart()
	s.manage("", "GET queues/%2F/q => 200 "+queue+"\nGET exchanges/%2F/x => 200 "+exchange+"\nGET definitions => 200 "+queue)
}

func TestAnExportKeepsWhatRabbitMQRefusesApart(t *testing.T) {
	t.Parallel()
	from, to := standalone(t), standalone(t)
	from.connect().declare("q", rabbit.Table{"x-delivery-limit": 3})
	from.connect().declare("", nil)
	from.manage("", `GET definitions => 200 "queues":[{"arguments":{"x-queue-type":"classic"},"auto_delete":false,"durable":true,"ferry_arguments":{"x-delivery-limit":3},"name":"q","vhost":"/"}]`)
	_, export := from.request("", "GET /api/definitions", "")
	to.manage("", "POST definitions "+strings.TrimSpace(export)+` => 204
		GET queues/%2F/q => 200 "x-delivery-limit":3`)
}

func TestATemporaryQueueOfTheTopologyGoesAndComesBack(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a")+`queue = [{ name = "q", auto_delete = true, bind = { exchange = "amq.fanout" } }, { name = "idle", expires = "1ms" }]`)
	a, reader := s[0], s[0].connect()
	reader.consume("q", 1)
	check(t, reader.Close())
	n.until("both are deleted", func() bool { return len(a.Status().Queues) == 0 })
	equal(t, "a problem", a.hasProblem("queue-missing"), false)
	c := a.connect()
	c.declare("q", nil)
	c.publish("amq.fanout", "", "back")
	equal(t, "ready", a.queue("q").Ready, 1)
}

func TestAQueueInUseBecomesAStreamOnceItIsIdle(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a")+`queue = [{ name = "q" }]`)
	a, stream := s[0], sites("a")+`queue = [{ name = "q", type = "stream" }]`
	a.connect().publish("", "q", "held")
	_, err := a.Apply(t.Context(), a.sign(stream), false)
	equal(t, "refused", errors.Is(err, node.ErrStranded), true)
	a.apply(stream, true)
	a.restart()
	equal(t, "reported", a.hasProblem("queue-type-pending"), true)
	a.apply(stream+"\n# another change", false)
	equal(t, "the message", string(a.connect().take("q").Body), "held")
	n.until("the change is made", func() bool { return !a.hasProblem("queue-type-pending") })
	a.manage("", `GET queues/%2F/q => 200 "type":"stream"`)
}
