package node_test

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
)

func TestHTTPGuards(t *testing.T) {
	t.Parallel()
	_, s := start(t, sites("a", "b")+shovelToB)
	b := s[1]
	b.connect().delete("q")
	s[0].connect().publish("", "q", "1")
	b.awaitParked(1)
	signed := func(by *site, source string) string {
		text, err := json.Marshal(map[string][]byte{"signed": by.sign(source)})
		check(t, err)
		return string(text)
	}
	_, strangers := start(t, sites("a"))
	const discard, asJSON = "POST /api/v1/parked/discard", "application/json"
	for _, c := range []struct {
		request, host, kind, body string
		status                    int
		says                      string
	}{
		{"GET /healthz", "", "", "", 200, "ok"},
		{"GET /api/v1/status", "", "", "", 200, `"parked":1`},
		{"GET /api/v1/topology", "", "", "", 200, `"previous":null`},
		{"GET /api/v1/parked?limit=-1", "", "", "", 400, "limit"},
		{"GET /api/v1/parked", "other.example", "", "", 401, "loopback"},
		{"GET /api/v1/parked/discard", "", "", "", 405, ""},
		{discard, "other.example", asJSON, "{}", 401, "loopback"},
		{discard, "", "text/plain", "{}", 415, "Content-Type"},
		{discard, "", asJSON, "", 400, "JSON"},
		{discard, "", asJSON, "null", 400, "not an object"},
		{discard, "", asJSON, `{"id": [7]}`, 400, "unknown field"},
		{discard, "", asJSON, `{"ids": []}`, 400, "empty"},
		{discard, "", asJSON, `{}}`, 400, "more after"},
		{discard, "", asJSON, strings.Repeat(" ", 32<<20+1), 413, "limit"},
		{"POST /api/v1/topology/plan", "", asJSON, `{"source": "netwrok = 1"}`, 400, "topology:1"},
		{"POST /api/v1/topology/plan", "", asJSON, `{"source": "network = 'other'\nsite.a = {}"}`, 400, "belongs to"},
		{"POST /api/v1/topology", "", asJSON, `{"signed": "AAAA"}`, 400, "error"},
		{"POST /api/v1/topology", "", asJSON, signed(strangers[0], sites("a")), 400, "error"},
		{"POST /api/v1/topology", "", asJSON, signed(b, sites("b")), 409, "a would be retired"},
		{"GET /api/v1/parked?queue=q", "localhost", "", "", 200, `"total":1`},
		{discard, "", asJSON, "\ufeff{}\n", 200, `"done":1`},
		{"POST /api/v1/topology", "", asJSON, signed(b, sites("a", "b")), 200, `"version":2`},
	} {
		method, path, _ := strings.Cut(c.request, " ")
		request, err := http.NewRequest(method, "http://"+b.Status().Listeners.HTTP+path, strings.NewReader(c.body))
		check(t, err)
		request.Host, request.Close = c.host, true
		request.Header.Set("Content-Type", c.kind)
		response, err := http.DefaultClient.Do(request)
		check(t, err)
		answer, err := io.ReadAll(response.Body)
		check(t, err)
		check(t, response.Body.Close())
		if response.StatusCode != c.status || !strings.Contains(string(answer), c.says) {
			t.Errorf("%s with %.40q gave %d %.200s, want %d and %q", c.request, c.body, response.StatusCode, answer, c.status, c.says)
		}
	}
}
