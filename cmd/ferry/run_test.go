package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// startStandalone runs "ferry run" with no folder, in a directory of its own.
func startStandalone(t *testing.T) *testSite {
	t.Helper()
	site := &testSite{t: t, dir: t.TempDir(), amqp: freeAddress(t), http: freeAddress(t)}
	p := ferry(t, "run", "--amqp", site.amqp, "--http", site.http)
	p.Dir = site.dir
	return site.startAs(p)
}

func TestStandaloneBroker(t *testing.T) {
	t.Parallel()
	site := startStandalone(t)
	if _, err := os.Stat(filepath.Join(site.dir, "ferry-data", "data")); err != nil {
		t.Error(err)
	}
	site.ferry("status").exits(0).prints("No problems")
	site.ferry("plan", configPath("ring.toml")).exits(1).logs("stand-alone")
	site.stop()
	site.running.printsOnly("").logs("amqp://"+site.amqp, "http://"+site.http)
	site.ferry("status").exits(1).logs(site.http, "ferry run")
}

func TestFlagsOverrideVariablesOverrideTheFile(t *testing.T) {
	t.Parallel()
	site := newNetwork(t, "two-sites.toml").site("edge")
	inFile, inVariable, inFlag := freeAddress(t), freeAddress(t), freeAddress(t)
	writeFile(t, filepath.Join(site.dir, "node.toml"), fmt.Sprintf("amqp = %q\nhttp = %q\n", inFile, site.http))
	for want, p := range map[string]*process{
		inFile:     ferry(t, "run", site.dir, "--mqtt", "off"),
		inVariable: ferry(t, "run", site.dir).with("FERRY_AMQP=" + inVariable),
		inFlag:     ferry(t, "run", site.dir, "--amqp", inFlag).with("FERRY_AMQP=" + inVariable),
	} {
		site.startAs(p)
		var status struct{ Listeners struct{ AMQP string } }
		ferry(t, "status", "--json", "--node", site.http).with("FERRY_NODE=http://" + inFile).exits(0).decode(&status)
		if status.Listeners.AMQP != want {
			t.Errorf("listens on %s, want %s: %s", status.Listeners.AMQP, want, p)
		}
		site.stop()
	}
}

func TestRunRefusesWhatCannotWork(t *testing.T) {
	t.Parallel()
	network := newNetwork(t, "two-sites.toml")
	edge := network.site("edge").start()
	run := func(dir string, flags ...string) *process {
		return ferry(t, append([]string{"run", dir, "--amqp", "off", "--http", "off"}, flags...)...)
	}

	run(edge.dir).exits(1).logs("another")
	edge.ferry("pub", "--exchange", "events", "the first process is unharmed").exits(0)

	run(filepath.Join(network.out, "nowhere")).exits(1).logs("ferry init")
	run(network.out).exits(1).logs("ferry init")

	hub := filepath.Join(network.out, "hub")
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	run(hub, "--amqp", taken.Addr().String()).exits(1).logs(taken.Addr().String())
	run(hub).with("FERRY_STOMP=nowhere").exits(2).logs("FERRY_STOMP")
	writeFile(t, filepath.Join(hub, "node.toml"), "# settings\nlisen = ':1'\n")
	if message := run(hub).exits(1).logs("node.toml:2: ", "listen").stderr.String(); strings.Contains(message, "--help") {
		t.Errorf("a mistake in a file is not wrong usage: %s", message)
	}
}
