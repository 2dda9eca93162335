//go:build browser

package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/node"
)

const oneSite = `network = "one"
site.hub.address = %q
exchange = [{ name = "sales", type = "topic" }, { name = "stock", type = "topic" }]
queue = [{ name = "jobs" }, { name = "dead" }, { name = "orders" }]
`

// deadLetter is the JSON of a message that says where it died.
func deadLetter(body, queue string) string {
	return fmt.Sprintf(`{"body": %q, "headers": {"x-death": [{"queue": %q, "reason": "rejected", "count": 1, "time": 1700000000}]}}`, body, queue)
}

func TestConsoleSearchesAndReplaysMessages(t *testing.T) {
	t.Parallel()
	p := newPlot(t, fmt.Sprintf(oneSite, freeAddress(t)))
	hub := p.start("hub")
	p.publish(hub, `"queue": "orders"`, 1500, `{"body": "Order {n}.", "message_id": "o-{n}"}`)
	b := openConsole(t, hub.Status().Listeners.HTTP)
	b.visit("#/queue?name=orders")
	b.counts(".message", 25)
	b.choose("button", "Next")
	b.shows(".message:first-child", "Order 26.")

	release := b.holdBack("text=")
	b.fill("text", "order 1499")
	b.press("\r")
	b.shows("[aria-label=Messages] .working", "Searching")
	b.counts(".message", 0)
	release()
	b.shows(".message:only-child", "Order 1499.")
	b.fill("text", "no such text")
	b.press("\r")
	b.shows(".empty", "No message matches “no such text”")
	// A node that gives up part-way is asked to go on.
	b.intercept("text=", `if (!url.includes("after=")) answer = Response.json({messages: [], next: "1000"})`)
	b.fill("text", "1234")
	b.press("\r")
	b.shows(".message:only-child", "Order 1234.")
	b.fill("by", "message_id")
	b.fill("text", "o-7")
	b.press("\r")
	b.shows(".message:only-child", "Order 7.")
	b.set("[name=text]", "")
	b.counts(".message", 25)
	b.visit("#/queue?name=jobs")
	b.shows("[aria-label=Messages] .empty", "No messages.")

	p.publish(hub, `"queue": "dead"`, 1, deadLetter("first", "jobs"))
	p.publish(hub, `"queue": "dead"`, 1, deadLetter("other", "gone"))
	p.publish(hub, `"queue": "dead"`, 40, deadLetter("job {n}", "jobs"))
	b.visit("#/queue?name=dead")
	b.choose(".message summary", "first")
	b.shows(".message[open] dd time", "2023")
	b.fitsANarrowScreen("dead-letters")
	b.choose(".message[open] button", "Replay")
	b.shows(".notice", "Moved back to the queue jobs")
	b.choose("button", "Replay all")
	b.choose("dialog button", "Replay")
	b.shows(".notice.caution", "Replayed 40 dead letters. 1 could not move")
	b.counts(".message", 1)
	p.holds(hub, "dead", "other")

	b.visit("#/queue?name=jobs")
	b.shows(".message:first-child .badge", "live again")
	b.lacks(".message .badge.warn", "")
	b.lacks("button", "Replay")
}

