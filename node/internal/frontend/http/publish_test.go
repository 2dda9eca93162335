package http_test

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"unicode/utf16"
)

func tally(answer object) string {
	return fmt.Sprint(answer["stored"], answer["duplicates"], answer["unrouted"])
}

func TestARetryIsStoredOnce(t *testing.T) {
	s := lone(t)
	s.ok("PUT /queues/q", "")
	const batch = `{"queue": "q", "messages": [{"body": "1", "headers": {"a": 1, "b": 2}}, {"body": "2"}, {"exchange": "amq.topic", "key": "nobody"}]}`
	var together sync.WaitGroup
	for range 4 {
		together.Go(func() {
			request := must(http.NewRequest("POST", "http://"+s.Status().Listeners.HTTP+"/api/v1/publish", strings.NewReader(batch)))
			request.Header = http.Header{"Idempotency-Key": {"k"}, "Content-Type": {"application/json"}}
			_ = must(s.client.Do(request)).Body.Close()
		})
	}
	together.Wait()
	s.restart()
	equal(t, tally(s.ok("POST /publish", strings.Replace(batch, `"a": 1, "b": 2`, `"b":2,"a":1`, 1), "Idempotency-Key", "k")), "0 3 0")
	s.refused(422, "used for other messages", "POST /queues/q/messages", "other", "Idempotency-Key", "k")
	s.holds("q", "1 2")
	equal(t, tally(s.ok("POST /publish", batch, "Idempotency-Key", "another")), "2 0 1")

	// What was stored nowhere uses up no key.
	equal(t, tally(s.ok("POST /exchanges/amq.topic/messages?key=late", "3", "Idempotency-Key", "early")), "0 0 1")
	s.ok("POST /bind", `{"exchange": "amq.topic", "key": "late", "queue": "q"}`)
	equal(t, tally(s.ok("POST /exchanges/amq.topic/messages?key=late", "3", "Idempotency-Key", "early")), "1 0 0")
}

func TestABatchIsStoredWholeOrNotAtAll(t *testing.T) {
	s := lone(t)
	s.ok("PUT /queues/q", `{"arguments": {"x-max-length": 2, "x-overflow": "reject-publish"}}`)
	s.refused(409, "no room", "POST /publish", `{"queue": "q", "messages": [{}, {}, {}]}`, "Idempotency-Key", "k")
	s.refused(404, "message 2: no queue 'typo'", "POST /publish", `{"messages": [{"queue": "q"}, {"queue": "typo"}]}`)
	s.refused(400, "message 2: invalid message", "POST /publish", `{"queue": "q", "messages": [{}, {"headers": {"x-ferry-delay": "soon"}}]}`)
	s.holds("q", "")
	s.ok("POST /publish", `{"queue": "q", "messages": [{"body": "1"}, {"body": {"n": 2}}]}`, "Idempotency-Key", "k")
	s.holds("q", `1 {"n": 2}`)
}

func TestBodiesKeepTheirBytes(t *testing.T) {
	s := lone(t)
	s.ok("PUT /queues/a%2Fb", "")
	const binary = "\x00\xff\r\n<script>"
	encoded := base64.StdEncoding.EncodeToString([]byte(binary))
	s.ok("POST /queues/a%2Fb/messages?header=Mixed-Case:a:b&priority=3", binary, "Content-Type", "text/html")
	s.ok("POST /publish", `{"queue": "a/b", "body_base64": "`+encoded+`", "correlation_id_base64": "`+encoded+`"}`)
	saved := []byte{0xff, 0xfe} // as PowerShell saves a file
	for _, unit := range utf16.Encode([]rune("{\"queue\": \"a/b\",\r\n\"body\": \"café\"}\r\n")) {
		saved = append(saved, byte(unit), byte(unit>>8))
	}
	s.ok("POST /publish", string(saved), "Content-Type", "application/json")

	got := s.messages("GET /queues/a%2Fb/messages")
	equal(t, column(got[:2], "body_base64"), encoded+" "+encoded)
	equal(t, []any{got[0]["headers"], got[0]["content_type"], got[0]["priority"]}, []any{object{"Mixed-Case": "a:b"}, "text/html", 3.0})
	equal(t, []any{got[1]["correlation_id_base64"], got[2]["body"]}, []any{encoded, "café"})
	download := s.send("GET /queues/a%2Fb/messages/"+got[0]["id"].(string)+"/body", "")
	equal(t, []string{string(must(io.ReadAll(download.Body))), download.Header.Get("Content-Type")}, []string{binary, "application/octet-stream"})
}

