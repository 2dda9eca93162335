package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/ferrymq/ferry/cmd/ferry/internal/amqpclient"
)

// testNetwork is a topology file and the folders that ferry init made from it.
type testNetwork struct {
	t              *testing.T
	file, out      string
	source         string
	operatorFolder string
}

var loopbackAddress = regexp.MustCompile(`127\.0\.0\.1:\d+`)

func configPath(name string) string { return filepath.Join(moduleRoot, "configs", name) }

// newNetwork initialises a file from configs/, with only its ports changed, to free ones.
func newNetwork(t *testing.T, config string, additions ...string) *testNetwork {
	t.Helper()
	source, err := os.ReadFile(configPath(config))
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	n := &testNetwork{t: t, file: filepath.Join(dir, config), out: filepath.Join(dir, "net"), operatorFolder: filepath.Join(dir, "net", "operator")}
	n.write(loopbackAddress.ReplaceAllStringFunc(string(source), func(string) string { return freeAddress(t) }) + strings.Join(additions, "\n"))
	n.init()
	return n
}

func (n *testNetwork) write(source string) {
	n.source = source
	writeFile(n.t, n.file, source)
}

func (n *testNetwork) init() *process {
	n.t.Helper()
	return ferry(n.t, "init", n.file, "--out", n.out).exits(0)
}

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

// testSite is a site that can run as a process many times, on the same client ports.
type testSite struct {
	t               *testing.T
	dir, amqp, http string
	running         *process
}

func (n *testNetwork) site(name string) *testSite {
	s := &testSite{t: n.t, dir: filepath.Join(n.out, name), amqp: freeAddress(n.t), http: freeAddress(n.t)}
	n.t.Cleanup(func() {
		if n.t.Failed() && s.running != nil {
			n.t.Log(s.running)
		}
	})
	return s
}

func (s *testSite) start(flags ...string) *testSite {
	s.t.Helper()
	return s.startAs(ferry(s.t, append([]string{"run", s.dir, "--amqp", s.amqp, "--http", s.http}, flags...)...))
}

func (s *testSite) startAs(p *process) *testSite {
	s.t.Helper()
	s.running = p.start()
	p.await("it serves clients", func() bool { return s.get("/healthz", nil) })
	return s
}

func (s *testSite) get(path string, into any) bool {
	response, err := http.Get("http://" + s.http + path)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK && (into == nil || json.NewDecoder(response.Body).Decode(into) == nil)
}

func (s *testSite) stop() { s.t.Helper(); s.running.signal(syscall.SIGTERM).exits(0) }

func (s *testSite) kill() { s.t.Helper(); s.running.signal(syscall.SIGKILL).exits(-1) }

// ferry prepares a command that talks to this site.
func (s *testSite) ferry(args ...string) *process {
	return ferry(s.t, args...).with("FERRY_NODE=http://" + s.http)
}

func (s *testSite) connect() *amqpclient.Client {
	s.t.Helper()
	client, err := amqpclient.Dial("amqp://" + s.amqp)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(client.Abort)
	return client
}

// receives expects these bodies to be next in the queue.
func (s *testSite) receives(queue string, bodies ...string) {
	s.t.Helper()
	s.ferry("sub", "--queue", queue, "--count", fmt.Sprint(len(bodies))).exits(0).printsOnly(strings.Join(bodies, "\n") + "\n")
}

// scriptStatus is the part of the status that scripts rely on, spelled apart from the node's own types.
type scriptStatus struct {
	Site     string
	Topology struct{ Version int }
	Sites    []struct {
		Name, State string
		Version     int `json:"topology_version"`
	}
	Backlogs []struct {
		To              string
		Messages, Bytes int
	}
	Problems []scriptProblem
}

type scriptProblem struct{ Code, Site, Message string }

func (s scriptStatus) backlog(to string) (messages int) {
	for _, backlog := range s.Backlogs {
		if backlog.To == to {
			messages += backlog.Messages
		}
	}
	return messages
}

func (s scriptStatus) alive(name string) bool {
	for _, site := range s.Sites {
		if site.Name == name {
			return site.State == "alive"
		}
	}
	return false
}

