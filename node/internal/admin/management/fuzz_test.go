package management

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/node/internal/admin"
	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/store"
)

// FuzzRequest sends any query and body to each route.
func FuzzRequest(f *testing.F) {
	log, err := store.Open(f.TempDir(), store.Options{})
	if err != nil {
		f.Fatal(err)
	}
	core, err := broker.New(log, nil)
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { core.Close(); _ = log.Close() })
	started := make(chan struct{})
	close(started)
	site := admin.New(admin.Parts{Store: log, Broker: core, Gate: auth.New(core), Started: started})
	handler, table := Handler(site, http.NotFoundHandler()), routes()
	for i := range table {
		f.Add(uint8(i), "page=1&sort=arguments.x&columns=name,arguments,arguments.x.y", `{"arguments":{"x":[{}]},"routing_key":"k","payload":"","payload_encoding":"base64"}`)
		f.Add(uint8(i), "page=1&name=(&use_regex=true", `{"count":"2","ackmode":"ack_requeue_true","encoding":"auto","queues":[{"name":"q"},null],"users":[{}]}`)
	}
	names := strings.NewReplacer("{vhost}", "%2F", "{exchange}", "amq.topic", "{", "", "}", "")
	f.Fuzz(func(t *testing.T, route uint8, query, body string) {
		method, path, _ := strings.Cut(table[int(route)%len(table)].pattern, " ")
		request := httptest.NewRequestWithContext(context.Background(), method, "http://localhost/api/"+names.Replace(path), strings.NewReader(body))
		request.RemoteAddr, request.URL.RawQuery = "127.0.0.1:1", query
		answer := httptest.NewRecorder()
		handler.ServeHTTP(answer, request)
		if text := answer.Body.String(); answer.Code == http.StatusOK && text == "" || answer.Code >= 400 && !strings.Contains(text, `"reason"`) {
			t.Errorf("%s %s gave %d %q", method, path, answer.Code, text)
		}
	})
}
