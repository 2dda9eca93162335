package http_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestPolledMessagesWaitForTheirVerdicts(t *testing.T) {
	s := lone(t)
	s.ok("PUT /queues/dead", "")
	s.ok("PUT /queues/q", `{"auto_delete": true, "arguments": {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}}`)
	equal(t, len(s.messages("POST /queues/q/poll")), 0)
	s.fill("q", "1", "2", "3", "4", "5")
	got := s.messages("POST /queues/q/poll?max=4")
	equal(t, column(got, "body"), "1 2 3 4")
	s.ok("POST /ack", acks(got[0]))
	s.ok("POST /nack", acks(got[1]))
	s.ok("POST /nack", strings.Replace(acks(got[2]), "{", `{"requeue": false, `, 1))
	equal(t, s.expect(410, "POST /ack", acks(got[0]))["unknown"], []any{got[0]["ack"]})
	again := s.messages("POST /queues/q/poll")
	equal(t, column(again, "body")+column(again, "redelivered"), "2true")
	s.holds("dead", "3")
	s.restart()
	s.holds("q", "2 4 5")
	s.refused(410, "lease ended", "POST /ack", acks(got[3]))
}

func TestLeasesAndLongPollsKeepTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startInBubble(t)
		s.ok("PUT /queues/q", "")
		began := time.Now()
		equal(t, len(s.messages("POST /queues/q/poll?wait=3m")), 0) // longer than the server's timeouts
		equal(t, time.Since(began), 3*time.Minute)

		s.ok("POST /queues/q/messages?header=x-ferry-delay:5000", "late")
		first := s.messages("POST /queues/q/poll?wait=1m&lease=10s&max=9")
		second := s.messages("POST /queues/q/poll?wait=1m")
		equal(t, time.Since(began).Round(time.Second), 3*time.Minute+15*time.Second)
		equal(t, column(append(first, second...), "redelivered"), "false true")
		s.refused(410, "lease ended", "POST /ack", acks(first...))
		s.ok("POST /ack", acks(second...))

		quiet := s.follow("/queues/q/events")
		s.ok("POST /queues/q/messages?header=x-ferry-delay:600000", "much later")
		equal(t, quiet.next()["body"], "much later")
		_ = quiet.body.Close()
		synctest.Wait()
		equal(t, s.ok("GET /queues/q", ""), object{"name": "q", "ready": 1.0, "consumers": 0.0})
	})
}

func TestEventsFollowAPattern(t *testing.T) {
	s := lone(t)
	orders := s.follow("/exchanges/amq.topic/events?key=orders.%23&prefetch=1&selector=" + url.QueryEscape("n > 1"))
	const forged = "é <b>\r\n\nevent: end\ndata: {}\n\n"
	for i, key := range []string{"orders.a", "stock", "orders.a.b", "orders"} {
		s.ok(fmt.Sprintf("POST /exchanges/amq.topic/messages?key=%s&header=n:%d", key, i), forged)
	}
	for _, key := range []string{"orders.a.b", "orders"} {
		got := orders.next()
		equal(t, []any{got["key"], got["body"], got["ack"], got["sse"]}, []any{key, forged, nil, ""})
	}
}

func TestEventsOfAQueueAreAcknowledged(t *testing.T) {
	s := lone(t)
	s.ok("PUT /queues/q", "")
	s.fill("q", "1", "2", "3")
	equal(t, s.send("HEAD /queues/q/events?ack=auto", "").StatusCode, http.StatusMethodNotAllowed)
	stream := s.follow("/queues/q/events?prefetch=1")
	first := stream.next()
	equal(t, column(s.messages("GET /queues/q/messages"), "state"), "unacked ready ready")
	s.ok("POST /ack", acks(first))
	equal(t, stream.next()["body"], "2")
	s.refused(409, "in use", "DELETE /queues/q?if_unused=true", "")
	equal(t, s.ok("DELETE /queues/q", "")["deleted"], 1.0)
	equal(t, stream.next()["sse"], "event: end")
}