func TestConsolePublishesOnceAndKeepsEveryDigit(t *testing.T) {
	t.Parallel()
	p := plot{t, t.TempDir()}
	hub := p.startWith("", node.Config{Standalone: true})
	p.send(hub, "PUT /queues/jobs", "")
	p.send(hub, "PUT /queues/orders", "")
	b := openConsole(t, hub.Status().Listeners.HTTP)
	b.shows("h1", "This broker is healthy")
	for _, view := range []string{"Sites", "Flows", "Backlogs", "Queues", "Subscriptions", "Transforms", "Parked", "Trace", "Settings", "Connections"} {
		b.choose("nav a", view)
		b.shows("nav [aria-current]", view)
		b.lacks("main .working, main .alert", "")
	}
	b.shows(".empty", "No client is connected")
	connection, err := amqp.DialConfig(output.ListenerURL("amqp", hub.Status().Listeners.AMQP), amqp.Config{Properties: amqp.Table{"connection_name": "till <7>"}})
	p.check(err)
	t.Cleanup(func() { _ = connection.Close() })
	channel, err := connection.Channel()
	p.check(err)
	b.cell("till <7>", "Channels", "1")
	b.cell("till <7>", "Protocol", "AMQP 0-9-1")
	b.fitsANarrowScreen("connections")
	b.set("[type=search]", "nobody")
	b.shows(".empty", "No connection matches")

	b.visit("#/publish?queue=jobs")
	b.fill("body", "once")
	b.fill("headers", `{"id": 1541815603606036481,`)
	b.choose("form button", "Publish")
	b.shows(".notice.failed", "look like JSON")
	b.fill("headers", `{"id": 1541815603606036481, "path": {"to": "a:b"}}`)
	b.fill("message_id", "m-1")
	b.fitsANarrowScreen("publish")
	b.doubleClick("form button", "Publish")
	b.shows(".notice", "Published and confirmed")
	p.holds(hub, "jobs", "once")
	got, _, err := channel.Get("jobs", true)
	if p.check(err); got.MessageId != "m-1" || fmt.Sprintf("%T %v", got.Headers["id"], got.Headers) != "int64 map[id:1541815603606036481 path:map[to:a:b]]" {
		t.Errorf("got the id %q and the headers %v", got.MessageId, got.Headers)
	}

	// When an answer is lost, trying again stores no second copy.
	b.intercept("publish", `if (!window.lostOne) throw window.lostOne = new TypeError()`)
	b.fill("body", "retried")
	b.choose("form button", "Publish")
	b.shows(".notice.failed", "No answer")
	b.choose("form button", "Publish")
	b.shows(".notice", "Published already")
	p.holds(hub, "jobs", "retried")

	at := time.Unix(1_700_000_000, 0)
	p.check(channel.Publish("", "orders", false, false, amqp.Publishing{Timestamp: at, Headers: amqp.Table{"id": int64(1541815603606036481), "paid": at, "all": []any{int64(-9007199254740993)}}}))
	eventually(t, "it can be browsed", func() bool { return strings.Contains(p.send(hub, "GET /queues/orders/messages", ""), "paid") })
	b.visit("#/queue?name=orders")
	b.shows(".facts > div", "id1541815603606036481")
	b.shows(".facts > div", "all[-9007199254740993]")
	b.until(`["timestamp", "paid"].every((label) => find(".facts > div", label).textContent.includes("2023"))`)
	b.lacks(".facts", "1700000000")
}

func TestConsoleFiltersPagesAndSelectsParkedMessages(t *testing.T) {
	t.Parallel()
	p := newPlot(t, fmt.Sprintf(oneSite, freeAddress(t)))
	hub := p.start("hub")
	b := openConsole(t, hub.Status().Listeners.HTTP)
	b.choose("nav a", "Parked")
	b.shows(".empty", "Nothing is parked")
	p.publish(hub, `"exchange": "sales", "key": "sale.till"`, 60, `{"body": "sale {n}.", "headers": {"id": 1541815603606036481}}`)
	p.publish(hub, `"exchange": "stock", "key": "count"`, 3, `{"body": "count {n}"}`)
	b.shows("h2", "63 messages")
	b.counts("tbody tr", 50)
	b.choose("button", "Next")
	b.counts("tbody tr", 13)
	b.choose("td button", "Body")
	b.shows(".below pre", "sale 51.")
	b.shows(".below dd", "1541815603606036481")
	b.fitsANarrowScreen("parked")
	b.choose("button", "Previous")
	b.counts("tbody tr", 50)

	p.send(hub, "POST /bind", `{"exchange": "sales", "queue": "jobs", "key": "#"}`)
	b.doubleClick("td button", "Replay")
	b.shows("h2", "62 messages")
	p.holds(hub, "jobs", "sale 1.")
	for _, id := range []int{3, 5} {
		b.focus(fmt.Sprintf("[aria-label='Select message %d']", id), "")
		b.press(" ")
	}
	b.choose("button", "Replay 2 selected")
	b.shows(".notice", "Replayed 2 messages")
	p.holds(hub, "jobs", "sale 1.", "sale 3.", "sale 5.")

	b.fill("text", "nowhere to be found")
	b.press("\r")
	b.shows(".empty", "No parked message matches")
	b.fill("text", "SALE 4")
	b.press("\r")
	b.shows("h2", "11 messages found")
	b.choose("button", "Select this page")
	b.counts(":checked[type=checkbox]", 11)
	b.choose("button", "Discard 11 selected")
	b.choose("dialog button", "Discard")
	b.shows(".notice", "Discarded 11")

	// One that is parked while the question stands is not among "all".
	b.fill("text", "")
	b.fill("exchange", "stock")
	b.press("\r")
	b.shows("h2", "3 messages found")
	b.choose("button", "Discard all matches")
	b.shows("dialog", "Discard 3 parked messages at hub")
	p.publish(hub, `"exchange": "stock", "key": "late"`, 1, `{"body": "late"}`)
	b.choose("dialog button", "Discard")
	b.shows(".notice", "Discarded 3")
	b.shows("h2", "1 message found")

	b.fill("exchange", "")
	b.press("\r")
	b.shows("h2", "47 messages")
	b.choose("button", "Replay all")
	b.shows(".notice.caution", "Replayed 46 messages. 1 still cannot be placed")
}