func (s scriptStatus) linkDown(site string) bool {
	return slices.ContainsFunc(s.Problems, func(p scriptProblem) bool { return p.Code == "link-down" && p.Site == site })
}

func (s *testSite) await(what string, holds func(scriptStatus) bool) {
	s.t.Helper()
	eventually(s.t, what, func() bool {
		var status scriptStatus
		return s.get("/api/v1/status", &status) && holds(status)
	})
}

func (s *testSite) awaitDrained(to string) {
	s.t.Helper()
	s.await("the backlog to "+to+" drains", func(status scriptStatus) bool { return status.backlog(to) == 0 })
}

func TestEdgeStartsAloneAndHoldsMessagesForASiteNeverMet(t *testing.T) {
	t.Parallel()
	network := newNetwork(t, "two-sites.toml")
	edge := network.site("edge").start()
	edge.ferry("pub", "--exchange", "events", "--key", "a.b", "one", "two").exits(0).logs("2 messages confirmed").printsOnly("")
	edge.stop()
	edge.start()
	edge.ferry("pub", "--exchange", "events").reading("three\r\nfour").exits(0)

	edge.await("the link counts as down", func(status scriptStatus) bool { return status.linkDown("hub") })
	var status scriptStatus
	edge.ferry("status", "--json").exits(0).decode(&status)
	if status.Site != "edge" || status.Topology.Version != 1 || status.alive("hub") || status.backlog("hub") != 4 || !status.linkDown("hub") {
		t.Errorf("with the hub away: %+v", status)
	}
	edge.ferry("status").exits(0).prints("link-down", "hub")

	hub := network.site("hub").start()
	hub.receives("inbox", "one", "two", "three", "four")
	edge.await("all is well", func(status scriptStatus) bool {
		return status.alive("hub") && status.backlog("hub") == 0 && len(status.Problems) == 0
	})
	edge.ferry("status").exits(0).prints("No problems")
	hub.ferry("sub", "--queue", "inbox", "--timeout", "50ms").exits(0).printsOnly("")
	hub.running.signal(syscall.SIGINT).exits(0)
	edge.stop()
}

func TestRingDeliversEverywhereOnce(t *testing.T) {
	t.Parallel()
	const each = 50
	network := newNetwork(t, "ring.toml")
	sites := map[string]*testSite{}
	for _, name := range []string{"a", "b", "c"} {
		sites[name] = network.site(name).start()
		sites[name].ferry("pub", "--exchange", "news", "--count", fmt.Sprint(each), name+" {n}").exits(0)
	}
	for _, site := range sites {
		for peer := range sites {
			site.awaitDrained(peer)
		}
	}
	for name, site := range sites {
		// Nothing is on its way any more, so a message that came twice would lie before this one.
		site.ferry("pub", "--queue", "all", "end").exits(0)
		output := site.ferry("sub", "--queue", "all", "--count", fmt.Sprint(len(sites)*each+1)).exits(0).stdout.String()
		bodies, complete := strings.CutSuffix(output, "\nend\n")
		if !complete {
			t.Fatalf("%s has extra messages:\n%s", name, output)
		}
		seen := map[string]int{}
		for body := range strings.SplitSeq(bodies, "\n") {
			origin := body[:1]
			if seen[origin]++; body != fmt.Sprint(origin, " ", seen[origin]) {
				t.Fatalf("%s got %q as number %d from that site", name, body, seen[origin])
			}
		}
	}
}

func TestSiteIsFoundAtItsNewAddress(t *testing.T) {
	t.Parallel()
	// The edge only dials out, so it can learn where the hub went only through the third site.
	network := newNetwork(t, "two-sites.toml", fmt.Sprintf("[site.other]\naddress = %q\nrelay = false\n", freeAddress(t)))
	hub, edge := network.site("hub").start(), network.site("edge").start()
	network.site("other").start()
	edge.ferry("pub", "--exchange", "events", "before").exits(0)
	hub.receives("inbox", "before")

	hub.stop()
	edge.ferry("pub", "--exchange", "events", "after").exits(0)
	moved := freeAddress(t)
	hub.start("--listen", moved, "--advertise", moved)
	hub.receives("inbox", "after")
}
