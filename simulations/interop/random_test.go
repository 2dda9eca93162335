//go:build interop

package interop

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// A random script must have one right outcome, so it stays clear of races inside RabbitMQ:
//
//   - A connection has one channel and one consumer, so two queues never compete for its delivery tags.
//   - Consumers have distinct priorities, so the choice among them is fixed.
//   - Dead letters go to queues that nothing else feeds, and only connection 4 reads those.
//   - The only TTLs are zero and an hour.
//   - No delivery is held while a queue is declared: requeueing one from a deleted namesake can crash RabbitMQ's queue.
//
// It also stays clear of testdata/differences.txtar:
//
//   - Where queues may refuse a message, none reaches two queues, and there are no transactions or retries.
//   - Where messages have a CC or BCC header, no queue has a dead-letter routing key. BCC repeats no other key.
//   - A transaction either settles deliveries, or publishes without priorities.
//   - A cancelled consumer's tag is not used again, and a queue with a TTL of zero has no length limit.
//
// The fixed scripts cover what all this leaves out.
const (
	randomSteps = 100
	undertaker  = 4
)

var (
	liveQueues  = []string{"a", "b", "c"}
	deadQueues  = []string{"a-dead", "b-dead"}
	exchanges   = []string{"x", "y", "z"}
	routingKeys = []string{"a", "b", "a.b", "a.b.c", "b.c", "", "a..c"}
	patterns    = []string{"a", "b", "c", "a.b", "", "#", "*", "a.#", "*.b", "#.c", "a.*.c", "#.b.#", "*.*"}
)

type generator struct {
	*rand.Rand
	script strings.Builder
	// options holds the latest declaration of each name, so that most redeclarations are equivalent.
	options   map[string]string
	bindings  []string
	consumers map[int]int // how many each connection has started
	messages  int
	refusing  bool // full queues may refuse messages
	copying   bool // messages may have CC and BCC
}

func randomScript(seed uint64) string {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), options: map[string]string{}, consumers: map[int]int{}}
	g.refusing, g.copying = seed%4 == 0, seed%4 == 1
	g.add(undertaker, "exchange.declare exchange=dlx type=fanout")
	g.add(undertaker, "queue.declare queue=a-dead", only(!g.refusing && !g.copying, "x-dead-letter-exchange= x-dead-letter-routing-key=a"))
	g.add(undertaker, "queue.bind queue=a-dead exchange=dlx")
	g.add(undertaker, "queue.declare queue=b-dead", g.maybe(30, "x-max-priority=3"))
	for _, name := range exchanges {
		g.declareExchange(1, name, true)
	}
	for _, name := range liveQueues {
		g.declareQueue(1, name, true)
		g.bind(1)
		g.bind(1)
	}
	if g.refusing {
		g.add(2, "confirm.select")
	}
	moves := g.moves()
	for range randomSteps {
		moves[g.IntN(len(moves))](g.IntN(3) + 1)
	}
	for _, queue := range append(liveQueues, deadQueues...) {
		for range 3 {
			g.add(1, "basic.get no-ack queue="+queue)
		}
	}
	return g.script.String()
}

// moves lists each move as many times as its weight. Weights vary by seed, so scripts differ in character.
func (g *generator) moves() (moves []func(connection int)) {
	for _, move := range []struct {
		weight int
		play   func(connection int)
	}{
		{30, g.publish}, {10, g.get}, {16, g.settle}, {6, g.consume}, {5, g.bind}, {2, g.unbind}, {8, g.readDead},
		{4, g.declare}, {2, g.remove}, {4, g.transact}, {2, g.disconnect}, {2, g.blunder},
		{3, func(c int) { g.add(c, "confirm.select") }},
		{1, func(c int) { g.add(c, "basic.recover requeue") }},
		{1, func(c int) { g.add(c, "queue.purge queue="+g.pick(liveQueues...)) }},
		{1, g.cancel},
	} {
		for range move.weight * (1 + g.IntN(3)) {
			moves = append(moves, move.play)
		}
	}
	return moves
}

func (g *generator) add(connection int, parts ...string) {
	fmt.Fprintln(&g.script, connection, strings.Join(strings.Fields(strings.Join(parts, " ")), " "))
}

func (g *generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g *generator) chance(percent int) bool { return g.IntN(100) < percent }

func (g *generator) maybe(percent int, choices ...string) string {
	if g.chance(percent) {
		return g.pick(choices...)
	}
	return ""
}

func only(allowed bool, text string) string {
	if allowed {
		return text
	}
	return ""
}