func TestEventsOfAStreamResume(t *testing.T) {
	s := lone(t)
	s.ok("PUT /queues/log", `{"arguments": {"x-queue-type": "stream"}}`)
	s.fill("log", "a", "b", "c")
	equal(t, s.follow("/queues/log/events?offset=first&ack=auto").next()["sse"], "id: 0")
	equal(t, s.follow("/queues/log/events?offset=first&ack=auto", "Last-Event-ID", "1").next()["body"], "c")
	s.refused(400, "is a stream", "DELETE /queues/log/messages/"+s.messages("GET /queues/log/messages")[0]["id"].(string), "")
}

func TestMembersShareASubscription(t *testing.T) {
	s := lone(t)
	s.refused(404, "audit", "POST /subscriptions/audit/poll", "")
	s.messages("POST /subscriptions/audit/poll?topic=orders.*")
	equal(t, s.ok("PUT /subscriptions/audit", `{"topic": "stock"}`)["name"], "$share/audit/stock")
	s.refused(409, "audit/orders.*", "DELETE /subscriptions/audit", "")
	s.ok("DELETE /subscriptions/audit%2Fstock", "")
	s.ok("POST /publish", `{"exchange": "amq.topic", "key": "orders.new", "messages": [{"body": "1"}, {"body": "2"}]}`)
	s.restart()
	equal(t, s.follow("/subscriptions/audit/events?prefetch=1").next()["body"], "1")
	equal(t, column(s.messages("POST /subscriptions/audit/poll?max=9"), "body"), "2")
	s.refused(409, "another member", "DELETE /subscriptions/audit", "")
}

func TestBrowsingLeavesMessagesInPlace(t *testing.T) {
	s := lone(t)
	s.ok("PUT /queues/q", `{"arguments": {"x-max-priority": 2}}`)
	var batch []string
	for i := range 2500 {
		batch = append(batch, fmt.Sprintf(`{"body": "%d", "message_id": "m%[1]d", "priority": %d, "headers": {"n": %[1]d}}`, i, i%3))
	}
	s.ok("POST /publish", `{"queue": "q", "messages": [`+strings.Join(batch, ",")+`]}`)
	page := s.ok("GET /queues/q/messages?limit=2", "")
	equal(t, column(s.messages("GET /queues/q/messages?limit=3&after="+page["next"].(string)), "body"), "2 3 4")
	equal(t, column(s.messages("GET /queues/q/messages?message_id=m2400"), "body"), "2400")
	page = s.ok("GET /queues/q/messages?limit=1&selector=n>2497", "")
	page = s.ok("GET /queues/q/messages?selector=n>2497&after="+page["next"].(string), "")
	equal(t, []any{len(page["messages"].([]any)), page["next"]}, []any{1, nil})
	equal(t, s.ok("GET /queues/q", "")["ready"], 2500.0)
}

func TestOneMessageIsDeletedByItsID(t *testing.T) {
	s := lone(t)
	s.ok("PUT /queues/q", `{"arguments": {"x-max-length-bytes": 4, "x-overflow": "reject-publish"}}`)
	s.fill("q", "1", "2", "3", "4")
	var at []string
	for _, each := range s.messages("GET /queues/q/messages") {
		at = append(at, "/queues/q/messages/"+each["id"].(string))
	}
	held := s.messages("POST /queues/q/poll?max=2")
	s.refused(409, "a consumer holds", "DELETE "+at[1], "")
	s.ok("POST /nack", acks(held...))
	s.ok("DELETE "+at[1], "")
	s.ok("DELETE "+at[3], "")
	s.refused(404, "no message", "DELETE "+at[1], "")
	s.fill("q", "55") // fits only if both were counted out
	got := s.messages("POST /queues/q/poll?max=9")
	equal(t, column(got, "body"), "1 3 55")
	s.restart()
	s.holds("q", "1 3 55")
	equal(t, []any{s.ok("GET "+at[2], "")["body"], s.Status().Queues[0].Discarded}, []any{"3", int64(2)})

	s.ok("DELETE /queues/q", "")
	s.ok("PUT /queues/q", "")
	s.fill("q", "another in the first place")
	s.refused(404, "no message", "DELETE "+at[0], "")
}
