package http

import (
	"encoding/json"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/translate"
	"github.com/ferrymq/ferry/store"
)

func TestLeasesAreBoundedSharedAndPrivate(t *testing.T) {
	t.Parallel()
	log, err := store.Open(t.TempDir(), store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	core, _ := broker.New(log, nil)
	defer core.Close()
	gate := auth.New(core)
	server := New(gate)
	defer server.Close()
	server.maxLeases = 1
	handler := httpapi.Handler(gate, server.Routes())
	call := func(want int, method, path, body string) []byte {
		t.Helper()
		request, answer := httptest.NewRequest(method, "http://127.0.0.1/api/v1"+path, strings.NewReader(body)), httptest.NewRecorder()
		request.RemoteAddr = "127.0.0.1:1"
		request.Header.Set("Content-Type", "application/json")
		if handler.ServeHTTP(answer, request); answer.Code != want {
			t.Fatalf("%s: got %d %s, want %d", path, answer.Code, answer.Body, want)
		}
		return answer.Body.Bytes()
	}
	call(200, "PUT", "/queues/q", "")
	call(200, "POST", "/queues/q/poll", "") // holds nothing, so it leaves no lease
	call(200, "POST", "/queues/q/messages", "1")
	var polled struct{ Messages []struct{ Ack string } }
	_ = json.Unmarshal(call(200, "POST", "/queues/q/poll", ""), &polled)
	call(429, "POST", "/queues/q/poll", "")
	if l, _ := server.findLease(polled.Messages[0].Ack, "another"); l != nil {
		t.Error("another user can settle the message")
	}
	call(200, "POST", "/ack", `{"acks": ["`+polled.Messages[0].Ack+`"]}`)
	call(200, "POST", "/queues/q/poll", "")

	server.maxLeases = 4
	core.Vhosts.AddVhost("other")
	call(200, "PUT", "/queues/q?vhost=other", "")
	for _, want := range []int{200, 200, 200, 429} {
		call(200, "POST", "/queues/q/messages", "1")
		call(want, "POST", "/queues/q/poll", "")
	}
	call(200, "POST", "/queues/q/poll?vhost=other", "")
}

// Whatever is accepted must be stored and read again whole.
func FuzzMessages(f *testing.F) {
	for _, seed := range []string{
		`{"queue": "q", "body": {"a": [1]}, "priority": 1, "headers": {"n": 1.5, "t": {"u": [null, true]}}}`,
		`{"exchange": "x", "messages": [{"key": "k", "body_base64": "AP8="}, {"correlation_id_base64": "/w==", "timestamp": 5}]}`,
		`{"queue": "q", "headers": {"deep": ` + strings.Repeat("[", 32) + strings.Repeat("]", 32) + `}}`,
		`{"queue": "q", "headers": {"deep": ` + strings.Repeat("[", 31) + strings.Repeat("]", 31) + `}}`,
		`{"messages": [null, 1]}`, `{"queue": 1}`, `{"queue"`, `{1: 2}`, ``,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		batch, err := parseMessages(text)
		if err == nil && !json.Valid(text) {
			t.Fatal("it is not JSON, and was accepted")
		}
		for i := 0; err == nil && i < len(batch); i++ {
			properties, err := props.Decode(batch[i].Properties)
			if err == nil {
				_, err = json.Marshal(translate.Render(&batch[i].Message, &properties))
			}
			if err != nil {
				t.Fatal(err)
			}
		}
	})
}
