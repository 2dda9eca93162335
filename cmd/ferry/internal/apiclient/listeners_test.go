package apiclient

import (
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// lateNode refuses connections until it opens.
type lateNode struct{ opens time.Time }

func (n lateNode) RoundTrip(*http.Request) (*http.Response, error) {
	if time.Now().Before(n.opens) {
		return nil, &net.OpError{Op: "dial", Err: errors.New("connection refused")}
	}
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(`{"amqp": ":5672"}`))}, nil
}

func TestClientsWaitBrieflyForANodeThatIsStarting(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		node  string
		takes time.Duration
		found bool
	}{
		{"127.0.0.1:15672", time.Second, true},
		{"127.0.0.1:15672", 3 * time.Second, false},
		{"hub.example:15672", time.Second, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			api, err := New(c.node, Login{})
			if err != nil {
				t.Fatal(err)
			}
			api.http.Transport = lateNode{time.Now().Add(c.takes)}
			if _, err := api.AMQPListener(t.Context()); (err == nil) != c.found {
				t.Errorf("%s, opening after %v: %v", c.node, c.takes, err)
			}
		})
	}
}

func TestReachableAddress(t *testing.T) {
	for _, c := range []struct{ listening, nodeHost, want string }{
		{"127.0.0.1:5672", "localhost", "127.0.0.1:5672"},
		{"[::]:5672", "hub.example", "hub.example:5672"},
		{"192.0.2.1:5672", "hub.example", "192.0.2.1:5672"},
		{"127.0.0.1:5672", "hub.example", ""},
		{"", "localhost", ""},
	} {
		if got, err := reachableAddress(c.listening, c.nodeHost); got != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}