func TestMistakesAreNamed(t *testing.T) {
	s := lone(t)
	s.ok("PUT /queues/q", "")
	s.ok("PUT /exchanges/x", "")
	long := strings.Repeat("x", 256)
	for _, each := range []struct {
		status             int
		route, body, cause string
	}{
		{400, "POST /publish", `{"queue": "q", "bodi": "x"}`, `"body"`},
		{400, "POST /publish", `{"body": "x"}`, `give either "queue"`},
		{400, "POST /publish", `{"queue": "q", "exchange": "x"}`, `give either "queue"`},
		{400, "POST /publish", `{"queue": "q", "queue": "r"}`, "given twice"},
		{400, "POST /publish", `{"queue": "q", "body": "", "body_base64": ""}`, "not both"},
		{400, "POST /publish", `{"queue": "q", "body_base64": "!"}`, "body_base64: illegal"},
		{400, "POST /publish", "{\"queue\": \"q\", \"body\": \"\xff\"}", "not UTF-8"},
		{400, "POST /publish", `{"queue": "q", "priority": 256}`, "from 0 to 255"},
		{400, "POST /publish", `{"queue": "q", "expiration": "1s"}`, "expiration: expected a whole number"},
		{400, "POST /publish", `{"queue": "q", "type": "` + long + `"}`, "limit is 255"},
		{400, "POST /publish", `{"queue": "q", "headers": {"` + long + `": 1}}`, "limit is 255"},
		{400, "POST /publish", `{"queue": "q", "headers": {"n": 18446744073709551616}}`, "64 bits"},
		{400, "POST /publish", `{"queue": "q", "headers": {"h": "` + strings.Repeat(long, 257) + `"}}`, "limit is 65536"},
		{400, "POST /publish", `{"queue": "q", "user_id": "boss"}`, "boss"},
		{400, "POST /publish", `{"queue": "q", "messages": []}`, "empty"},
		{400, "POST /publish", `{"queue": "q", "priority": 1, "messages": [{}]}`, "beside"},
		{400, "POST /publish", `{"queue": "q", "messages": [` + strings.Repeat("{},", 10_000) + `{}]}`, "at most 10000"},
		{415, "POST /publish", "text", "Content-Type"},
		{404, "POST /exchanges/none/messages", "", "no exchange 'none'"},
		{404, "POST /queues/q/messages?vhost=none", "", "none"},
		{400, "POST /queues/q/messages?correlationid=1", "", `"correlation_id"`},
		{400, "POST /queues/q/messages?header=bare", "", "NAME:VALUE"},
		{400, "POST /exchanges/x/messages?key=" + long, "", "limit is 255"},
		{400, "POST /queues/q/poll?wait=5", "", "with its unit"},
		{400, "POST /queues/q/poll?max=1001", "", "from 1 to 1000"},
		{400, "POST /queues/q/poll?max=1&max=2", "", "given 2 times"},
		{400, "POST /queues/q/poll?selector=a%3D", "", "invalid selector"},
		{400, "POST /queues/q/poll", `{"max": 5}`, "in the query"},
		{400, "GET /exchanges/x/events?key=orders.", "", "%23"},
		{400, "GET /queues/q/events?ack=never", "", "auto or client"},
		{404, "GET /queues/none/events", "", "no queue"},
		{400, "GET /queues/q/messages?after=start", "", "not the id"},
		{400, "POST /ack", `{}`, `give "acks"`},
		{413, "POST /ack", `{"acks": ["` + strings.Repeat(long, 4096) + `"]}`, "limit of 1048576"},
		{409, "PUT /queues/q", `{"durable": false}`, "inequivalent"},
		{400, "PUT /queues/r", `{"arguments": {"x-message-ttl": "long"}}`, "x-message-ttl"},
		{400, "PUT /queues/" + long, "", "limit is 255"},
		{400, "PUT /exchanges/y", `{"type": "round"}`, "unknown exchange type"},
		{403, "DELETE /exchanges/amq.topic", "", "not allowed"},
		{400, "POST /bind", `{"exchange": "x"}`, "either"},
	} {
		s.refused(each.status, each.cause, each.route, each.body)
	}
	s.refused(403, "another origin", "POST /queues/q/messages", "x", "Origin", "http://elsewhere.example")
	s.holds("q", "")
}
