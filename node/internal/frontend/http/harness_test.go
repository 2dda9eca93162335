package http_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ferrymq/ferry/node"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience only ends a test that has already failed.
const patience = 30 * time.Second

type object = map[string]any

// site is a real node. Every answer that it gives is held to the OpenAPI file.
type site struct {
	*node.Node
	t        *testing.T
	config   node.Config
	client   *http.Client
	answered map[string]bool // the operations that have succeeded
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func start(t *testing.T, config node.Config) *site {
	config.AMQP, config.HTTP = "off", "127.0.0.1:0"
	if config.Dir == "" {
		config.Dir, config.Standalone = t.TempDir(), true
	}
	s := &site{t: t, config: config, client: &http.Client{Transport: &http.Transport{}, Timeout: patience}, answered: map[string]bool{}}
	s.Node = must(node.Start(config))
	t.Cleanup(s.stop)
	return s
}

func lone(t *testing.T) *site {
	t.Parallel()
	return start(t, node.Config{})
}

func (s *site) stop() {
	s.client.CloseIdleConnections()
	if err := s.Close(); err != nil {
		s.t.Error(err)
	}
}

func (s *site) restart() {
	s.stop()
	s.Node = must(node.Start(s.config))
}

// pipes is a listener for a node in virtual time.
type pipes struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (p *pipes) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1} }
func (p *pipes) Close() error   { p.once.Do(func() { close(p.closed) }); return nil }

func (p *pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return loopback{conn, p.Addr()}, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

type loopback struct {
	net.Conn
	address net.Addr
}

func (l loopback) RemoteAddr() net.Addr { return l.address }

func startInBubble(t *testing.T) *site {
	listener := &pipes{conns: make(chan net.Conn), closed: make(chan struct{})}
	s := start(t, node.Config{Network: node.Network{Listen: func(string) (net.Listener, error) { return listener, nil }}})
	s.client = &http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		listener.conns <- far
		return near, nil
	}}}
	return s
}

// send takes "METHOD /path" below /api/v1, and headers as names and values.
func (s *site) send(route, body string, headers ...string) *http.Response {
	s.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request := must(http.NewRequest(method, "http://"+s.Status().Listeners.HTTP+"/api/v1"+path, strings.NewReader(body)))
	if strings.HasPrefix(body, "{") {
		request.Header.Set("Content-Type", "application/json")
	}
	for ; len(headers) > 0; headers = headers[2:] {
		request.Header.Set(headers[0], headers[1])
	}
	response := must(s.client.Do(request))
	s.t.Cleanup(func() { _ = response.Body.Close() })
	s.holdToFile(body, response)
	return response
}

func (s *site) expect(status int, route, body string, headers ...string) (answer object) {
	s.t.Helper()
	response := s.send(route, body, headers...)
	text := must(io.ReadAll(response.Body))
	if err := json.Unmarshal(text, &answer); err != nil || response.StatusCode != status {
		s.t.Fatalf("%s %.200s: got %d %.500s, want %d", route, body, response.StatusCode, text, status)
	}
	return answer
}

func (s *site) ok(route, body string, headers ...string) object {
	s.t.Helper()
	return s.expect(http.StatusOK, route, body, headers...)
}

func (s *site) refused(status int, cause, route, body string, headers ...string) {
	s.t.Helper()
	if got := s.expect(status, route, body, headers...)["error"].(string); !strings.Contains(got, cause) {
		s.t.Errorf("%s %.200s: the error %q does not say %q", route, body, got, cause)
	}
}

func (s *site) fill(queue string, bodies ...string) {
	s.t.Helper()
	for _, body := range bodies {
		s.ok("POST /queues/"+queue+"/messages", body)
	}
}

func (s *site) messages(route string, headers ...string) (all []object) {
	s.t.Helper()
	for _, each := range s.ok(route, "", headers...)["messages"].([]any) {
		all = append(all, each.(object))
	}
	return all
}

func column(messages []object, field string) string {
	var values []string
	for _, each := range messages {
		values = append(values, fmt.Sprint(each[field]))
	}
	return strings.Join(values, " ")
}

func (s *site) holds(queue, bodies string) {
	s.t.Helper()
	equal(s.t, column(s.messages("GET /queues/"+queue+"/messages"), "body"), bodies)
}

func acks(messages ...object) string {
	return string(must(json.Marshal(object{"acks": strings.Fields(column(messages, "ack"))})))
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %#v, want %#v", got, want)
	}
}

type events struct {
	t     *testing.T
	body  io.ReadCloser
	lines *bufio.Reader
}

func (s *site) follow(path string, headers ...string) events {
	s.t.Helper()
	response := s.send("GET "+path, "", headers...)
	equal(s.t, response.StatusCode, http.StatusOK)
	return events{s.t, response.Body, bufio.NewReader(response.Body)}
}

// next gives an event's data, with its other fields under "sse".
func (e events) next() (data object) {
	e.t.Helper()
	for fields := ""; ; {
		line := must(e.lines.ReadString('\n'))
		if text, ok := strings.CutPrefix(line, "data: "); ok {
			equal(e.t, json.Unmarshal([]byte(text), &data), nil)
			if fields != "event: end" {
				conform(e.t, "an event", file().Components.Schemas["Message"].Value, data)
			}
			data["sse"] = fields
			return data
		} else if line[0] != ':' {
			fields += strings.TrimSpace(line)
		}
	}
}
