package main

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
			api, err := newAPIClient(c.node, loginOptions{})
			if err != nil {
				t.Fatal(err)
			}
			api.http.Transport = lateNode{time.Now().Add(c.takes)}
			if _, err := api.amqpListener(t.Context()); (err == nil) != c.found {
				t.Errorf("%s, opening after %v: %v", c.node, c.takes, err)
			}
		})
	}
}
