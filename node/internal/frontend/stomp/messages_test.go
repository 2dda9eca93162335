package stomp

import (
	"strings"
	"testing"
)

func sends(destination string, bodies ...string) (frames []string) {
	for _, body := range bodies {
		frames = append(frames, "SEND|destination:"+destination+"||"+body)
	}
	return frames
}

func TestDestinations(t *testing.T) {
	s := start(t)
	from, to := s.connect(), s.connect()
	for _, each := range [][3]string{
		{"/queue/a%2Fb", "/queue/a%2Fb", "/queue/a%2Fb"},
		{"/amq/queue/a%2Fb", "/amq/queue/a%2fb", "/queue/a%2Fb"},
		{"/topic/x.#", "/exchange/amq.topic/x.y.é", "/topic/x.y.%C3%A9"},
		{"/exchange/amq.direct/100%", "/exchange/amq.direct/100%25", "/exchange/amq.direct/100%25"},
		{"/exchange/amq.fanout", "/exchange/amq.fanout", "/exchange/amq.fanout"},
	} {
		large := strings.Repeat(each[0], 20_000)
		to.do("SUBSCRIBE|id:s|destination:" + each[0])
		from.send(sends(each[1], large)...)
		to.expect("MESSAGE", "subscription:s", "destination:"+each[2], "BODY:"+large, "ack:")
		to.do("UNSUBSCRIBE|id:s")
	}
	equal(t, s.queues(), map[string]int{"a/b": 0})
}

func TestMessagesArePersistentUnlessTheySayOtherwise(t *testing.T) {
	s := start(t)
	s.connect().do("SEND|destination:/queue/q|persistent:false||gone", "SEND|destination:/queue/q||kept")
	s.restart()
	p := s.connect()
	p.do("SUBSCRIBE|id:1|destination:/queue/q")
	p.expect("MESSAGE", "BODY:kept", "persistent:true", "redelivered:false")
}

func TestAckModes(t *testing.T) {
	s := start(t)
	p := s.connect()
	p.do(append(sends("/queue/a", "1", "2", "3", "4"), sends("/queue/b", "x", "y")...)...)
	p.do("SUBSCRIBE|id:b|destination:/queue/b|ack:client-individual")
	b := p.hears("x", "y")
	p.do("SUBSCRIBE|id:a|destination:/queue/a|ack:client|prefetch-count:3")
	a := p.hears("1", "2", "3")
	p.quiet()
	p.send("ACK|id:" + a[1])
	a = p.hears("4")
	equal(t, s.queues(), map[string]int{"a": 2, "b": 2})
	p.send("NACK|id:" + a[0])
	p.expect("MESSAGE", "BODY:3", "redelivered:true")
	p.hears("4")

	p.do("UNSUBSCRIBE|id:b", "ACK|id:"+b[1])
	equal(t, s.queues()["b"], 1)
	p.send("ACK|id:" + b[1])
	p.fails("settled that message already")
	p = s.connect()
	p.do("SUBSCRIBE|id:b|destination:/queue/b")
	p.send("ACK|id:" + p.expect("MESSAGE", "BODY:x", "redelivered:true")["message-id"])
	p.fails("needs no ACK")
}

func TestHeadersShapeQueues(t *testing.T) {
	s := start(t)
	p := s.connect()
	p.do("SUBSCRIBE|id:dead|destination:/queue/dead")
	p.do("SUBSCRIBE|id:q|destination:/queue/q|ack:client|x-dead-letter-exchange:|x-dead-letter-routing-key:dead")
	p.send("SEND|destination:/queue/q||1") // takes the queue as it is
	p.send("NACK|requeue:false|id:" + p.hears("1")[0])
	p.expect("MESSAGE", "subscription:dead", "x-first-death-reason:rejected")

	const limited = "SEND|destination:/queue/small|x-max-length:1|x-overflow:reject-publish|receipt:"
	p.send(limited+"1", limited+"2", limited+"3")
	p.expect("RECEIPT", "receipt-id:1")
	p.fails("no room", "receipt-id:2")
	p = s.connect()
	p.send("SUBSCRIBE|id:1|destination:/queue/small|x-max-length:2")
	p.fails("inequivalent")

	p = s.connect()
	p.do("SEND|destination:/queue/log|x-queue-type:stream||a", "SEND|destination:/queue/log||b")
	p.do("SUBSCRIBE|id:1|destination:/amq/queue/log|ack:client|prefetch-count:5|x-stream-offset:offset=1")
	p.expect("MESSAGE", "BODY:b", "x-stream-offset:1")
	must(must(s.core.Connect("/")).DeleteQueue("log", false, false))
	p.fails("Server cancelled subscription")
}

func TestSelectors(t *testing.T) {
	s := start(t)
	from, to := s.connect(), s.connect()
	for _, destination := range []string{"/topic/t", "/queue/q"} {
		to.do("SUBSCRIBE|id:1|selector:price > 10 AND code = '007'|destination:" + destination)
		from.do("SEND|price:9|code:007|destination:"+destination+"||cheap", "SEND|price:15|code:007|destination:"+destination+"||dear")
		to.hears("dear")
		to.quiet()
		left := 0
		for _, count := range s.queues() {
			left += count
		}
		equal(t, left, map[string]int{"/topic/t": 0, "/queue/q": 1}[destination])
		to.do("UNSUBSCRIBE|id:1")
	}
}

