package websocket

import (
	"bytes"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/coder/websocket"
)

type countingListener struct {
	net.Listener
	writes *atomic.Int64
}

func (l countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return countingConn{conn, l.writes}, err
}

type countingConn struct {
	net.Conn
	writes *atomic.Int64
}

func (c countingConn) Write(data []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(data)
}

func TestMessagesShareWritesAndKeepTheirBounds(t *testing.T) {
	var messages [][]byte
	for i := range 1000 {
		messages = append(messages, bytes.Repeat([]byte{'a' + byte(i%26)}, 1+i%90))
	}
	messages[300], messages[600] = []byte("\x88 is not text"), bytes.Repeat([]byte("large"), maxCorkedBytes)
	var data []byte
	var ends []int
	for _, message := range messages {
		data = append(data, message...)
		ends = append(ends, len(data))
	}
	conns, writes := make(chan *Conn, 1), new(atomic.Int64)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if conn, err := Upgrade(w, r); err == nil {
			conns <- conn
			_, _ = conn.WriteMessages(data, ends) // the client finds what is missing
		}
	}))
	server.Listener, server.Config.ConnContext = countingListener{server.Listener, writes}, ConnContext
	server.Start()
	defer server.Close()
	client, _, err := websocket.Dial(t.Context(), server.URL, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer (<-conns).Close()
	defer func() { _ = client.CloseNow() }()
	client.SetReadLimit(-1)
	for i, want := range messages {
		kind, got, err := client.Read(t.Context())
		if err != nil || !bytes.Equal(got, want) || (kind == websocket.MessageBinary) != (i == 300) {
			t.Fatalf("message %d came as %v with %d of %d bytes: %v", i, kind, len(got), len(want), err)
		}
	}
	if count := writes.Load(); count > 10 {
		t.Errorf("%d messages took %d writes", len(messages), count)
	}
}
