package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/cmd/ferry/internal/doctor"
)

// verdicts expects some "check=verdict" pairs of a run with --json.
func (p *process) verdicts(want string) *process {
	p.t.Helper()
	var report struct{ Checks []doctor.Result }
	p.decode(&report)
	got := map[string]bool{}
	for _, check := range report.Checks {
		got[check.Name+"="+check.Verdict] = true
	}
	for pair := range strings.FieldsSeq(want) {
		if !got[pair] {
			p.t.Errorf("no %s in %s", pair, p)
		}
	}
	return p
}

func TestDoctorDisturbsNoRunningNode(t *testing.T) {
	t.Parallel()
	network := newNetwork(t, "two-sites.toml")
	hub, edge := network.site("hub").start(), network.site("edge").start()
	edge.ferry("pub", "--exchange", "events", "--key", "a.b", "one").exits(0)
	edge.running.await("the link is up", func() bool { return edge.link().State == "up" && hub.link().State == "up" })
	drops := hub.link().Drops
	edge.ferry("doctor", edge.dir, "--json").exits(0).verdicts("settings=ok site-key=ok port=ok udp=ok tcp=ok mtu=ok clock=ok store=skipped")
	hub.ferry("doctor", edge.dir, "--json").exits(0).verdicts("settings=warning udp=skipped").prints("site hub answers at")
	if link := hub.link(); link.State != "up" || link.Drops != drops || strings.Contains(hub.ferry("status").exits(0).stdout.String(), "clone") {
		t.Errorf("after the doctor's visit the hub has %+v", link)
	}

	edge.stop()
	if err := os.Chmod(filepath.Join(edge.dir, "site.key"), 0o644); err != nil {
		t.Fatal(err)
	}
	ferry(t, "doctor", edge.dir, "--json").exits(0).verdicts("permissions=warning udp=ok tcp=ok mtu=ok store=ok").prints("chmod 600")
	if left, _ := filepath.Glob(filepath.Join(edge.dir, "data", "doctor*")); len(left) > 0 {
		t.Errorf("it left %q", left)
	}

	// A folder of another network, whose hub has the same address.
	other := filepath.Join(t.TempDir(), "net")
	ferry(t, "init", network.file, "--out", other).exits(0)
	if !testing.Short() { // its knocks go unanswered, which takes seconds
		ferry(t, "doctor", filepath.Join(other, "edge"), "--json").exits(1).verdicts("site-key=failed")
	}
	ferry(t, "doctor", filepath.Join(other, "hub"), "--json").exits(1).verdicts("port=failed")
}

// narrowPath passes UDP packets up to a size between one client and a server. It has no TCP.
func narrowPath(t *testing.T, front, back string, largest int) {
	socket, err := net.ListenPacket("udp", front)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = socket.Close() })
	server, _ := net.ResolveUDPAddr("udp", back)
	go func() {
		var client net.Addr
		for packet := make([]byte, 2000); ; {
			switch n, from, err := socket.ReadFrom(packet); {
			case err != nil:
				return
			case n > largest:
			case from.String() == back:
				_, _ = socket.WriteTo(packet[:n], client)
			default:
				client = from
				_, _ = socket.WriteTo(packet[:n], server)
			}
		}
	}()
}

func TestDoctorTellsANarrowPathFromAStoppedNode(t *testing.T) {
	t.Parallel()
	for largest, want := range map[int]string{1200: "udp=ok tcp=warning mtu=ok", 1199: "udp=ok tcp=failed mtu=failed", 0: "udp=warning tcp=skipped mtu=skipped"} {
		t.Run(fmt.Sprint(largest), func(t *testing.T) {
			t.Parallel()
			dir, front, back := t.TempDir(), freeAddress(t), freeAddress(t)
			file := writeFile(t, filepath.Join(dir, "net.toml"), fmt.Sprintf("network = 'test'\nsite = { edge = {}, hub = { address = %q } }", front))
			ferry(t, "init", file, "--out", dir+"/net").exits(0)
			(&testNetwork{t: t, out: dir + "/net"}).site("hub").start("--listen", back)
			narrowPath(t, front, back, largest)
			ferry(t, "doctor", dir+"/net/edge", "--json").exits(strings.Count(want, "mtu=failed")).verdicts(want)
		})
	}
}

func TestDoctorSaysOnceThatAFolderHasNoSite(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	if p := ferry(t, "doctor", dir).exits(1).prints("there is no site in " + dir); strings.Count(p.stdout.String(), "\n") != 1 {
		t.Errorf("it says more: %s", p)
	}
	ferry(t, "doctor", dir, "--json").exits(1).verdicts("site-key=failed")
	writeFile(t, filepath.Join(dir, "site.key"), "")
	ferry(t, "doctor", dir, "--json").exits(1).verdicts("site-key=failed settings=ok")
}
