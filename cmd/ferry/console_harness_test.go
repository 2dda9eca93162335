//go:build browser

package main

import (
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/topology"
)

// plot is a network whose sites run in this process.
type plot struct {
	t   *testing.T
	dir string
}

func newPlot(t *testing.T, source string) plot {
	p := plot{t, t.TempDir()}
	_, err := node.Init(p.parse(source), p.dir)
	p.check(err)
	return p
}

// plant prepares a network, and returns a way to start each of its sites.
func plant(t *testing.T, source string) func(site string) *node.Node { return newPlot(t, source).start }

func (p plot) check(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p plot) parse(source string) *topology.Topology {
	p.t.Helper()
	network, problems := topology.Parse("test.toml", []byte(source))
	if network == nil {
		p.t.Fatal(problems)
	}
	return network
}

func (p plot) start(site string) *node.Node { return p.startWith(site, node.Config{}) }

func (p plot) startWith(site string, config node.Config) *node.Node {
	config.Dir, config.AMQP, config.HTTP, config.Logger = filepath.Join(p.dir, site), "127.0.0.1:0", "127.0.0.1:0", slog.New(slog.DiscardHandler)
	started, err := node.Start(config)
	p.check(err)
	p.t.Cleanup(func() { _ = started.Close() }) // a test may have closed it
	return started
}

func (p plot) apply(at *node.Node, source string) {
	p.t.Helper()
	operator, err := federation.OpenOperator(filepath.Join(p.dir, "operator"))
	p.check(err)
	current, _ := at.Versions()
	signed, err := operator.Sign(p.parse(source), current)
	p.check(err)
	_, err = at.Apply(p.t.Context(), signed, true)
	p.check(err)
}

// send makes a request such as "PUT /queues/q", which must succeed, and returns the answer.
func (p plot) send(at *node.Node, route, body string) string {
	p.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(p.t.Context(), method, "http://"+at.Status().Listeners.HTTP+"/api/v1"+path, strings.NewReader(body))
	p.check(err)
	request.Header.Set("Content-Type", "application/json")
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	p.check(err)
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(response.Body)
	if p.check(err); response.StatusCode != http.StatusOK {
		p.t.Fatalf("%s: %s", route, answer)
	}
	return string(answer)
}

// publish sends n messages to an address such as `"queue": "q"`. In their JSON, {n} counts from 1.
func (p plot) publish(at *node.Node, address string, n int, message string) {
	p.t.Helper()
	var batch []string
	for i := range n {
		batch = append(batch, strings.ReplaceAll(message, "{n}", strconv.Itoa(i+1)))
	}
	p.send(at, "POST /publish", "{"+address+`, "messages": [`+strings.Join(batch, ",")+"]}")
}

func (p plot) holds(at *node.Node, queue string, want ...string) {
	p.t.Helper()
	var page struct{ Messages []struct{ Body string } }
	p.check(json.Unmarshal([]byte(p.send(at, "GET /queues/"+queue+"/messages", "")), &page))
	var got []string
	for _, each := range page.Messages {
		got = append(got, each.Body)
	}
	if strings.Join(got, "|") != strings.Join(want, "|") {
		p.t.Fatalf("%s holds %q, want %q", queue, got, want)
	}
}

func (b *tab) logIn(user, secret string) {
	b.t.Helper()
	b.shows(".login button", "Log in")
	b.fill("user", user)
	b.fill("password", secret)
	b.press("\r")
}