func (g *generator) either(ifRefusing, otherwise string) string {
	if g.refusing {
		return ifRefusing
	}
	return otherwise
}

func (g *generator) declareExchange(c int, name string, afresh bool) {
	if afresh {
		g.options[name] = strings.Join([]string{
			"type=" + g.pick("direct", "fanout", "topic", "topic", "headers"),
			g.maybe(50, "durable"), g.maybe(15, "auto-delete"), g.maybe(5, "internal"),
			g.maybe(30, "alternate-exchange="+g.pick("x", "y", "z", "amq.fanout", "absent")),
		}, " ")
	}
	g.add(c, "exchange.declare exchange="+name, g.options[name])
}

func (g *generator) declareQueue(c int, name string, afresh bool) {
	if afresh {
		limits := g.maybe(45, "x-max-length=0", "x-max-length=1", "x-max-length=2", "x-max-length=3", "x-max-length=int32:4") +
			g.maybe(15, " x-max-length-bytes=5", " x-max-length-bytes=12")
		overflow := g.either(g.maybe(90, "x-overflow=reject-publish", "x-overflow=reject-publish-dlx"), g.maybe(30, "x-overflow=drop-head"))
		dropsHead := limits != "" && !strings.Contains(overflow, "reject")
		g.options[name] = strings.Join([]string{
			limits, g.maybe(50, "durable"), g.maybe(7, "exclusive"), g.maybe(12, "auto-delete"),
			overflow, only(!dropsHead, g.maybe(25, "x-max-priority=1", "x-max-priority=3", "x-max-priority=int8:9")),
			g.maybe(30, only(limits == "", "x-message-ttl=0"), "x-message-ttl=3600000"),
			g.maybe(10, "x-queue-type=classic", "x-queue-mode=lazy", "note=mine"),
			g.maybe(75, map[string]string{
				"a": "x-dead-letter-exchange=dlx " + only(!g.copying, g.maybe(30, "x-dead-letter-routing-key=late")),
				"b": only(!g.copying, "x-dead-letter-exchange= x-dead-letter-routing-key=b-dead"),
				"c": g.maybe(20, "x-dead-letter-exchange=absent"),
			}[name]),
		}, " ")
	}
	for holder := 1; holder < undertaker && g.messages > 0; holder++ {
		g.add(holder, "basic.ack multiple tag=0")
	}
	g.add(c, "queue.declare queue="+name, g.options[name])
}

func (g *generator) declare(c int) {
	switch g.IntN(6) {
	case 0:
		g.add(c, "queue.declare passive queue="+g.pick(liveQueues...))
	case 1:
		g.add(c, "exchange.declare passive exchange="+g.pick(exchanges...))
	case 2, 3:
		g.declareQueue(c, g.pick(liveQueues...), g.chance(40))
	default:
		g.declareExchange(c, g.pick(exchanges...), g.chance(40))
	}
}

func (g *generator) remove(c int) {
	if g.chance(60) {
		name := g.pick(liveQueues...)
		g.add(c, "queue.delete queue="+name, g.maybe(25, "if-unused"), g.maybe(25, "if-empty"))
		g.declareQueue(c, name, true)
	} else {
		name := g.pick(exchanges...)
		g.add(c, "exchange.delete exchange="+name, g.maybe(40, "if-unused"))
		g.declareExchange(c, name, true)
	}
	g.bind(c)
}

func (g *generator) anyExchange() string {
	if g.chance(15) {
		return g.pick("amq.direct", "amq.fanout", "amq.topic", "amq.match")
	}
	return g.pick(exchanges...)
}

func (g *generator) headers() string {
	return g.maybe(40, "h=1", "h=2", "h=int32:1", "h=one") + " " + g.maybe(30, "i=true", "i=1.5", "i=null") + " " + g.maybe(15, "x-j=1")
}

func (g *generator) bind(c int) {
	binding := "queue.bind queue=" + g.either("a", g.pick(liveQueues...)) + " exchange=" + g.anyExchange()
	if g.chance(20) {
		binding = "exchange.bind destination=" + g.pick(exchanges...) + " source=" + g.anyExchange()
	}
	binding += " key=" + g.pick(patterns...)
	if g.chance(50) {
		binding += " " + g.headers() + " " + g.maybe(60, "x-match=all", "x-match=any", "x-match=all-with-x", "x-match=any-with-x")
	}
	g.bindings = append(g.bindings, binding)
	g.add(c, binding)
}

func (g *generator) unbind(c int) {
	g.add(c, strings.Replace(g.pick(g.bindings...), ".bind", ".unbind", 1))
}