func TestDurableSubscriptions(t *testing.T) {
	s := start(t)
	const subscribe = "SUBSCRIBE|id:mine|destination:/topic/t.*|durable:true|auto-delete:false|selector:"
	s.connect().do(subscribe + "n > 1")
	s.restart()
	p := s.connect()
	p.do("SEND|destination:/topic/t.a|n:1||1", "SEND|destination:/topic/t.a|n:2||2")
	p.do(subscribe + "n < 2")
	p.hears("2")
	p.do("UNSUBSCRIBE|id:mine", "SEND|destination:/topic/t.a|n:3||3", "SEND|destination:/topic/t.a|n:0||0")
	p.do(subscribe + "n < 2")
	p.hears("0")
	p.do("UNSUBSCRIBE|id:mine|durable:true")
	equal(t, s.queues(), map[string]int{})

	p.do(subscribe)
	p.do("DISCONNECT")
	s.connect().do("UNSUBSCRIBE|id:mine|destination:/topic/t.*|persistent:true")
	equal(t, s.queues(), map[string]int{})
}

func TestSharedSubscriptions(t *testing.T) {
	s := start(t)
	const join = "SUBSCRIBE|id:1|shared-subscription:audit|durable:true|ack:client|prefetch-count:1|destination:/topic/"
	first, second, other := s.connect(), s.connect(), s.connect()
	first.do(join + "t.#")
	second.do(join + "t.#")
	other.do(sends("/topic/t.a", "1", "2")...)
	first.hears("1")
	held := second.hears("2")
	other.do(join+"u", "UNSUBSCRIBE|id:1", "UNSUBSCRIBE|id:1|shared-subscription:audit|durable:true|destination:/topic/u")
	first.send("UNSUBSCRIBE|id:1|durable:true")
	first.fails("another member is active")
	second.send("ACK|id:" + held[0])
	second.hears("1")
	second.do("UNSUBSCRIBE|id:1|durable:true")
	equal(t, s.queues(), map[string]int{})
}

func TestStreamFilters(t *testing.T) {
	c := start(t).connect()
	const send = "SEND|destination:/queue/s|x-queue-type:stream|x-stream-filter-value:"
	c.do(send+"eu", send+"us", send+"asia")
	c.send("SUBSCRIBE|id:1|destination:/amq/queue/s|ack:client|prefetch-count:9|x-stream-offset:first|x-stream-filter:eu,asia|x-consumer-timeout:60000")
	c.expect("MESSAGE", "x-stream-filter-value:eu")
	c.expect("MESSAGE", "x-stream-filter-value:asia")
}

func TestReplies(t *testing.T) {
	s := start(t)
	asker, service := s.connect(), s.connect()
	service.do("SUBSCRIBE|id:1|destination:/queue/ask")
	asker.do("SUBSCRIBE|id:queue|destination:/queue/answers", "SUBSCRIBE|id:topic|destination:/topic/answers")
	var temporary string
	for _, each := range [][2]string{{"/queue/answers", "queue"}, {"answers", "queue"}, {"/topic/answers", "topic"}, {"/temp-queue/t", "/temp-queue/t"}} {
		asker.send("SEND|destination:/queue/ask|reply-to:" + each[0])
		temporary = service.expect("MESSAGE", spellingHeader+":")["reply-to"]
		if strings.HasSuffix(each[0], "/answers") {
			equal(t, temporary, each[0])
		}
		service.send(sends(temporary, "42")...)
		asker.expect("MESSAGE", "BODY:42", "subscription:"+each[1])
	}
	asker.do("DISCONNECT")
	service.do(sends(temporary, "too late")...)
	equal(t, s.queues(), map[string]int{"ask": 0, "answers": 0})
}

func TestTransactions(t *testing.T) {
	s := start(t)
	p := s.connect()
	p.do(sends("/queue/in", "1", "2")...)
	p.do("SUBSCRIBE|id:1|destination:/queue/in|ack:client")
	ids := p.hears("1", "2")
	work := func(id, more string) []string {
		in := "|transaction:" + id
		return []string{"BEGIN" + in, "ACK|id:" + ids[1] + in, "ACK|id:" + ids[0] + in, "SEND|destination:/queue/out" + more + in + "||" + id}
	}
	p.do(append(work("a", ""), work("b", "")...)...)
	p.do("SEND|destination:/queue/plain", "ABORT|transaction:a")
	equal(t, s.queues(), map[string]int{"in": 2, "plain": 1})
	p.do("COMMIT|transaction:b")
	equal(t, s.queues(), map[string]int{"in": 0, "plain": 1, "out": 1})

	p.send(sends("/queue/in", "3", "4")...)
	ids = p.hears("3", "4")
	p.send(append(work("c", ""), "SEND|destination:/queue/full|x-max-length:0|x-overflow:reject-publish|transaction:c", "COMMIT|transaction:c|receipt:c")...)
	p.fails("nothing was committed", "receipt-id:c")
	s.restart()
	equal(t, s.queues(), map[string]int{"in": 2, "plain": 1, "out": 1, "full": 0})
}
