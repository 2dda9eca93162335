package http_test

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/topology"
)

func TestASearchForTextLooksInBodiesIdsAndHeaders(t *testing.T) {
	s := lone(t)
	s.ok("PUT /queues/q", "")
	s.ok("POST /publish", `{"queue": "q", "messages": [
		{"body": "Émile", "message_id": "m-1"}, {"body": "two", "headers": {"n": 1541815603606036481}},
		{"body": "three", "correlation_id": "c-3"}, {"body_base64": "/2JpbmFyeQ==", "message_id": "m-4"}]}`)
	for text, want := range map[string]string{"%C3%A9MILE": "Émile", "M-1": "Émile", "036481": "two", "c-3": "three", "nothing": ""} {
		equal(t, column(s.messages("GET /queues/q/messages?text="+text), "body"), want)
	}
	equal(t, column(s.messages("GET /queues/q/messages?text=binary"), "message_id"), "m-4")
}

func TestParkedMessagesAreFilteredPagedAndRead(t *testing.T) {
	dir := t.TempDir()
	parsed, _ := topology.Parse("test", []byte("network = 'test'\n[site.a]\n[[exchange]]\nname = 'x'\ntype = 'topic'\n"))
	must(federation.Init(parsed, dir))
	s := start(t, node.Config{Dir: filepath.Join(dir, "a"), Listen: "127.0.0.1:0"})
	long := "x" + strings.Repeat("é", 40_000)
	for _, body := range []string{"red", "blue", "Red", "red again", long} {
		s.ok("POST /exchanges/x/messages?key=k&header=shop:7", body)
	}
	for query, want := range map[string]string{
		"limit=2": "1 2, 5 2 5", "limit=2&after=4": "5, 5 <nil> 5", "origin=b": ", 0 <nil> 5", "text=no+binding&limit=1": "1, 5 1 5",
		"text=red&limit=2": "1 3, 3 3 5", "text=red&origin=a&after=3": "4, 3 <nil> 5",
	} {
		page := s.ok("GET /parked?"+query, "")
		equal(t, fmt.Sprint(column(s.messages("GET /parked?"+query), "id"), ", ", page["total"], page["next"], page["through"]), want)
	}
	one := s.ok("GET /parked/messages/2", "")
	equal(t, fmt.Sprint(one["body"], one["headers"]), "bluemap[shop:7]")
	equal(t, s.ok("GET /parked/messages/5", "")["body"] == long[:64<<10-1], true)
	equal(t, string(must(io.ReadAll(s.send("GET /parked/messages/5/body", "").Body))) == long, true)
	s.refused(http.StatusNotFound, "no parked message", "GET /parked/messages/6", "")
	s.refused(http.StatusBadRequest, "after", "GET /parked?after=x", "")

	equal(t, s.ok("POST /parked/discard", `{"text": "red", "through": 3}`)["done"], 2.0)
	equal(t, column(s.messages("GET /parked"), "id"), "2 4 5")
}