func (g *generator) publish(c int) {
	g.publishWith(c, g.maybe(40, "priority=0", "priority=1", "priority=2", "priority=5", "priority=200"))
}

func (g *generator) publishWith(c int, priority string) {
	route := "exchange=" + g.anyExchange() + " key=" + g.pick(routingKeys...)
	if g.chance(40) {
		route = "key=" + g.pick(liveQueues...)
	}
	copies := fmt.Sprintf(`CC=["%s"%s]`, g.pick(routingKeys...), g.maybe(30, `,"b"`))
	g.messages++
	g.add(c, "basic.publish", route, fmt.Sprint("body=m", g.messages), g.maybe(40, "mandatory"), g.headers(),
		only(g.copying, g.maybe(35, copies)+" "+only(!strings.HasSuffix(route, "=c"), g.maybe(35, `BCC=["c"]`, `BCC=["a.c","c"]`))),
		priority, g.maybe(50, "delivery-mode=1", "delivery-mode=2"), g.maybe(8, "expiration=3600000"),
		g.maybe(20, "content-type=text/plain", "message-id=same", "user-id=guest", "timestamp=7", "reply-to=c", "type=t app-id=p"))
}

func (g *generator) get(c int) {
	g.add(c, "basic.get queue="+g.pick(liveQueues...), g.maybe(25, "no-ack"))
	if g.chance(50) {
		g.settle(c)
	}
}

func (g *generator) settle(c int) {
	g.add(c, g.pick("basic.ack", "basic.ack multiple", "basic.reject", "basic.reject", "basic.reject requeue",
		"basic.nack", "basic.nack requeue", "basic.nack multiple", "basic.nack multiple requeue"), fmt.Sprint("tag=@", g.IntN(4)))
}

func (g *generator) cancel(c int) { g.add(c, fmt.Sprint("basic.cancel consumer=k", g.consumers[c])) }

func (g *generator) consume(c int) {
	g.cancel(c)
	g.consumers[c]++
	if g.chance(80) {
		g.add(c, fmt.Sprint("basic.qos count=", g.IntN(4)))
	}
	consume := fmt.Sprintf("basic.consume consumer=k%d queue=%s x-priority=%d", g.consumers[c], g.pick(liveQueues...), c-2)
	g.add(c, consume, g.maybe(15, "no-ack"), g.maybe(10, "exclusive"))
	if g.chance(5) {
		g.add(c, consume) // the tag is in use
	}
}

// readDead takes a dead letter. Rejecting one from a-dead sends it round again.
func (g *generator) readDead(int) {
	g.add(undertaker, "basic.get queue="+g.pick("a-dead", "a-dead", "b-dead"))
	g.add(undertaker, g.pick("basic.ack", "basic.reject", "basic.reject", "basic.reject requeue"), "tag=@0")
}

func (g *generator) transact(c int) {
	if g.refusing {
		return
	}
	g.add(c, "tx.select")
	for range 1 + g.IntN(3) {
		publishing := g.chance(50)
		for range g.IntN(4) {
			if publishing {
				g.publishWith(c, "")
			} else {
				g.get(c)
			}
		}
		g.add(c, g.pick("tx.commit", "tx.commit", "tx.rollback"))
	}
	g.settle(c)
	g.add(c, "channel.close")
}

func (g *generator) disconnect(c int) {
	g.add(c, g.pick("channel.close", "connection.close"))
	g.declareQueue(c, g.pick(liveQueues...), false)
}

func (g *generator) blunder(c int) {
	g.add(c, g.pick(
		"basic.ack tag=999", "basic.reject tag=999", "basic.nack tag=999 multiple", "tx.commit", "tx.rollback",
		"basic.get queue=absent", "basic.consume queue=absent consumer=other", "queue.purge queue=absent",
		"queue.delete queue=absent", "exchange.delete exchange=absent", "basic.publish exchange=absent",
		"queue.bind queue=a exchange=absent", "queue.bind queue=absent exchange=x", "queue.bind queue=a key=a",
		"queue.unbind queue=absent exchange=x", "exchange.bind destination=absent source=x",
		"queue.declare queue=amq.mine", "exchange.declare exchange=amq.mine type=direct", "exchange.delete exchange=amq.topic",
		"exchange.declare exchange=odd type=odd", "basic.publish key=a immediate", "basic.publish key=a user-id=other",
		"basic.publish key=a expiration=soon", "basic.publish key=a CC=b", "basic.recover", "basic.qos size=1",
	))
}
